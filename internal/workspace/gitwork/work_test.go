package gitwork

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/testkit/gittest"
)

func TestMain(m *testing.M) {
	gittest.Isolate()
	m.Run()
}

// sandbox is an agent's clone of a user's repository.
type sandbox struct {
	t           *testing.T
	user, agent *gittest.Repo
	request     Request
}

func newSandbox(t *testing.T, user *gittest.Repo, cloneOptions ...string) *sandbox {
	t.Helper()
	request := Request{Base: user.Head(), Store: user.Path(".git"), Bundle: true, Patch: true}
	return &sandbox{t: t, user: user, agent: user.Clone(cloneOptions...), request: request}
}

type saved struct {
	Summary
	// bundle is a path, or "" for unchanged work.
	bundle, patch string
}

func (s *sandbox) save() saved {
	s.t.Helper()
	var stream, bundle, patch bytes.Buffer
	require.NoError(s.t, s.request.serve(s.t.Context(), s.agent.Dir, &stream))
	summary, err := Read(&stream, Sink{Bundle: &bundle, Patch: &patch})
	require.NoError(s.t, err)
	if !summary.Changed {
		require.Zero(s.t, bundle.Len()+patch.Len())
		return saved{Summary: summary}
	}
	path := filepath.Join(s.t.TempDir(), "work.bundle")
	require.NoError(s.t, os.WriteFile(path, bundle.Bytes(), 0o600))
	return saved{summary, path, patch.String()}
}

func (s *sandbox) target(branch string) Target {
	return Target{Repo: s.user.Dir, SandboxID: "sb", Branch: branch, Base: s.request.Base}
}

func (s *sandbox) pull(branch string) Pulled {
	s.t.Helper()
	pulled, err := Pull(s.t.Context(), s.save().bundle, s.target(branch))
	require.NoError(s.t, err)
	return pulled
}

// filesAt returns the files of a revision, with a gitlink's id for its content.
func filesAt(repo *gittest.Repo, revision string) map[string]string {
	files := map[string]string{}
	for record := range strings.SplitSeq(strings.TrimSuffix(repo.Git("ls-tree", "-rz", revision), "\x00"), "\x00") {
		details, path, _ := strings.Cut(record, "\t")
		if fields := strings.Fields(details); len(fields) == 3 && fields[1] == "blob" {
			files[path] = repo.Git("cat-file", "blob", fields[2])
		} else if len(fields) == 3 {
			files[path] = fields[2]
		}
	}
	return files
}

func TestToolRunsInTheCurrentFolder(t *testing.T) {
	s := newSandbox(t, gittest.New(t))
	s.agent.Write("new", "file\n")
	t.Chdir(s.agent.Dir)
	t.Setenv("TMPDIR", s.agent.Dir)
	var stdout, stderr, patch bytes.Buffer
	require.Zero(t, Tool(s.request.Args(), &stdout, &stderr), stderr.String())
	summary, err := Read(&stdout, Sink{Patch: &patch})
	require.NoError(t, err)
	assert.True(t, summary.Changed)
	assert.Equal(t, 1, strings.Count(patch.String(), "diff --git"))

	assert.Equal(t, 2, Tool([]string{"--base=--all"}, &stdout, &stderr))
	assert.Contains(t, stderr.String(), "usage")
}

func TestAnEmptyFolderNeedsNoGit(t *testing.T) {
	t.Setenv("PATH", "")
	s := &sandbox{t: t, agent: gittest.Folder(t), request: Request{Bundle: true}}
	assert.Equal(t, saved{}, s.save())
}

func TestReadRefusesACutStream(t *testing.T) {
	s := newSandbox(t, gittest.New(t))
	s.agent.Write("new", "file\n")
	var stream bytes.Buffer
	require.NoError(t, s.request.serve(t.Context(), s.agent.Dir, &stream))
	for length := range stream.Len() {
		_, err := Read(bytes.NewReader(stream.Bytes()[:length]), Sink{})
		require.ErrorIs(t, err, io.ErrUnexpectedEOF, length)
	}
}

func TestReadDistrustsTheSummary(t *testing.T) {
	read := func(summary Summary) (string, error) {
		var stream, bundle bytes.Buffer
		frames := frame.NewWriter(&stream)
		require.NoError(t, frames.WriteJSON(frame.Header, summary))
		require.NoError(t, frames.Write(bundleFrame, []byte("data")))
		require.NoError(t, frames.Write(frame.End, nil))
		_, err := Read(&stream, Sink{Bundle: &bundle})
		return bundle.String(), err
	}
	written, err := read(Summary{})
	require.NoError(t, err)
	assert.Empty(t, written)
	_, err = read(Summary{Changed: true, Commit: "--all"})
	assert.Error(t, err)
}

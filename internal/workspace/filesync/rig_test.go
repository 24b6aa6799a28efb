package filesync

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

func TestMain(m *testing.M) {
	// Defaults that the command line still overrides.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	gittest.Isolate()
	os.Exit(m.Run())
}

// rig is two real folders, with Tool called in place of a sandbox.
type rig struct {
	t      require.TestingT
	top    string
	config Config
	round  Round
	// before, if set, runs ahead of each request, and edit may change its answer.
	before func(operation)
	edit   func(operation, []byte) []byte
	// traffic counts bytes both ways.
	traffic int
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return rigIn(t, t.TempDir())
}

func rigIn(t require.TestingT, top string) *rig {
	r := &rig{t: t, top: top}
	r.config = Config{
		Dir: r.path(local, ""), Sandbox: "sb-1", Path: r.path(remote, ""), StateDir: filepath.Join(top, "state"),
		IgnoreFile: filepath.Join(top, "personal"), Transport: r.transport,
	}
	for side := range 2 {
		require.NoError(t, os.Mkdir(r.path(side, ""), 0o755))
	}
	return r
}

func (r *rig) transport(_ context.Context, body io.Reader) (io.ReadCloser, error) {
	request, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	wanted := operation(request[1])
	if r.before != nil {
		r.before(wanted)
	}
	var output bytes.Buffer
	err = Tool(bytes.NewReader(request), &output)
	answer := output.Bytes()
	if r.edit != nil {
		answer = r.edit(wanted, answer)
	}
	r.traffic += len(request) + len(answer)
	return io.NopCloser(bytes.NewReader(answer)), err
}

// once runs act ahead of the next request of that kind.
func (r *rig) once(at operation, act func()) {
	r.before = func(wanted operation) {
		if wanted == at {
			r.before = nil
			act()
		}
	}
}

func (r *rig) path(side int, name string) string {
	return filepath.Join(r.top, []string{"local", "remote"}[side], name)
}

func (r *rig) try() (report Report, err error) {
	session, err := Open(r.config)
	if err != nil {
		return report, err
	}
	defer session.Close()
	err = session.Sync(context.Background(), r.round, &report)
	return report, err
}

func (r *rig) sync() Report {
	report, err := r.try()
	require.NoError(r.t, err)
	require.Empty(r.t, report.Problems)
	return report
}

// set takes words: NAME=TEXT for a file, NAME>TARGET for a link, NAME/ for a folder, NAME:755 for a
// mode and -NAME for a removal. What is in the way is removed.
func (r *rig) set(side int, words string) {
	for word := range strings.FieldsSeq(words) {
		if name, removes := strings.CutPrefix(word, "-"); removes {
			r.makeFolder(side, parentOf(name))
			require.NoError(r.t, os.RemoveAll(r.path(side, name)))
			continue
		}
		cut := strings.IndexAny(word, "=>:")
		if cut < 0 {
			r.makeFolder(side, strings.TrimSuffix(word, "/"))
			continue
		}
		path, value := r.path(side, word[:cut]), strings.ReplaceAll(word[cut+1:], "|", "\n")
		r.makeFolder(side, parentOf(word[:cut]))
		if info, err := os.Lstat(path); word[cut] == '>' || (err == nil && word[cut] == '=' && !info.Mode().IsRegular()) {
			require.NoError(r.t, os.RemoveAll(path))
		}
		switch word[cut] {
		case '=':
			require.NoError(r.t, os.WriteFile(path, []byte(value), 0o644))
		case '>':
			require.NoError(r.t, os.Symlink(value, path))
		default:
			var mode fs.FileMode
			_, _ = fmt.Sscanf(value, "%o", &mode)
			require.NoError(r.t, os.Chmod(path, mode))
		}
	}
}

func (r *rig) makeFolder(side int, name string) {
	if name != "" {
		r.makeFolder(side, parentOf(name))
		if info, err := os.Lstat(r.path(side, name)); err != nil || !info.IsDir() {
			_ = os.Remove(r.path(side, name))
			require.NoError(r.t, os.Mkdir(r.path(side, name), 0o755))
		}
	}
}

// show is the words that set would take for a side, with "~" for a conflict's mark. Of modes it has
// those of executable files, and of folders the empty ones.
func (r *rig) show(side int) string { return r.showFolder(r.path(side, "")) }

func (r *rig) showFolder(root string, hidden ...string) string {
	var words []string
	require.NoError(r.t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == root {
			return err
		}
		name := path[len(root)+1:]
		if slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return slices.Contains(hidden, part) }) {
			return nil
		}
		if before, _, marked := strings.Cut(name, ".conflict-"); marked {
			name = before + "~"
		}
		if info.IsDir() {
			if children, _ := os.ReadDir(path); len(children) == 0 {
				words = append(words, name+"/")
			}
		} else if target, err := os.Readlink(path); err == nil {
			words = append(words, name+">"+target)
		} else {
			content, _ := os.ReadFile(path)
			if words = append(words, name+"="+strings.ReplaceAll(string(content), "\n", "|")); info.Mode()&0o100 != 0 {
				words = append(words, fmt.Sprintf("%s:%o", name, info.Mode().Perm()))
			}
		}
		return nil
	}))
	return strings.Join(words, " ")
}

func (r *rig) bothHave(words string) {
	require.Equal(r.t, [2]string{words, words}, [2]string{r.show(local), r.show(remote)})
}

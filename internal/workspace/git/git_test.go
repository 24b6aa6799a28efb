package git_test

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/workspace/git"
)

func TestMain(m *testing.M) {
	gittest.Isolate()
	m.Run()
}

func TestErrorsCarryStderrButNoArguments(t *testing.T) {
	err := git.Runner{Dir: gittest.New(t).Dir}.Run(t.Context(), "checkout", "--conflict=odd", "secret")
	require.ErrorContains(t, err, "git checkout: ")
	assert.ErrorContains(t, err, "odd")
	assert.NotContains(t, err.Error(), "secret")
}

func TestInheritedVariablesDoNotRedirect(t *testing.T) {
	repo, other := gittest.New(t), gittest.Empty(t)
	t.Setenv("GIT_DIR", other.Path(".git"))
	t.Setenv("GIT_INDEX_FILE", other.Path("index"))
	files, err := git.Runner{Dir: repo.Dir}.Output(t.Context(), "ls-files")
	require.NoError(t, err)
	assert.Equal(t, "README.md\nsrc/main.go", files)
}

func TestCancelKillsChildren(t *testing.T) {
	dir := gittest.Folder(t)
	require.NoError(t, syscall.Mkfifo(dir.Path("alive"), 0o600))
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() {
		result <- git.Runner{Dir: dir.Dir}.WithConfig("alias.hang=!(echo up; sleep 600) >alive").Run(ctx, "hang")
	}()
	alive, err := os.Open(dir.Path("alive"))
	require.NoError(t, err)
	defer alive.Close()
	child := bufio.NewReader(alive)
	_, err = child.ReadString('\n')
	require.NoError(t, err)

	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	_, err = child.ReadByte()
	assert.ErrorIs(t, err, io.EOF)
}

func TestReadObjectsReportsTheVisitorsError(t *testing.T) {
	repo := gittest.New(t)
	stop := errors.New("stop")
	err := git.Runner{Dir: repo.Dir}.ReadObjects(t.Context(), []string{repo.Head()}, func(int, io.Reader) error { return stop })
	assert.ErrorIs(t, err, stop)
}

func TestValidRefAgreesWithGit(t *testing.T) {
	dir := gittest.Folder(t)
	pieces := rapid.SampledFrom([]string{"a", "b", "é", "/", ".", ".lock", "@", "{", "-", " ", "~", "\\", "\x7f"})
	rapid.Check(t, func(t *rapid.T) {
		ref := "refs/" + strings.Join(rapid.SliceOfN(pieces, 0, 4).Draw(t, "pieces"), "")
		_, _, err := dir.Try("check-ref-format", ref)
		require.Equal(t, err == nil, git.ValidRef(ref), ref)
	})
}

func TestLFSStoreChecksWhatItIsGiven(t *testing.T) {
	store := git.LFSStore(t.TempDir())
	oid := fmt.Sprintf("%x", sha256.Sum256([]byte("content")))
	require.ErrorContains(t, store.Add(oid, strings.NewReader("other")), "does not match")
	require.Error(t, store.Add("../escape", strings.NewReader("")))
	assert.Empty(t, store.List())
	require.NoError(t, store.Add(oid, strings.NewReader("content")))
	assert.Equal(t, []string{oid}, store.List())
}

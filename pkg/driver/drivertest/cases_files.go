package drivertest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var fileCases = []Case{
	{Name: "FilesAreByteExact", Run: filesAreByteExact},
	{Name: "TreesKeepModesLinksEmptyFoldersAndOddNames", Short: true, Run: treesKeepEverything},
	{Name: "NothingCopiedOutLandsOutside", Run: nothingCopiedOutLandsOutside},
	{Name: "HalfAnUploadIsNotSavedAsWork", Run: halfAnUploadIsNotSaved},
	{Name: "MountIsReadOnly", Run: mountIsReadOnly},
	{Name: "SandboxesDoNotShareAWorkspace", Run: sandboxesDoNotShareAWorkspace},
}

func filesAreByteExact(t *T) {
	const blocks = 16
	id, content := t.Spawn(api.Spawn{}), new(blockChecker)
	require.NoError(t, t.Client.WriteFile(t.ctx, id, "new/folder/file", 0o750, bytes.NewReader(bytes.Repeat(block(), blocks))))
	require.NoError(t, t.Client.ReadFile(t.ctx, id, api.Workspace+"/new/folder/file", content))
	assert.Equal(t, blocks*len(block()), content.total)
	assert.Equal(t, "-rwxr-x---", t.Sh(id, "ls -l new/folder/file | cut -c 1-10; rm -r new"))
	assert.True(t, api.HasCode(t.Client.ReadFile(t.ctx, id, "missing", content), api.CodeNotFound))
}

func treesKeepEverything(t *T) {
	id, source, back := t.Spawn(api.Spawn{}), gittest.Folder(t), gittest.Folder(t)
	for _, name := range []string{"with space", "line\nbreak", "-rf", `quo"te\`, "*", "..dots", "日本語", strings.Repeat("long/", 40) + strings.Repeat("n", 255)} {
		source.Write("tree/"+name, name)
	}
	source.Write("tree/private", "", "tree/frozen", "\x00\xff")
	source.WriteScript("tree/run", "echo ran")
	source.Symlink("tree/relative", "run")
	source.Symlink("tree/dangling", "/no/such/file")
	require.NoError(t, os.Mkdir(source.Path("tree/empty"), 0o700))
	for name, mode := range map[string]fs.FileMode{"private": 0o600, "frozen": 0o444, "empty": 0o775} {
		require.NoError(t, os.Chmod(source.Path("tree/"+name), mode))
	}

	require.NoError(t, t.Client.CopyIn(t.ctx, id, source.Path("tree"), "copy"))
	assert.Equal(t, "ran", t.Sh(id, "test -d copy/empty; test -L copy/relative; copy/relative"))
	require.NoError(t, t.Client.CopyOut(t.ctx, id, "copy", back.Path("tree")))
	assert.Equal(t, t.describeTree(source.Path("tree")), t.describeTree(back.Path("tree")))
}

func (t *T) describeTree(root string) map[string]string {
	entries := map[string]string{}
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		description, content := info.Mode().String(), []byte(nil)
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		} else if !info.IsDir() {
			description, err = os.Readlink(path)
		}
		entries[path[len(root):]] = fmt.Sprintf("%s %q", description, content)
		return err
	}))
	return entries
}

func nothingCopiedOutLandsOutside(t *T) {
	id, host := t.Spawn(api.Spawn{}), gittest.Folder(t)
	host.Write("outside/file", "the host's")
	before := host.In("outside").Fingerprint()
	t.Sh(id, `mkdir out; ln -s "$1" out/absolute; ln -s ../outside out/relative; ln -s "$1/file" out/file`, host.Path("outside"))
	require.NoError(t, t.Client.CopyOut(t.ctx, id, "out", host.Path("copy")))

	// A second copy meets the links that the first one left. It may replace them, or fail.
	for _, name := range []string{"absolute/file", "absolute/new", "relative/file", "file"} {
		t.Sh(id, `rm -r out; mkdir -p "$(dirname "out/$1")"; echo sandbox > "out/$1"`, name)
		_ = t.Client.CopyOut(t.ctx, id, "out/.", host.Path("copy"))
		assert.Equal(t, before, host.In("outside").Fingerprint(), name)
	}
}

func halfAnUploadIsNotSaved(t *T) {
	repo, large := gittest.New(t), gittest.Folder(t)
	large.Write("file", string(bytes.Repeat(block(), 4)))
	id, state := t.Spawn(api.Spawn{Repo: repo.Dir}), t.TempDir()
	t.Sh(id, "echo work > result; mkdir copied synced")

	ctx, cancel := context.WithCancel(t.ctx)
	var uploads sync.WaitGroup
	defer uploads.Wait()
	defer cancel()
	stalling := client.WithProgress(ctx, func(moved, total int64) {
		if moved > total/2 {
			<-ctx.Done()
		}
	})
	rest, _ := io.Pipe()
	defer rest.Close()
	uploads.Go(func() { _ = t.Client.WriteFile(ctx, id, "written", 0, io.MultiReader(bytes.NewReader(block()), rest)) })
	uploads.Go(func() { _ = t.Client.CopyIn(stalling, id, large.Path("file"), "copied") })
	uploads.Go(func() { _, _ = t.Client.Sync(stalling, id, large.Dir, "synced", client.SyncOptions{StateDir: state}) })
	t.await(id, `test "$(find . -name '.godel-*' | wc -l)" -eq 3`)

	t.Stop(id)
	assert.Equal(t, "result", strings.TrimSpace(repo.Git("diff", "--name-only", "HEAD", t.pull(id, repo))))
}

func mountIsReadOnly(t *T) {
	host := gittest.Folder(t)
	host.Write("file", "shown")
	request := api.Spawn{Mount: []string{host.Dir + ":/mnt/data"}}
	if !t.Node.Capabilities.Mounts || t.options.Isolation == api.IsolationNone {
		_, err := t.TrySpawn(request, client.SpawnOptions{})
		t.Refused(err, api.CodeUnsupported, "mount")
		return
	}
	id := t.Spawn(request)
	assert.Equal(t, "shown", t.Sh(id, "cat /mnt/data/file"))
	for _, script := range []string{"echo changed > /mnt/data/file", "touch /mnt/data/new", "rm /mnt/data/file"} {
		assert.NotZero(t, t.Try(id, script).Code, script)
	}
	assert.Equal(t, "shown", host.Read("file"))
}

func sandboxesDoNotShareAWorkspace(t *T) {
	request := api.Spawn{Repo: gittest.New(t).Dir, Branch: "same"}
	first, second := t.Spawn(request), t.Spawn(request)
	t.Sh(first, "echo changed >> README.md; rm -r src; git commit -qam mine; git branch extra; git config mine.set yes")
	for _, id := range []string{second, t.Spawn(request)} {
		assert.Equal(t, "hello\n1", t.Sh(id, "cat README.md; git status --porcelain; git branch --list extra; git config mine.set || :; git rev-list --count HEAD"))
	}
}

package drivertest

import (
	"bytes"
	"context"
	"os"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var syncCases = []Case{
	{Name: "SyncCarriesChangesBothWays", Run: syncCarriesChangesBothWays},
	{Name: "SyncKeepsReplacedLocalFilesInATrash", Run: syncKeepsATrash},
	{Name: "SyncCarriesTrackedFilesThatAreIgnored", Run: syncCarriesTrackedFiles},
	{Name: "SyncLeavesAFileThatIsBeingWritten", Run: syncLeavesAFileThatIsBeingWritten},
	{Name: "AnInterruptedSyncLeavesNoPart", Run: anInterruptedSyncLeavesNoPart},
}

// syncer returns what syncs dir with a path in a sandbox.
func (t *T) syncer(id, dir, path string) func() client.SyncReport {
	options := client.SyncOptions{StateDir: t.TempDir()}
	return func() client.SyncReport {
		t.Helper()
		report, err := t.Client.Sync(t.ctx, id, dir, path, options)
		require.NoError(t, err)
		return report
	}
}

func syncCarriesChangesBothWays(t *T) {
	repo := gittest.New(t)
	repo.Commit(".gitignore", "*.log\n", "both", "base\n", "theirs", "base\n", "old/a", "", "old/b", "", "tool", "echo ran\n")
	id := t.Spawn(api.Spawn{Repo: repo.Dir})
	sync := t.syncer(id, repo.Dir, api.Workspace)
	require.Zero(t, sync(), "a checkout is the same as its source")

	repo.Write("README.md", "edited\n", "both", "mine\n", "mine.log", "", "new/line\nbreak", "odd")
	repo.Remove("old/a", "old/b", "old")
	repo.Symlink("link", "README.md")
	require.NoError(t, os.Chmod(repo.Path("tool"), 0o755))
	t.Sh(id, "echo agent > both; rm theirs; mkdir -p made/empty; echo hello > made/file; touch agent.log")
	report := sync()
	assert.Empty(t, report.Problems)
	require.Len(t, report.Conflicts, 1)

	assert.Equal(t, "edited\nmine\nagent\noddran", t.Sh(id, `test ! -e old; test ! -e mine.log; cat link both "$1" new/*; ./tool`, report.Conflicts[0].Copy))
	assert.Equal(t, "mine\nagent\nhello\n", repo.Read("both")+repo.Read(report.Conflicts[0].Copy)+repo.Read("made/file"))
	assert.DirExists(t, repo.Path("made/empty"))
	assert.NoFileExists(t, repo.Path("theirs"))
	assert.NoFileExists(t, repo.Path("agent.log"))
	assert.Equal(t, strings.TrimSpace(repo.Git("status", "--porcelain")), strings.TrimSpace(t.Sh(id, "git status --porcelain")))
	assert.Zero(t, sync())
}

func syncKeepsATrash(t *T) {
	id, dir := t.Spawn(api.Spawn{}), gittest.Folder(t)
	dir.Write("deep/deleted", "the only copy\n", "overwritten", "mine\n")
	sync := t.syncer(id, dir.Dir, "shared")
	sync()
	t.Sh(id, "cd shared; rm -r deep; echo theirs > overwritten")
	trash := sync().Trash
	require.Len(t, trash, 1)
	assert.NoDirExists(t, dir.Path("deep"))
	kept := gittest.At(t, trash[0].Dir)
	assert.Equal(t, "the only copy\nmine\n", kept.Read("deep/deleted")+kept.Read("overwritten"))
}

func syncCarriesTrackedFiles(t *T) {
	repo := gittest.New(t)
	repo.Commit("keep.log", "1\n", "out/keep", "1\n")
	repo.Commit(".gitignore", "*.log\nout/\n.env\n")
	id := t.Spawn(api.Spawn{Repo: repo.Dir})
	sync := t.syncer(id, repo.Dir, api.Workspace)
	require.Zero(t, sync())

	repo.Write("keep.log", "mine\n", "out/mine", "", ".env", "secret\n")
	t.Sh(id, "echo theirs > out/keep; touch out/theirs .env; echo new > new.log; git add -f new.log .env; rm .env")
	problems := sync().Problems
	require.Len(t, problems, 1)
	assert.Equal(t, ".env", problems[0].Path)
	assert.Equal(t, "mine", t.Sh(id, "test ! -e .env; test ! -e out/mine; cat keep.log"))
	assert.Equal(t, "theirs\nnew\nsecret\n", repo.Read("out/keep")+repo.Read("new.log")+repo.Read(".env"))
	assert.NoFileExists(t, repo.Path("out/theirs"))
}

func syncLeavesAFileThatIsBeingWritten(t *T) {
	id, dir := t.Spawn(api.Spawn{}), gittest.Folder(t)
	t.SkipUnless(t.Sh(id, "uname") == "Linux", "a Linux kernel")
	dir.Write("notes", "base\n")
	sync := t.syncer(id, dir.Dir, "shared")
	sync()
	t.Sh(id, "(exec 3>>shared/notes; touch opened; until [ -e go ]; do sleep 0.02; done; echo late >&3; exec 3>&-; touch closed) >/dev/null 2>&1 &")
	t.await(id, "test -e opened")
	dir.Write("notes", "mine\n")
	assert.Equal(t, []client.SyncProblem{{Path: "notes", Reason: "a program has it open for writing"}}, sync().Problems)

	t.await(id, "touch go; test -e closed")
	conflicts := sync().Conflicts
	require.Len(t, conflicts, 1)
	assert.Equal(t, "base\nlate\n", dir.Read(conflicts[0].Copy))
}

func anInterruptedSyncLeavesNoPart(t *T) {
	id, dir := t.Spawn(api.Spawn{}), gittest.Folder(t)
	content := bytes.Repeat(block(), 16)
	dir.Write("large", string(content))
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	midway, ended := make(chan struct{}), make(chan struct{})
	ctx = client.WithProgress(ctx, func(moved, total int64) {
		if moved > total/2 && ctx.Err() == nil {
			close(midway)
			<-ctx.Done()
		}
	})
	var err error
	go func() {
		defer close(ended)
		_, err = t.Client.Sync(ctx, id, dir.Dir, "shared", client.SyncOptions{StateDir: t.TempDir()})
	}()
	select {
	case <-midway:
	case <-ended:
		require.FailNow(t, "the sync ended early", "%v", err)
	}
	t.await(id, `test -n "$(ls -A shared)"`)
	cancel()
	<-ended
	assert.ErrorIs(t, err, context.Canceled)
	t.await(id, `test -z "$(ls -A shared)"`)

	assert.Equal(t, int64(len(content)), t.syncer(id, dir.Dir, "shared")().Bytes)
	received := new(blockChecker)
	require.NoError(t, t.Client.ReadFile(t.ctx, id, "shared/large", received))
	assert.Equal(t, len(content), received.total)
	// Saving it as work would take longer than all the rest.
	t.Sh(id, "rm -r shared")
}

package worktree

import (
	"fmt"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver/drivertest"
)

// renameCases call rename(2) themselves, because mv would hide a refusal by copying.
var renameCases = []drivertest.Case{
	{Name: "RenameKeepsAFolderAsItWas", Run: renameKeepsAFolderAsItWas},
	{Name: "RenameByEveryKindOfPath", Run: renameByEveryKindOfPath},
	{Name: "RefusedRenameChangesNothing", Run: refusedRenameChangesNothing},
	{Name: "RenamesSideBySide", Run: renamesSideBySide},
	{Name: "RenamedFolderSurvivesTheGuest", Run: renamedFolderSurvivesTheGuest},
}

const (
	renameFunction = `rename() { perl -e 'rename $ARGV[0], $ARGV[1] or die "$!\n"' "$@"; }; `
	// listFunction describes all that a rename must keep.
	listFunction = `list() { (cd "$1"; find . -printf '%p %y %m %T@ %l\n' -type f -exec cat {} \; | sort); }; `
	noScratch    = `test -z "$(find . -name '.godel-*')"; `
)

func spawnWithFolders(t *drivertest.T) (string, *gittest.Repo) {
	source := gittest.New(t)
	for _, dir := range []string{"a", "b", "c", "d", "e", "f"} {
		source.Write(dir+"/file", dir+"\n", dir+"/sub/deep/file", "deep\n", dir+"/sub/odd name\n", "odd\n")
		source.WriteScript(dir+"/run", "")
		source.Symlink(dir+"/link", "sub")
	}
	source.Commit()
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.RequireProgram(id, "perl", "perl")
	return id, source
}

func renameKeepsAFolderAsItWas(t *drivertest.T) {
	id, _ := spawnWithFolders(t)
	for dir, change := range map[string]string{
		"a": ":",
		"b": "echo more >> file; rm run; mkdir new empty; echo new > new/file; mkfifo pipe; ln file hard",
		"c": "chmod 555 sub/deep sub; chmod 500 .",
		"d": "mkdir frozen; touch frozen/file; chmod 555 frozen",
	} {
		before := t.Sh(id, listFunction+`(cd "$1"; `+change+`); list "$1"`, dir)
		assert.Equal(t, before, t.Sh(id, renameFunction+listFunction+`rename "$1" "$1.moved"; test ! -e "$1"; list "$1.moved"`, dir), change)
		assert.Equal(t, before, t.Sh(id, renameFunction+listFunction+`rename "$1.moved" "$1"; `+noScratch+`list "$1"`, dir), change)
	}
	assert.Empty(t, t.Sh(id, "rm b/pipe; git status --porcelain a c"))
}

func renameByEveryKindOfPath(t *drivertest.T) {
	id, _ := spawnWithFolders(t)
	t.Sh(id, renameFunction+`
		rename /workspace/a/ /workspace/a2/
		(cd b/sub; rename ../../c ../c2)
		(cd e/sub; rename ../../e ../../e2); rename e2 e
		rename d/link/deep d/deep2
		mkdir empty; rename d empty
		cat a2/file b/c2/file empty/deep2/file`)
	renameAt := fmt.Sprintf(`perl -e 'open $dir, "<", shift; ($from, $to, $flags) = @ARGV;
		syscall(%d, fileno $dir, $from, fileno $dir, $to, $flags + 0) == 0 or die "$!\n"' "$@"`, unix.SYS_RENAMEAT2)
	t.Sh(id, renameAt+"; cat b/sub2/deep/file", "b", "sub", "sub2", "0")
	assert.Equal(t, "f\ne", t.Sh(id, renameAt+"; "+noScratch+"cat e/file f/file", ".", "e", "f", fmt.Sprint(unix.RENAME_EXCHANGE)))
}

func refusedRenameChangesNothing(t *drivertest.T) {
	id, _ := spawnWithFolders(t)
	for arguments, want := range map[string]string{
		"a b": "Directory not empty", "a README.md": "Not a directory", "a a/sub/in": "Invalid argument",
		"missing x": "No such file or directory", "c /dev/shm/c": "Invalid cross-device link", "'' x": "No such file or directory",
	} {
		assert.Equal(t, want+"\n", string(t.Try(id, renameFunction+"rename "+arguments).Stderr), arguments)
	}
	assert.Empty(t, t.Sh(id, noScratch+"git status --porcelain"))
}

func renamesSideBySide(t *drivertest.T) {
	id, _ := spawnWithFolders(t)
	const script = `for dir in a b c d e f; do
		perl -e '$dir = shift; for (1..100) { rename $dir, "$dir.x" and rename "$dir.x", $dir or die "$dir: $!\n" }' $dir 2>&1 &
	done; wait; `
	assert.Empty(t, t.Sh(id, script+noScratch+"git status --porcelain"))
}

func renamedFolderSurvivesTheGuest(t *drivertest.T) {
	id, source := spawnWithFolders(t)
	t.Sh(id, renameFunction+"rename a moved")
	killGuest(t, id)
	_, err := t.Client.Wait(t.Context(), id)
	require.NoError(t, err)
	pulled, err := t.Client.Pull(t.Context(), id, client.PullOptions{})
	require.NoError(t, err)
	assert.Equal(t, source.Git("rev-parse", "HEAD:a"), source.Git("rev-parse", pulled.Branch+":moved"))
	assert.Empty(t, source.Git("ls-tree", pulled.Branch, "a"))
}

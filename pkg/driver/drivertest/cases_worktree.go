package drivertest

import (
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var workTreeCases = []Case{
	{Name: "UsersChangesAreInTheSandboxButNotInItsWork", Short: true, Run: usersChangesAreNoWork},
	{Name: "UsersChangesThatCannotBeSeparatedAreNotPushed", Run: mixedChangesAreNotPushed},
	{Name: "FilteredFileNeverLeavesUnfiltered", Run: filteredFileStaysInside},
	{Name: "CopiesAreThereAndNeverWork", Run: copiesAreThereAndNeverWork},
	{Name: "CopiedFolderLeavesTrackedFilesToTheAgent", Run: copiedFolderLeavesTrackedFiles},
	{Name: "CopiesAreNotMadeAgain", Run: copiesAreNotMadeAgain},
	{Name: "CopiesThatAreRefused", Run: copiesThatAreRefused},
	{Name: "HomeFilesAddToWhatIsThere", Run: homeFilesAddToWhatIsThere},
	{Name: "ImageGetsSettingsAndASystemTool", Run: imageGetsSettingsAndASystemTool},
}

const poem = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n"

// editedSource has changes of each kind, which all have the word MINE.
func editedSource(t *T) *gittest.Repo {
	source := gittest.New(t)
	source.Commit("poem", poem, "gone", "1\n")
	source.Remove("gone")
	source.Write("poem", "MINE\n"+poem, "README.md", "MINE\n", "notes/draft", "MINE, and not yet added\n")
	return source
}

func usersChangesAreNoWork(t *T) {
	source := editedSource(t)
	looked := t.Job(api.Spawn{Repo: source.Dir, WorkTree: true, Command: Script("git status --porcelain; cat README.md")})
	assert.Equal(t, " M README.md\n D gone\n M poem\n?? notes/\nMINE\n", looked.Stdout)
	assert.False(t, looked.Work.Changed)

	scripts := []string{"echo eight >> poem", "git add -A; git commit -qm theirs; echo eight >> poem; git commit -qam eight; git tag -am tag v1"}
	for _, script := range scripts {
		id := t.Spawn(api.Spawn{Repo: source.Dir, WorkTree: true, Push: true})
		t.Sh(id, script)
		ended := t.Stop(id)
		require.True(t, ended.Work.Pushed, ended.Work.PushError)
		assert.Equal(t, "1\t0\tpoem", source.Git("diff", "--numstat", "HEAD", ended.Branch), script)
		assert.Equal(t, "1", source.Git("rev-list", "--count", "HEAD.."+ended.Branch), script)
		t.pull(id, source)
		assert.NotContains(t, reachable(source), "MINE", script)

		if t.Node.Capabilities.Snapshots {
			id = t.Job(api.Spawn{From: id, Command: Script("true")}).ID
		}
		var patch strings.Builder
		require.NoError(t, t.Client.Diff(t.ctx, id, &patch))
		assert.NotContains(t, patch.String(), "MINE", script)
		source.Write(".git/patch", patch.String())
		source.Git("apply", "--check", ".git/patch")
	}
}

func mixedChangesAreNotPushed(t *T) {
	for script, path := range map[string]string{
		"echo theirs >> notes/draft":                   "notes/draft",
		"echo theirs >> README.md; git commit -qam it": "README.md",
		"mv notes/draft final":                         "final",
		"echo theirs > new; rm -rf .git":               ".",
	} {
		source := editedSource(t)
		job := t.Job(api.Spawn{Repo: source.Dir, WorkTree: true, Push: true, Command: Script(script)})
		assert.Contains(t, job.Work.PushError, "never pushed", script)
		assert.NotContains(t, reachable(source), "MINE", script)
		pulled, err := t.Client.Pull(t.ctx, job.ID, client.PullOptions{})
		require.NoError(t, err)
		assert.Equal(t, []string{path}, pulled.Mixed)
		assert.Contains(t, reachable(source), "MINE", "the agent's version is not lost")
	}
}

// filteredFileStaysInside has a filter that, as git-crypt, only the user's repository has the key to.
func filteredFileStaysInside(t *T) {
	source := gittest.New(t)
	source.Git("config", "filter.crypt.clean", "tr A-Z N-ZA-M")
	source.Commit(".gitattributes", "*.env filter=crypt\n", "a.env", "PASSWORD=1\n")
	source.Write("a.env", "PASSWORD=22\n")
	for _, request := range []api.Spawn{
		{Dirty: true, Command: Script("echo work > kept")},
		{WorkTree: true, Command: Script("echo work > kept; echo more >> a.env; git add -A; git commit -qm all; git stash list")},
		{Command: Script("echo PASSWORD=3 > new.env; git add .; git commit -qm new; git tag v1; git rm -q new.env; echo work > kept")},
		{Command: Script("rm .gitattributes; echo PASSWORD=4 > a.env; echo work > kept")},
	} {
		request.Repo, request.Push = source.Dir, true
		job := t.Job(request)
		require.True(t, job.Work.Pushed, job.Work.PushError)
		require.Len(t, job.Work.LeftOut, 1)
		assert.Contains(t, job.Work.LeftOut[0].Why, "filter crypt")
		assert.Equal(t, "work", source.Git("show", t.pull(job.ID, source)+":kept"))
		assert.NotContains(t, source.Git("cat-file", "--batch-all-objects", "--batch"), "PASSWORD")
		var patch strings.Builder
		require.NoError(t, t.Client.Diff(t.ctx, job.ID, &patch))
		assert.NotContains(t, patch.String(), "PASSWORD")
	}
}

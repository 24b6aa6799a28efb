package drivertest

import (
	"os"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var pullCases = []Case{
	{Name: "PullBringsWhatAnyRefOrWorkTreeHolds", Run: pullBringsEveryRef},
	{Name: "PullBringsTheWorkWhateverTheAgentBroke", Run: pullSurvivesDamage},
	{Name: "PullNamesWhatGitCannotTake", Run: pullNamesWhatIsLeftOut},
	{Name: "PullWorksWhenTheSourceIsGone", Run: pullWithoutTheSource},
	{Name: "PullGivesABranchToTheLatestSuccess", Run: latestSuccessGetsTheBranch},
	{Name: "PushGivesABranchToTheLatestSuccess", Run: latestSuccessIsPushed},
	{Name: "AgentsFilterRunsWithinItsLimits", Run: filterRunsWithinLimits},
}

// reachable is the text of all that a repository's refs lead to.
func reachable(repo *gittest.Repo) string {
	return repo.Git("log", "--all", "--patch", "--text", "-m") + repo.Git("for-each-ref", "--format=%(contents)")
}

const commitNeedle = "echo NEEDLE > n; git add n; git commit -qm n; "

func pullBringsEveryRef(t *T) {
	source := gittest.New(t)
	source.Commit(".gitignore", ".trees/\n")
	source.Git("tag", "theirs")
	script := `
		leave() { git checkout -q --detach; echo "$1" > n; git add n; git commit -qm n; eval "$2"; git checkout -q -; }
		leave REFLOG :; leave TAGGED 'git tag v1'; leave CUSTOM 'git update-ref refs/keep/it HEAD'
		git tag -am ANNOTATION v2; git notes add -m NOTE
		git worktree add -q -b feature .trees/ignored; echo IGNORED-TREE > .trees/ignored/n
		git worktree add -q --detach plain; echo PLAIN-TREE > plain/n
		echo STAGED > README.md; git add README.md; echo hello > README.md
		seq 300 | sed "s|.*|create refs/heads/many/& $(git rev-parse v1)|" | git update-ref --stdin`
	wanted := []string{"REFLOG", "TAGGED", "CUSTOM", "ANNOTATION", "NOTE", "IGNORED-TREE", "PLAIN-TREE", "STAGED"}
	if t.isConfined() {
		script, wanted = script+"; git worktree add -q /tmp/outside; echo OUTSIDE > /tmp/outside/n", append(wanted, "OUTSIDE")
	}
	job := t.Job(api.Spawn{Repo: source.Dir, Command: Script(script)})
	require.Zero(t, job.ExitCode, job.Stderr)
	pulled, err := t.Client.Pull(t.ctx, job.ID, client.PullOptions{})
	require.NoError(t, err)
	all := reachable(source)
	for _, word := range wanted {
		assert.Contains(t, all, word)
	}
	assert.Equal(t, source.Head(), pulled.Commit)
	assert.Empty(t, pulled.LeftOut)
	assert.Contains(t, pulled.Others, job.Branch+".many/300")
	assert.Equal(t, job.Branch+".v1\n"+job.Branch+".v2\ntheirs", source.Git("tag"))

	alone := t.Job(api.Spawn{Repo: source.Dir, Command: Script("git worktree add -q .trees/only; echo more >> .trees/only/README.md")})
	var patch strings.Builder
	require.NoError(t, t.Client.Diff(t.ctx, alone.ID, &patch))
	assert.Contains(t, patch.String(), "+++ b/README.md\n@@ -1 +1,2 @@\n hello\n+more\n")
}

func pullSurvivesDamage(t *T) {
	const spoil = `spoil() { for f in "$@"; do chmod u+w "$f"; echo junk > "$f"; done; }; object() { git rev-parse "$1" | sed 's|..|.git/objects/&/|'; }; `
	damages := map[string]map[string]string{
		"rm -rf .git": nil,
		"touch .git/index.lock; echo junk > .git/index":                nil,
		"[ ! -O . ] || chmod 0 .":                                      nil,
		"chmod 0 kept":                                                 nil,
		"chmod 0 src .git":                                             nil,
		`echo '[[[' >> "${GIT_CONFIG_GLOBAL:-$HOME/.gitconfig}"`:       nil,
		"git add .; git commit -qm k; spoil .git/objects/??/*":         nil,
		"git add .; git commit -qm k; spoil $(object HEAD:kept)":       nil,
		"git add .; git commit -qm k; git gc -q; spoil .git/*/*/*pack": nil,
		"git add .; git -c user.email= commit -qm k":                   nil,
		": a broken environment":                                       {"PATH": "/nowhere", "TMPDIR": "/nowhere", "GIT_DIR": "/nowhere"},
	}
	for damage, env := range damages {
		source := gittest.New(t)
		job := t.Job(api.Spawn{Repo: source.Dir, Env: env, Command: []string{"/bin/sh", "-ec", spoil + "echo precious > kept; " + damage}})
		if assert.Nil(t, job.Error, damage) && assert.Zero(t, job.ExitCode, job.Stderr) && assert.Empty(t, job.Work.Error, damage) {
			assert.Equal(t, "precious", source.Git("show", t.pull(job.ID, source)+":kept"), damage)
		}
	}
	for _, object := range []string{"HEAD", "HEAD:", "HEAD:last"} {
		source := gittest.New(t)
		job := t.Job(api.Spawn{Repo: source.Dir, Command: Script(spoil + commitNeedle + "echo last > last; git add .; git commit -qm last; spoil $(object " + object + ")")})
		branch := t.pull(job.ID, source)
		assert.Equal(t, "n\nlast", source.Git("log", "-1", "--format=%s", branch+"^")+"\n"+source.Git("show", branch+":last"), "one bad object costs no earlier commit")
	}
}

func pullNamesWhatIsLeftOut(t *T) {
	for damage, path := range map[string]string{
		"echo x > git~1":                   "git~1",
		"mkdir .GIT; echo x > .GIT/config": ".GIT/config",
		"ln -s README.md .gitmodules":      ".gitmodules",
		`printf '[submodule "../x"]\npath = x\nurl = -x\n' > .gitmodules; git add .; git commit -qm m`: ".gitmodules",
		"echo '*.ps1 working-tree-encoding=UTF-16' > .gitattributes; echo odd > x.ps1":                 "x.ps1",
		"echo 'f filter=x' > .gitattributes; git config filter.x.clean false; echo x > f":              "f",
		"git init -q inner; git -C inner commit -q --allow-empty -m inner":                             "inner/.git",
		`perl -e 'for (1..250) { mkdir "d" x 20; chdir "d" x 20 } open F, ">f"'`:                       strings.Repeat("d", 20),
	} {
		source := gittest.New(t)
		job := t.Job(api.Spawn{Repo: source.Dir, Command: Script("echo precious > kept; " + damage)})
		require.Nil(t, job.Error, damage)
		pulled, err := t.Client.Pull(t.ctx, job.ID, client.PullOptions{})
		require.NoError(t, err, damage)
		assert.Equal(t, "precious", source.Git("show", pulled.Branch+":kept"), damage)
		require.Len(t, pulled.LeftOut, 1, damage)
		assert.True(t, strings.HasPrefix(pulled.LeftOut[0].Path, path), pulled.LeftOut)
		assert.True(t, new(t.Get(job.ID)).Unpulled(), "what is left out must not expire")
		if t.Node.Capabilities.Snapshots {
			assert.NoError(t, t.Client.CopyOut(t.ctx, job.ID, pulled.LeftOut[0].Path, gittest.Folder(t).Dir), damage)
		}
	}
}

func pullWithoutTheSource(t *T) {
	t.needSnapshots()
	for _, options := range [][]string{{"--no-local"}, {"--depth=1"}} {
		origin := gittest.New(t)
		origin.Commit("second", "2")
		source := origin.Clone(options...)
		source.Commit("unpushed", "3")
		job := t.Job(api.Spawn{Repo: source.Dir, Command: Script(commitNeedle + "true")})
		require.NoError(t, os.RemoveAll(source.Dir))
		for _, into := range []*gittest.Repo{origin, gittest.Empty(t)} {
			branch := t.pull(job.ID, into)
			assert.Equal(t, "3NEEDLE", into.Git("show", branch+":unpushed", branch+":n"))
			into.Git("fsck")
		}
	}
}

func latestSuccessGetsTheBranch(t *T) {
	source := gittest.New(t)
	var ids []string
	for _, script := range []string{"echo 0 > f; exit 1", "echo 1 > f", "echo 2 > f; git add f; git commit -qm 2", "echo 3 > f; exit 1"} {
		ids = append(ids, t.Job(api.Spawn{Repo: source.Dir, Branch: "task", Command: Script(script)}).ID)
	}
	for _, order := range [][]int{{0, 1, 2, 3}, {3, 2, 1, 0}, {1, 3, 0, 2, 1}} {
		into := source.Clone()
		for _, attempt := range order {
			t.pull(ids[attempt], into)
		}
		for branch, want := range map[string]string{"task": "2", api.DefaultBranch(ids[0]): "0", api.DefaultBranch(ids[1]): "1", api.DefaultBranch(ids[3]): "3"} {
			assert.Equal(t, want, into.Git("show", branch+":f"), order)
		}
	}
	t.pull(ids[0], source)
	source.Git("branch", "--force", "task", source.Commit("mine", "1"))
	assert.Equal(t, api.DefaultBranch(ids[2]), t.pull(ids[2], source), "a branch that the user has moved is theirs")
}

func latestSuccessIsPushed(t *T) {
	source := gittest.New(t)
	remote := source.Clone("--bare")
	attempt := func(script string) api.Sandbox {
		return t.Job(api.Spawn{Repo: remote.URL(), Branch: "task", Push: true, Command: Script(script)})
	}
	failed, first, second := attempt("echo 0 > f; exit 1"), attempt("echo 1 > f"), attempt("echo 2 > f")
	require.True(t, second.Work.Pushed, second.Work.PushError)
	assert.False(t, attempt("echo 3 > f; exit 1").Work.Pushed)
	assert.Equal(t, "0\n1\n2", remote.Git("show", api.DefaultBranch(failed.ID)+":f", api.DefaultBranch(first.ID)+":f", "task:f"))

	users := source.Commit("mine", "1")
	source.Git("push", "--force", remote.Dir, "HEAD:task")
	assert.False(t, attempt("echo 4 > f").Work.Pushed)
	assert.Equal(t, users, remote.Git("rev-parse", "task"))
}

func filterRunsWithinLimits(t *T) {
	source := gittest.New(t)
	const setUp = `echo 'f filter=x' > .gitattributes; git config filter.x.clean "$1"; echo plain > f`
	job := t.Job(api.Spawn{Repo: source.Dir, Command: Script(setUp, "tr a-z A-Z")})
	assert.Equal(t, "PLAIN", source.Git("show", t.pull(job.ID, source)+":f"))

	t.SkipUnless(t.Limits().Memory == api.Enforced && !t.options.Emulated, "an enforced memory limit")
	job = t.Job(api.Spawn{Repo: source.Dir, Resources: api.Resources{Memory: 128 * api.MiB}, Command: Script(setUp, `perl -e '$x = "x" x (300 << 20); print "held"'`)})
	assert.Equal(t, ".gitattributes", source.Git("diff", "--name-only", "HEAD", t.pull(job.ID, source)))
}

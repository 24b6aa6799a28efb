package drivertest

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"sync"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/workspace/fsmonitor"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var gitCases = []Case{
	{Name: "GitStatusIsCleanAndReadsNoFile", Run: gitStatusIsCleanAndReadsNoFile},
	{Name: "GitCommitsAsTheCallerOnItsOwnBranch", Short: true, Run: gitCommitsAsTheCaller},
	{Name: "GitSeesEveryChangeInALargeCheckout", Run: gitSeesEveryChange},
	{Name: "GitMovesAFolder", Run: gitMovesAFolder},
	{Name: "GitRefChoosesTheCommit", Run: gitRefChoosesTheCommit},
	{Name: "GitSubmodules", Run: gitSubmodules},
	{Name: "GitLFS", Run: gitLFS},
	{Name: "SourceIsALinkedWorktree", Run: func(t *T) {
		linked := gittest.New(t).Worktree("linked")
		linked.Commit("only-linked", "1")
		t.worksFrom(linked.Dir, linked)
	}},
	{Name: "SourceIsShallow", Run: func(t *T) {
		deep := gittest.New(t)
		deep.Commit("second", "2")
		shallow := deep.Clone("--depth=1")
		t.worksFrom(shallow.Dir, shallow)
	}},
	{Name: "SourceIsBare", Run: func(t *T) {
		bare := gittest.New(t).Clone("--bare")
		t.worksFrom(bare.Dir, bare)
	}},
	{Name: "SourceIsAURL", Run: func(t *T) {
		remote := gittest.New(t)
		t.worksFrom(remote.URL(), remote.Clone())
	}},
	{Name: "SourceIsEmpty", Run: sourceIsEmpty},
	{Name: "DirtyBringsUncommittedChanges", Run: dirtyBringsUncommittedChanges},
	{Name: "SixtyFourSpawnsAtOnce", Run: sixtyFourSpawnsAtOnce},
	{Name: "SourceChangesOnlyOnPull", Run: sourceChangesOnlyOnPull},
	{Name: "NothingFromASandboxRunsOnTheHost", Run: nothingFromASandboxRunsOnTheHost},
}

func gitStatusIsCleanAndReadsNoFile(t *T) {
	source := gittest.New(t)
	source.WriteScript("run", "")
	source.Symlink("link", "README.md")
	source.Commit("odd name\n", "1", "deep/er/file", "2")
	for range 2 {
		id := t.Spawn(api.Spawn{Repo: source.Dir})
		// diff-files goes by the index alone, so it names every file that status would have to read.
		assert.Empty(t, t.Sh(id, "git diff-files --name-only; git status --porcelain; test -x run; test -L link"))
		// The second round is served from the cache, at a later commit.
		source.Remove("deep")
		source.Commit("README.md", "newer")
	}
}

// gitSeesEveryChange compares git's status with what it says when it has to look at every file.
func gitSeesEveryChange(t *T) {
	source := gittest.New(t)
	for index := range fsmonitor.MinFiles {
		source.Write(fmt.Sprintf("a%d/b%d/c%d/f%d", index%3, index/3%3, index/9%3, index/27), fmt.Sprintln(index))
	}
	source.Commit()
	changes := []string{
		`echo "$3" >> "$1/f1"`, `echo "$3" > "$1/new"; git add -A`, `rm "$1/new" "$1/f2"`, `chmod +x "$1/f3"`, `rm -r "$1"`, `rm -r "${1%/*}"; mkdir -p "$1"`,
		`mv "${1%%/*}" swap; mv "${2%%/*}" "${1%%/*}"; mv swap "${2%%/*}"`, `mv "${1%%/*}" "$3"; ln -s "$3" "${1%%/*}"`, `git mv "${1%/*}" "$3"`,
		`git commit -qam "$3"`, `git status`, `git stash -q`, `git reset -q HEAD~`, `git reset -q --hard`, `git -c core.fsmonitor= add -A`,
	}
	const compare = `test "$(git --no-optional-locks -c core.fsmonitor= status --porcelain)" = "$(git status --porcelain)" || echo "differs after: $*"`
	for seed := range t.scaled(4) {
		random, id := rand.New(rand.NewPCG(uint64(seed), 1)), t.Spawn(api.Spawn{Repo: source.Dir})
		folder := func() string { return fmt.Sprintf("a%d/b%d/c%d", random.IntN(3), random.IntN(3), random.IntN(3)) }
		var script strings.Builder
		for step := range 12 {
			fmt.Fprintf(&script, "set -- %s %s w%d; (%s) >/dev/null 2>&1 || true; %s\n", folder(), folder(), step, changes[random.IntN(len(changes))], compare)
		}
		assert.Empty(t, t.Sh(id, script.String()+"echo unseen >> src/main.go"), &script)
		if t.Stop(id); t.Node.Capabilities.Snapshots {
			assert.Empty(t, t.Sh(t.Spawn(api.Spawn{From: id}), compare), "from the snapshot, after:\n%s", &script)
		}
	}
}

func gitCommitsAsTheCaller(t *T) {
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir, GitName: `Ada "#1" \L`, GitEmail: "ada@example.com"})
	assert.Equal(t, source.Head(), t.Get(id).Commit)
	assert.Equal(t, api.DefaultBranch(id), t.Sh(id, "git symbolic-ref --short HEAD"))
	assert.Equal(t, `Ada "#1" \L ada@example.com `+source.Head(), t.Sh(id, "echo more >> README.md; git commit -qam more; git log -1 --format='%an %ce %P'"))
	t.Sh(id, "git fsck; git stash list; git gc -q; git status")
}

func gitMovesAFolder(t *T) {
	source := gittest.New(t)
	source.Commit("src/deep/er/file", "deep")
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	assert.Equal(t, "R  src/deep/er/file -> lib/deep/er/file\nR  src/main.go -> lib/main.go", t.Sh(id, "git mv src lib; test ! -e src; git status --porcelain"))
	t.Stop(id)
	assert.Equal(t, "README.md\nlib/deep/er/file\nlib/main.go", source.Git("ls-tree", "-r", "--name-only", t.pull(id, source)))
}

func gitRefChoosesTheCommit(t *T) {
	source := gittest.New(t)
	first := source.Head()
	source.Git("tag", "-am", "first", "v1")
	source.Git("branch", "old")
	source.Commit("README.md", "newer\n")
	for _, ref := range []string{"v1", "old", first} {
		job := t.Job(api.Spawn{Repo: source.Dir, Ref: ref, Branch: "fix/it", Command: Script("cat README.md; git symbolic-ref --short HEAD")})
		assert.Equal(t, "hello\nfix/it\n", job.Stdout, ref)
	}
	_, err := t.TrySpawn(api.Spawn{Repo: source.Dir, Ref: "missing"}, client.SpawnOptions{})
	t.Refused(err, api.CodeRepository, "ref")
	_, err = t.TrySpawn(api.Spawn{Repo: source.Path("missing")}, client.SpawnOptions{})
	t.Refused(err, api.CodeRepository, "repo")
}

func gitSubmodules(t *T) {
	source := gittest.New(t)
	library := source.AddSubmodule(gittest.New(t), "deps/lib")
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	assert.Equal(t, "hello", t.Sh(id, "git status --porcelain; git submodule -q update; cat deps/lib/README.md"))
	commit := t.Sh(id, "cd deps/lib; echo patched > README.md; git commit -qam patch; git rev-parse HEAD; cd ../..; git commit -qam bump")
	t.Stop(id)
	assert.Equal(t, commit, source.Git("rev-parse", t.pull(id, source)+":deps/lib"))
	assert.Equal(t, "patched", library.Git("show", commit+":README.md"))
}

func gitLFS(t *T) {
	source := gittest.New(t)
	source.TrackLFS("*.bin")
	source.Commit("old.bin", "old content")
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.RequireProgram(id, "git-lfs", "git-lfs")
	assert.Equal(t, "old content", t.Sh(id, "git status --porcelain; rm old.bin; git checkout -q .; cat old.bin"))
	source.Commit("later.bin", "later content")
	assert.Equal(t, "later content", t.Sh(id, "git pull -q origin main; cat later.bin"))
	assert.Contains(t, t.Sh(id, "echo new content > new.bin; git add .; git commit -qm new; git show HEAD:new.bin"), "oid sha256:")
	t.Stop(id)
	source.Git("checkout", t.pull(id, source))
	assert.Equal(t, "new content\n", source.Read("new.bin"))
}

// worksFrom has an agent work on repo, whose HEAD is that of local, and pulls the work into local.
func (t *T) worksFrom(repo string, local *gittest.Repo) {
	job := t.Job(api.Spawn{Repo: repo, Command: Script("git status --porcelain; git log --format=%H; " + agentsWork)})
	assert.Zero(t, job.ExitCode, job.Stderr)
	assert.Equal(t, local.Git("log", "--format=%H")+"\n", job.Stdout)
	t.hasAgentsWork(job.ID, local)
}

func sourceIsEmpty(t *T) {
	source := gittest.Empty(t)
	job := t.Job(api.Spawn{Repo: source.Dir, Command: Script("git status --porcelain; ls; " + agentsWork)})
	assert.Zero(t, job.ExitCode, job.Stderr)
	assert.Empty(t, job.Stdout)
	t.hasAgentsWork(job.ID, source)
}

func dirtyBringsUncommittedChanges(t *T) {
	source := gittest.New(t)
	source.Commit(".gitignore", "*.log\n", "gone/file", "1")
	source.Remove("gone")
	source.Write("README.md", "edited\n", "new/file", "new\n", "build.log", "ignored")
	before := source.Fingerprint()
	assert.Empty(t, t.Sh(t.Spawn(api.Spawn{Repo: source.Dir}), "git status --porcelain"))

	id := t.Spawn(api.Spawn{Repo: source.Dir, Dirty: true})
	assert.Equal(t, " M README.md\n D gone/file\n?? new/\nedited\nnew", t.Sh(id, "git status --porcelain --ignored; cat README.md new/file"))
	t.Stop(id)
	assert.Equal(t, before, source.Fingerprint())
	assert.Equal(t, "edited", source.Git("show", t.pull(id, source)+":README.md"))
}

func sixtyFourSpawnsAtOnce(t *T) {
	source := gittest.New(t)
	ids, errs := make([]string, t.scaled(64)), make([]error, t.scaled(64))
	var spawning sync.WaitGroup
	for index := range ids {
		spawning.Go(func() {
			var job api.Sandbox
			job, errs[index] = t.TrySpawn(api.Spawn{Repo: source.Dir, Command: Script("git status --porcelain --branch; cat README.md")}, client.SpawnOptions{})
			ids[index] = job.ID
		})
	}
	spawning.Wait()
	for index, id := range ids {
		require.NoError(t, errs[index])
		job := t.wait(id)
		require.Nil(t, job.Error)
		assert.Equal(t, fmt.Sprintf("## %s\nhello\n", api.DefaultBranch(id)), job.Stdout, job.Stderr)
	}
}

func sourceChangesOnlyOnPull(t *T) {
	source := gittest.New(t)
	before := source.Fingerprint()
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, agentsWork+"git tag mine; git branch other; git gc -q --prune=now")
	require.NoError(t, t.Client.Diff(t.ctx, id, io.Discard))
	t.Stop(id)
	assert.Equal(t, before, source.Fingerprint())

	t.hasAgentsWork(id, source)
	assert.Equal(t, "## main", source.Git("status", "--porcelain", "--branch"))
	assert.NoFileExists(t, source.Path("committed"))
}

// trap sets up each way in which a repository can make git run a program. The program leaves a mark
// if it finds itself outside a sandbox.
const trap = `
printf '#!/bin/sh\n[ -n "$GODEL_SANDBOX_ID" ] || touch "%s"\ncase "$1" in filter) cat;; *) exit 0;; esac\n' "$1" > trap
chmod +x trap
echo '* filter=trap diff=trap' > .gitattributes
mkdir -p hooks .git/hooks
for hook in pre-push pre-receive update post-update post-checkout post-index-change reference-transaction; do
	cp trap hooks/$hook; cp trap .git/hooks/$hook
done
git add .; git commit -qm trap
for key in core.fsmonitor core.sshCommand core.pager diff.external diff.trap.textconv; do git config $key "$PWD/trap"; done
git config filter.trap.clean "$PWD/trap filter"; git config filter.trap.smudge "$PWD/trap filter"
echo more >> README.md
`

func nothingFromASandboxRunsOnTheHost(t *T) {
	source, marks := gittest.New(t), gittest.Folder(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir, Push: true})
	t.Sh(id, trap, marks.Path("ran"))
	require.NoError(t, t.Client.Diff(t.ctx, id, io.Discard))
	require.True(t, t.Stop(id).Work.Pushed)
	assert.Equal(t, "hello\nmore", source.Git("show", t.pull(id, source)+":README.md"))
	source.Git("status")
	assert.NoFileExists(t, marks.Path("ran"))
	assert.NotContains(t, source.Read(".git/config"), "trap")
	hooks, _ := os.ReadDir(source.Path(".git/hooks"))
	assert.Empty(t, hooks)
}

package drivertest

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var endCases = []Case{
	{Name: "EndedJobAnswersForAllItsFiles", Short: true, Run: endedJobAnswers},
	{Name: "EveryByteCanBeHadBackAfterAnyEnd", Run: everyByteCanBeHadBack},
	{Name: "EphemeralSandboxKeepsNothing", Run: ephemeralKeepsNothing},
	{Name: "WorkTooLargeForAPatchIsPulled", Run: largeWorkIsPulled},
}

func (t *T) needSnapshots() {
	t.Helper()
	t.SkipUnless(t.Node.Capabilities.Snapshots, "snapshots")
}

func (t *T) savedFile(id, path string) string {
	t.Helper()
	var content strings.Builder
	require.NoError(t, t.Client.ReadFile(t.ctx, id, path, &content))
	return content.String()
}

func endedJobAnswers(t *T) {
	t.needSnapshots()
	source := gittest.New(t)
	source.Commit(".gitignore", "out/\n")
	script := "mkdir out; echo result > out/r; ln -s out/r link; echo more >> README.md; rm src/main.go; echo said"
	if t.isConfined() {
		script += "; echo transcript > ~/log; ln -s ~/log out/home"
	}
	job := t.Job(api.Spawn{Repo: source.Dir, Branch: "first", Command: Script(script + "; exit 3")})
	assert.Equal(t, "result\n", t.savedFile(job.ID, "link"))
	assert.Equal(t, "hello\nmore\n", t.savedFile(job.ID, "/workspace/out/../README.md"))
	t.Refused(t.Client.ReadFile(t.ctx, job.ID, "src/main.go", io.Discard), api.CodeNotFound, "")
	t.Refused(t.Client.ReadFile(t.ctx, job.ID, "out", io.Discard), api.CodeInvalid, "")
	t.Refused(t.Client.WriteFile(t.ctx, job.ID, "new", 0, strings.NewReader("")), api.CodeNotRunning, "")
	copied := gittest.Folder(t)
	require.NoError(t, t.Client.CopyOut(t.ctx, job.ID, "out", copied.Dir))
	assert.Equal(t, "result\n", copied.Read("out/r"))
	stdout, _ := t.logs(job.ID, client.LogOptions{})
	assert.Equal(t, "said\n", stdout)
	pulled, err := t.Client.Pull(t.ctx, job.ID, client.PullOptions{})
	require.NoError(t, err)
	assert.Equal(t, []string{"out"}, pulled.Ignored)

	next := t.Spawn(api.Spawn{From: job.ID, Branch: "second"})
	assert.Equal(t, "second\nresult", t.Sh(next, "git branch --show-current; cat out/r; git commit -qam next"))
	if t.isConfined() {
		assert.Equal(t, "transcript\n", t.savedFile(job.ID, "out/home"))
		assert.Equal(t, "transcript", t.Sh(next, "cat ~/log"))
	}
	t.Stop(next)
	assert.Equal(t, "second", t.pull(next, source))
	assert.Equal(t, "hello\nmore", source.Git("show", "second:README.md"))
}

// steps are what an agent may do. Each has two paths and a word, and may fail.
var steps = []string{
	`mkdir -p "$(dirname "$1")"; echo "$3" > "$1"`, `mkdir -p "$(dirname "$1")"; echo "$3" > "$1"`, `echo "$3" >> "$1"`,
	`yes "$3" | head -c 700000 > "$1"`, `rm -rf "$1"`, `mv "$1" "$2"`, `ln -s "$2" "$1"`, `ln "$1" "$2"`, `chmod +x "$1"`, `rm -rf "$1"; mkdir "$1"`,
	`echo "$1" >> .gitignore`, `git add -A`, `git add -f "$1"`, `git rm -q --cached "$1"`, `git commit -qam "$3"`, `git add -A; git commit -qm "$3"`,
	`git commit -q --amend -m "$3"`, `git checkout -qb "$3"`, `git checkout -q --detach`, `git checkout -q -`, `git reset -q HEAD~`,
	`git reset -q --hard`, `git stash -qu`, `git stash pop -q`, `git tag -am "$3" "$3"`, `git gc -q`, `git update-index --assume-unchanged "$1"`,
	`git worktree add -q "tree-$3"; echo "$3" > "tree-$3/file"`, `git init -q "$1"`, `echo "$3" > .git/index`, `echo "[$3" >> .git/config`,
}

var stepPaths = []string{"README.md", "src", "src/main.go", "src/new", "a", "a/b", "a/b/c d", "out/r", "x.log"}

// listFiles prints each file's hash and each link's target.
const listFiles = `perl -MFile::Find -MDigest::SHA -e 'find({no_chdir => 1, wanted => sub {
	print "$_ ", (-l $_ ? readlink : Digest::SHA->new(1)->addfile($_)->hexdigest), "\n" if -l || -f }}, ".")' | LC_ALL=C sort`

// everyByteCanBeHadBack plays seeded sequences of steps, each to another end.
func everyByteCanBeHadBack(t *T) {
	t.needSnapshots()
	ends := []func(id string){
		func(id string) { t.Try(id, "touch end") },
		func(id string) { t.Stop(id) },
		func(id string) { t.options.KillGuest(t, id) },
		func(id string) {
			_, _ = t.Client.ChangeTTL(t.ctx, id, api.ChangeTTL{TTL: api.Duration(time.Millisecond)})
		},
	}
	for seed := range t.scaled(12) {
		random, source := rand.New(rand.NewPCG(uint64(seed), 17)), gittest.New(t)
		source.Commit(".gitignore", "out/\n*.log\nend\n")
		var script strings.Builder
		for step := range 25 {
			path := func() string { return stepPaths[random.IntN(len(stepPaths))] }
			fmt.Fprintf(&script, "(set -- '%s' '%s' w%d; %s) || true\n", path(), path(), step, steps[random.IntN(len(steps))])
		}
		id := t.Spawn(api.Spawn{Repo: source.Dir, Command: Script("until [ -e end ]; do sleep 0.01; done; rm end")})
		t.Sh(id, script.String())
		onDisk := t.Sh(id, listFiles)
		ends[seed%len(ends)](id)
		ended := t.wait(id)
		require.NotNil(t, ended.Work, "seed %d: %v", seed, ended.Error)
		require.Empty(t, ended.Work.Error, "seed %d", seed)

		copied := gittest.Folder(t)
		require.NoError(t, t.Client.CopyOut(t.ctx, id, "./.", copied.Dir))
		// Only the path of git's shared objects may differ, at isolation none.
		assert.Equal(t, withoutAlternates(onDisk), withoutAlternates(listFolder(t, copied.Dir)), "seed %d:\n%s", seed, &script)
		t.requireBranchHasTheFiles(source, t.pull(id, source), copied, fmt.Sprintf("seed %d:\n%s", seed, &script))
	}
}

func withoutAlternates(listing string) (kept []string) {
	for line := range strings.Lines(listing) {
		if !strings.Contains(line, "/alternates ") {
			kept = append(kept, strings.TrimSpace(line))
		}
	}
	return kept
}

func listFolder(t *T, dir string) string {
	return gittest.At(t, dir).Git("-c", `alias.list=!cd "$1" && `+listFiles+" #", "-C", "/", "list", dir)
}

// requireBranchHasTheFiles checks that the branch has no file that differs, and each that no rule can ignore.
func (t *T) requireBranchHasTheFiles(source *gittest.Repo, branch string, files *gittest.Repo, about string) {
	t.Helper()
	inBranch := map[string]bool{}
	for record := range strings.SplitSeq(strings.TrimSuffix(source.Git("ls-tree", "-rz", branch), "\x00"), "\x00") {
		details, name, _ := strings.Cut(record, "\t")
		content, err := os.ReadFile(files.Path(name))
		if target, isFile := os.Readlink(files.Path(name)); isFile == nil {
			content, err = []byte(target), nil
		}
		if inBranch[name] = true; name != "" {
			require.NoError(t, err, about)
			require.Equal(t, strings.TrimSpace(string(content)), source.Git("cat-file", "blob", strings.Fields(details)[2]), "%s, %s", name, about)
		}
	}
	rules, _ := os.ReadFile(files.Path(".gitignore"))
	require.NoError(t, filepath.WalkDir(files.Dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, files.Dir+"/")
		mayBeIgnored := false
		for rule := range strings.SplitSeq(strings.TrimSpace(string(rules)), "\n") {
			mayBeIgnored = mayBeIgnored || strings.Contains("/"+name+"/", strings.Trim(rule, "*/")+"/")
		}
		if err == nil && !entry.IsDir() && !mayBeIgnored && !strings.Contains(name+"/", ".git/") && !strings.HasPrefix(name, "tree-") {
			assert.True(t, inBranch[name], "%s is not in the branch, %s", name, about)
		}
		return err
	}))
}

func ephemeralKeepsNothing(t *T) {
	job := t.Job(api.Spawn{Ephemeral: true, Command: Script("echo draft > file; echo said")})
	assert.Equal(t, api.Stopped, job.State)
	assert.Equal(t, "said\n", job.Stdout)
	assert.Nil(t, job.Work)
	assert.Empty(t, job.Snapshot)
	assert.ErrorContains(t, t.Client.ReadFile(t.ctx, job.ID, "file", io.Discard), "not kept")
}

// largeWorkIsPulled has a file that is larger than the sandbox's memory.
func largeWorkIsPulled(t *T) {
	hosttest.Slow(t, hosttest.CI)
	t.SkipUnless(!t.options.Emulated, "a fast disk")
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir, Resources: api.Resources{Memory: 256 * api.MiB}})
	t.Sh(id, "echo small > note; truncate -s 300M data")
	// While it runs, git has no more memory than the sandbox.
	var patch strings.Builder
	require.NoError(t, t.Client.Diff(t.ctx, id, &patch))
	require.Empty(t, t.Stop(id).Work.Error)
	assert.Equal(t, "314572800", source.Git("cat-file", "-s", t.pull(id, source)+":data"))
	assert.Contains(t, patch.String(), "+small\n")
	assert.Contains(t, patch.String(), "Binary files /dev/null and b/data differ")
}

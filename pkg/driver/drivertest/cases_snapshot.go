package drivertest

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var snapshotCases = []Case{
	{Name: "SnapshotOutlivesItsSandboxAndItsRepository", Short: true, Run: snapshotOutlivesItsSource},
	{Name: "SnapshotMovesBetweenIsolationLevels", Run: snapshotMovesBetweenLevels},
	{Name: "SnapshotIsOfOneMoment", Run: snapshotIsOfOneMoment},
	{Name: "RestoreRewindsExactlyAndCanBeUndone", Run: restoreRewinds},
	{Name: "ForksAreApartWhateverBecomesOfTheParent", Run: forksAreApart},
	{Name: "ManyRoundsOfStopAndStartLoseNothing", Run: manyRoundsLoseNothing},
	{Name: "IdleSandboxPausesAndTheNextRequestResumesIt", Run: idleSandboxPauses},
	{Name: "PausedSandboxOutlivesItsGuest", Run: pausedSandboxOutlivesItsGuest},
	{Name: "SandboxFromASnapshotPushes", Run: func(t *T) {
		id, source := t.oddSandbox()
		job := t.Job(api.Spawn{From: t.snapshot(id).ID, Branch: "best", Push: true, Command: Script("echo further > result")})
		require.True(t, job.Work.Pushed, job.Work.PushError)
		assert.Equal(t, "further\na", source.Git("show", "best:result", "best:moved/deep/a"))
	}},
	{Name: "ForksAreAdoptedAfterKill9", Alone: true, Run: forksAreAdopted},
}

// oddWork changes a checkout in every way that a snapshot has to keep.
const oddWork = `git mv lib moved; rm gone; echo more >> kept; git add kept; echo unstaged >> kept
echo ignored > build.log; mkdir -p empty private; echo secret > private/key; chmod 600 private/key; chmod 700 private
printf '#!/bin/sh\n' > tool; chmod 755 tool; ln -s kept link; ln -s /nowhere dangling; ln tool hard
echo odd > "$(printf 'a\nb \377')"; perl -e 'open F, ">sparse"; seek F, 4e6, 0; print F "end"'
`

// describeFiles prints all that there is to know about the workspace.
const describeFiles = `git status --porcelain --ignored; git log --format=%H; git symbolic-ref HEAD; git diff --cached; git fsck --no-dangling 2>/dev/null
perl -MFile::Find -MDigest::MD5 -e 'find({no_chdir => 1, preprocess => sub { sort grep { $_ ne ".git" } @_ }, wanted => sub {
	return if $_ eq "."; my @s = lstat; printf "%s %o %s\n", $_, $s[2], -l _ ? readlink : -f _ ? do { open my $f, "<", $_; Digest::MD5->new->addfile($f)->hexdigest . " $s[9]" } : "" }}, ".")'`

func (t *T) oddSandbox() (id string, source *gittest.Repo) {
	t.Helper()
	t.SkipUnless(t.Node.Capabilities.Snapshots, "snapshots")
	source = gittest.New(t)
	source.Commit("kept", "kept\n", "gone", "gone\n", "lib/deep/a", "a\n", ".gitignore", "*.log\n")
	id = t.Spawn(api.Spawn{Repo: source.Dir, Env: map[string]string{"INHERITED": "yes"}})
	t.Sh(id, oddWork)
	return id, source
}

func (t *T) snapshot(id string) api.Snapshot {
	t.Helper()
	snapshot, err := t.Client.CreateSnapshotAs(t.ctx, id, api.NewSnapshot{FilesOnly: true})
	require.NoError(t, err)
	return snapshot
}

func (t *T) fork(id string, request api.Fork) []api.Sandbox {
	t.Helper()
	children, err := t.Client.Fork(t.ctx, id, request, client.ForkOptions{})
	require.NoError(t, err)
	return children
}

func (t *T) isConfined() bool { return t.options.Isolation != api.IsolationNone }

func snapshotOutlivesItsSource(t *T) {
	id, source := t.oddSandbox()
	if t.isConfined() {
		t.Sh(id, "echo home > ~/note; echo temporary > /tmp/note")
	}
	files, snapshot := t.Sh(id, describeFiles), t.snapshot(id)
	assert.Equal(t, []string{"files"}, snapshot.Holds)
	assert.Less(t, snapshot.AddedBytes, int64(api.MiB), "holes take no room")
	assert.Less(t, t.snapshot(id).AddedBytes, int64(16*api.KiB), "what has not changed is not stored again")
	t.Stop(id)
	clone := source.Clone()
	require.NoError(t, os.RemoveAll(source.Dir))

	copied := t.Spawn(api.Spawn{From: snapshot.ID})
	assert.Equal(t, files, t.Sh(copied, describeFiles))
	assert.Equal(t, "yes 2", t.Sh(copied, `echo "$INHERITED" $(perl -e 'print((stat "hard")[3])')`))
	// A VM's shared disk keeps the holes, but its kernel counts their blocks.
	if t.Node.Capabilities.Monitor == "" {
		assert.Equal(t, "sparse", t.Sh(copied, `perl -e 'print((stat "sparse")[12] < 1000 ? "sparse" : "full")'`))
	}
	if t.isConfined() {
		assert.Equal(t, "home\ntemporary", t.Sh(copied, "cat ~/note /tmp/note"))
	}
	t.Stop(copied)
	assert.Equal(t, "a", clone.Git("show", t.pull(copied, clone)+":moved/deep/a"))
}

func snapshotMovesBetweenLevels(t *T) {
	_, offered := t.Node.Capabilities.Isolations[api.IsolationNone]
	t.SkipUnless(offered && t.isConfined(), "a second level")
	id, _ := t.oddSandbox()
	for _, level := range []api.Isolation{api.IsolationNone, t.options.Isolation} {
		t.Sh(id, `git commit -qm "before $1"; echo "$1" >> kept; git add kept`, string(level))
		files := t.Sh(id, describeFiles)
		id = t.Spawn(api.Spawn{From: t.snapshot(id).ID, Isolation: level})
		assert.Equal(t, files, t.Sh(id, describeFiles), level)
	}
}

func snapshotIsOfOneMoment(t *T) {
	t.SkipUnless(t.Node.Capabilities.Snapshots && t.Node.Capabilities.Pause, "snapshots of running commands")
	id := t.Spawn(api.Spawn{})
	// Each round gives every file its number, in the opposite of the order in which they are read.
	t.Sh(id, `perl -e 'for ($n = 1; ; $n++) { for (reverse 100..299) { open F, ">>$_"; print F "x"; close F } select undef, undef, undef, 0.001 }' >/dev/null 2>&1 &`)
	t.await(id, "test -s 100")
	for range t.scaled(3) {
		copied := t.fork(id, api.Fork{FilesOnly: true})[0].ID
		sizes := t.Sh(copied, `perl -e '@s = map -s, 100..299; print $s[199] - $s[0], " ", "@s" eq "@{[sort { $a <=> $b } @s]}"'`)
		assert.Contains(t, []string{"0 1", "1 1"}, sizes)
	}
	before := t.read(id, "100")
	t.Until("the writer goes on", func() bool { return t.read(id, "100") != before })
}

func restoreRewinds(t *T) {
	id, source := t.oddSandbox()
	then, snapshot := t.Sh(id, describeFiles), t.snapshot(id)
	t.Sh(id, "git add -A . ':!sparse'; git commit -qm later; rm -r moved private; echo later > later; sleep 900 >/dev/null 2>&1 &")
	later := t.Sh(id, describeFiles)

	restored, err := t.Client.Restore(t.ctx, id, snapshot.ID)
	require.NoError(t, err)
	assert.Equal(t, []any{id, 2, api.Running, snapshot.ID}, []any{restored.ID, restored.Generation, restored.State, restored.From})
	assert.Equal(t, then, t.Sh(id, describeFiles))

	_, err = t.Client.Restore(t.ctx, id, "no-such-snapshot")
	t.Refused(err, api.CodeNotFound, "snapshot")
	_, err = t.Client.Restore(t.ctx, id, restored.Snapshot)
	require.NoError(t, err)
	assert.Equal(t, later, t.Sh(id, describeFiles))
	t.Stop(id)
	assert.Equal(t, "later", source.Git("show", t.pull(id, source)+":later"))
}

func forksAreApart(t *T) {
	parent, source := t.oddSandbox()
	files, children := t.Sh(parent, describeFiles), t.fork(parent, api.Fork{Count: 3})
	t.Sh(parent, "rm -r moved kept")
	t.Stop(parent)
	require.NoError(t, t.Client.RemoveSnapshot(t.ctx, "", children[0].From))
	for _, child := range children {
		assert.Equal(t, parent, child.Parent)
		assert.Equal(t, files, t.Sh(child.ID, describeFiles))
		t.Sh(child.ID, `echo "try $GODEL_FORK_INDEX" > result`)
	}
	var patch bytes.Buffer
	require.NoError(t, t.Client.Compare(t.ctx, "", children[0].ID, children[2].ID, &patch))
	assert.Equal(t, 1, strings.Count(patch.String(), "diff --git"), patch.String())
	assert.Contains(t, patch.String(), "-try 0\n+try 2\n")

	// A fork's job leaves a snapshot, from which the best one goes on.
	job := t.wait(t.fork(children[1].ID, api.Fork{Command: Script("echo further >> result")})[0].ID)
	best := t.Spawn(api.Spawn{From: job.Snapshot})
	assert.Equal(t, "try 1\nfurther", source.Git("show", t.pull(best, source)+":result"))
}

func manyRoundsLoseNothing(t *T) {
	id, _ := t.oddSandbox()
	t.Sh(id, "rm sparse; echo 0 > file-0")
	for round := 1; round <= max(t.scaled(9), 6); round++ {
		t.Sh(id, `mv "file-$(($1 - 1))" "file-$1"; echo "$1" >> "file-$1"; mv moved* "moved-$1"; git commit -q --allow-empty -m "$1"`, fmt.Sprint(round))
		files := t.Sh(id, describeFiles)
		stopped, err := t.Client.Stop(t.ctx, id, client.StopOptions{})
		require.NoError(t, err)
		id = t.Spawn(api.Spawn{From: stopped.Snapshot})
		require.NoError(t, t.Client.RemoveSnapshot(t.ctx, "", stopped.Snapshot))
		require.Equal(t, files, t.Sh(id, describeFiles), "round %d", round)
	}
}

func idleSandboxPauses(t *T) {
	t.SkipUnless(t.Node.Capabilities.Pause, "pausing")
	id := t.Spawn(api.Spawn{IdleTimeout: api.Duration(200 * time.Millisecond)})
	background := t.Sh(id, "sleep 900 >/dev/null 2>&1 & echo $!")
	for round := range 3 {
		t.Until("it is idle", func() bool { return t.Get(id).State == api.Paused })
		assert.Equal(t, api.ReasonIdle, t.Get(id).Reason)
		// A command that outlasts the timeout is not paused, or it would never end.
		assert.Equal(t, fmt.Sprint(round+1), t.Sh(id, `kill -0 "$1"; sleep 0.5; echo >> rounds; echo $(wc -l < rounds)`, background))
	}
}

func pausedSandboxOutlivesItsGuest(t *T) {
	id, _ := t.oddSandbox()
	files := t.Sh(id, describeFiles)
	t.pause(id)
	t.Until("its snapshot is stored", func() bool { return t.Get(id).Snapshot != "" })
	// A guest that sleeps has to be woken to be killed, and a transfer keeps it so.
	upload, hold := io.Pipe()
	go func() { _ = t.Client.WriteFile(t.ctx, id, "/dev/null", 0, upload) }()
	_, _ = hold.Write([]byte("x"))
	t.read(id, "kept")
	t.options.KillGuest(t, id)
	_ = hold.Close()
	t.Until("it is paused anew", func() bool {
		sandbox := t.Get(id)
		return sandbox.Generation == 2 && sandbox.State == api.Paused
	})
	_, err := t.Client.Resume(t.ctx, id)
	require.NoError(t, err)
	assert.Equal(t, files, t.Sh(id, describeFiles))
}

func forksAreAdopted(t *T) {
	parent, source := t.oddSandbox()
	child := t.fork(parent, api.Fork{})[0].ID
	t.Sh(child, "echo child > result")
	files := t.Sh(child, describeFiles)
	t.Restart(syscall.SIGKILL)
	assert.Equal(t, files, t.Sh(t.fork(child, api.Fork{})[0].ID, describeFiles))
	t.options.KillGuest(t, child)
	assert.Equal(t, t.options.KillReason, t.wait(child).Reason)
	assert.Equal(t, "child", source.Git("show", t.pull(child, source)+":result"))
}

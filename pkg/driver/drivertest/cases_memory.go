package drivertest

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var memoryCases = []Case{
	{Name: "ForksCountOnFromTheSameNumber", Short: true, Run: forksCountOn},
	{Name: "ClonesHaveTheirOwnTimeRandomnessAndIdentity", Run: clonesDiffer},
	{Name: "RestoreBringsBackProcesses", Run: restoreBringsBackProcesses},
	{Name: "ForkOfAJobRunsItsOwn", Run: forkOfAJobRunsItsOwn},
	{Name: "MemoryThatCannotRunOffersItsFiles", Run: memoryOffersItsFiles},
	{Name: "SavedMemoryIsEncryptedAndOutlivesARestart", Alone: true, Run: savedMemoryIsEncrypted},
}

// memoryCounter keeps a number only in its memory, and a word only in a file that it has open and has
// deleted. It answers each line on a FIFO with both, and counts.
const memoryCounter = `mkfifo /tmp/ask /tmp/answer; echo open > /tmp/deleted
setsid perl -e 'open D, "/tmp/deleted"; unlink "/tmp/deleted";
	while (open A, "/tmp/ask") { <A>; close A; seek D, 0, 0; open R, ">/tmp/answer"; print R ++$count, " ", scalar <D>; close R }' >/dev/null 2>&1 &`

func (t *T) countingSandbox(request api.Spawn) string {
	t.Helper()
	t.SkipUnless(t.Node.Capabilities.Memory, "memory snapshots")
	id := t.Spawn(request)
	t.Sh(id, memoryCounter)
	t.counts(id, 1)
	return id
}

func (t *T) counts(id string, next int) {
	t.Helper()
	assert.Equal(t, strconv.Itoa(next)+" open", t.Sh(id, "echo > /tmp/ask; cat /tmp/answer"))
}

func (t *T) memorySnapshot(id string) api.Snapshot {
	t.Helper()
	snapshot, err := t.Client.CreateSnapshot(t.ctx, id, "")
	require.NoError(t, err)
	require.Equal(t, []string{"files", "memory"}, snapshot.Holds)
	return snapshot
}

func forksCountOn(t *T) {
	source := gittest.New(t)
	parent := t.countingSandbox(api.Spawn{Repo: source.Dir})
	t.Sh(parent, "echo parent > result")
	children := t.fork(parent, api.Fork{Count: 3})
	for _, child := range children {
		t.counts(child.ID, 2)
	}
	t.counts(parent, 2)
	t.Stop(parent)

	t.Sh(children[0].ID, "echo child >> result")
	grandchild := t.fork(children[0].ID, api.Fork{})[0].ID
	t.counts(grandchild, 3)
	t.counts(children[1].ID, 3)
	filesOnly := t.fork(grandchild, api.Fork{FilesOnly: true})[0].ID
	assert.NotZero(t, t.Try(filesOnly, "grep -l ask /proc/[0-9]*/cmdline | grep -v /$$/ | xargs grep -ls ^perl").Code)
	for _, id := range []string{grandchild, filesOnly} {
		t.Stop(id)
		assert.Equal(t, "parent\nchild", source.Git("show", t.pull(id, source)+":result"))
	}
}

func clonesDiffer(t *T) {
	snapshot := t.memorySnapshot(t.countingSandbox(api.Spawn{}))
	seen := map[string]bool{}
	for _, request := range []api.Spawn{{}, {}, {From: snapshot.ID}, {From: snapshot.ID}} {
		before, id := time.Now(), t.Spawn(request)
		words := strings.Fields(t.Sh(id, `echo "$GODEL_SANDBOX_ID" $(date +%s%N) $(head -c 16 /dev/urandom | od -An -tx1 | tr -d ' ')`))
		nanoseconds, _ := strconv.ParseInt(words[1], 10, 64)
		assert.Equal(t, id, words[0])
		assert.WithinRange(t, time.Unix(0, nanoseconds), before, time.Now().Add(100*time.Millisecond))
		assert.NotContains(t, seen, words[2])
		seen[words[2]] = true
	}
}

func restoreBringsBackProcesses(t *T) {
	id := t.countingSandbox(api.Spawn{})
	snapshot := t.memorySnapshot(id)
	t.counts(id, 2)
	t.counts(id, 3)
	restored, err := t.Client.Restore(t.ctx, id, snapshot.ID)
	require.NoError(t, err)
	t.counts(id, 2)
	_, err = t.Client.Restore(t.ctx, id, restored.Snapshot)
	require.NoError(t, err)
	t.counts(id, 4)
}

func forkOfAJobRunsItsOwn(t *T) {
	t.SkipUnless(t.Node.Capabilities.Memory, "memory snapshots")
	// More output than a guest keeps, which nobody reads in the child.
	parent := t.Spawn(api.Spawn{Command: Script("echo ready; " + untilGo + "; head -c 6000000 /dev/zero; touch done")})
	t.awaitLogs(parent, "ready\n")
	child := t.wait(t.fork(parent, api.Fork{Command: Script("touch go; until test -e done; do sleep 0.1; done; echo own")})[0].ID)
	assert.Equal(t, "own\n", child.Stdout)
	assert.Equal(t, api.Running, t.Get(parent).State)
}

func memoryOffersItsFiles(t *T) {
	id := t.countingSandbox(api.Spawn{})
	t.Sh(id, "echo kept > file")
	request := api.Spawn{From: t.memorySnapshot(id).ID, Resources: api.Resources{Memory: api.GiB}}
	_, err := t.TrySpawn(request, client.SpawnOptions{})
	assert.Contains(t, t.Refused(err, api.CodeUnsupported, "files_only"), "--files-only")
	request.FilesOnly = true
	larger := t.Spawn(request)
	assert.Equal(t, "kept", t.Sh(larger, "cat file; echo later > file"))

	_, err = t.Client.Restore(t.ctx, larger, request.From)
	t.Refused(err, api.CodeUnsupported, "files_only")
	assert.Equal(t, "later", t.Sh(larger, "cat file"), "a restore that is refused changes nothing")
	_, err = t.Client.RestoreAs(t.ctx, larger, api.Restore{Snapshot: request.From, FilesOnly: true})
	require.NoError(t, err)
	assert.Equal(t, "kept", t.Sh(larger, "cat file"))
}

// placesOf lists the files in a folder that have a text, as they are or unpacked.
func placesOf(t *T, dir, text string) (places []string) {
	unpacker, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer unpacker.Close()
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			unpacked, _ := unpacker.DecodeAll(content, nil)
			if bytes.Contains(content, []byte(text)) || bytes.Contains(unpacked, []byte(text)) {
				places = append(places, path)
			}
		}
		return nil
	}))
	return places
}

func savedMemoryIsEncrypted(t *T) {
	t.SkipUnless(t.Node.Capabilities.Memory, "memory snapshots")
	const value = "only-ever-in-memory-5c1e77"
	name, source := strings.ToUpper(uniqueName()), gittest.New(t)
	_, err := t.Client.SetSecret(t.ctx, "", "S"+name, []byte(value), nil)
	require.NoError(t, err)
	id := t.countingSandbox(api.Spawn{Repo: source.Dir, Secret: []string{"S" + name}})
	file := t.Sh(id, `yes "on the $((1+1))nd disk" | head -c 4000 > control; echo "$S`+name+`_FILE"`)
	snapshot := t.memorySnapshot(id)
	t.pause(id)
	asleep := filepath.Join(t.home().NodeDir(nodeName), "asleep")
	t.Until("it sleeps", func() bool { _, err := os.Stat(filepath.Join(asleep, id+"-1")); return err == nil })
	assert.NotEmpty(t, placesOf(t, t.home().Path("blobs"), "on the 2nd disk"), "the search reads snapshots")
	assert.Empty(t, append(placesOf(t, t.home().Path("blobs"), value), placesOf(t, asleep, value)...))

	_, err = t.Client.RotateKey(t.ctx, false)
	require.NoError(t, err)
	t.Restart(syscall.SIGKILL)
	_, err = t.Client.Resume(t.ctx, id)
	require.NoError(t, err)
	t.counts(id, 2)
	t.Stop(id)
	t.counts(t.Spawn(api.Spawn{From: snapshot.ID}), 2)
	job := t.Job(api.Spawn{From: snapshot.ID, Allow: []string{"npm"}, Command: []string{"cat", file}})
	assert.Equal(t, strings.Repeat("*", len(value)), job.Stdout, "a secret in the memory stays masked")
}

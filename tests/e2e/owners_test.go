package e2e

import (
	"crypto/sha256"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// contents has a digest of each file below a folder.
func contents(t *testing.T, dir string) map[string][32]byte {
	t.Helper()
	found := map[string][32]byte{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		found[path] = sha256.Sum256(content)
		return err
	}))
	return found
}

// sibling is a home with copies of some of this one's files.
func (s *stack) sibling(names ...string) *stack {
	other := newStack(s.t)
	require.NoError(s.t, os.MkdirAll(string(other.home), 0o700))
	for _, name := range names {
		start(s.t, exec.Command("cp", "-a", s.home.Path(name), string(other.home))).succeed()
	}
	return other
}

func (s *stack) keep(name string) {
	s.t.Helper()
	id := s.spawn()
	s.sh(id, "echo "+name+" > notes")
	s.godel("snapshot", "create", id, "--name", name)
	s.godel("rm", "--grace", "0", id)
}

func TestAStoreHasOneOwner(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	for _, flag := range []string{"--snapshot-store", "--blob-dir"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			store := filepath.Join(t.TempDir(), "store")
			production := upStack(t, flag, store)
			production.keep("before")
			backup := start(t, production.godeld("log-backup")).succeed()
			production.keep("after")
			production.godel("down")
			untouched := contents(t, store)

			newStack(t).fails(1, "belongs to another installation", "up", "--", flag, store)
			copied := newStack(t)
			start(t, exec.Command("cp", "-a", string(production.home), string(copied.home))).succeed()
			copied.fails(1, "was restored or copied", "up")
			drill := production.sibling("secret", "audit.keys")
			restore := drill.godeld("log-restore")
			restore.Stdin = strings.NewReader(backup)
			start(t, restore).succeed()
			drill.fails(1, "godeld take-over", "up", "--", flag, store)
			assert.Equal(t, untouched, contents(t, store))
			assert.Equal(t, "after\n", production.godel("run", "--from", "after", "--", "cat", "notes"))
			production.godel("down")

			start(t, drill.godeld("take-over", flag, store)).succeed()
			drill.godel("up", "--", flag, store)
			assert.Equal(t, "before\n", drill.godel("run", "--from", "before", "--", "cat", "notes"))
			production.fails(1, "belongs to another installation", "up")
		})
	}
}

func TestAHomeDoesNotTakeBackAStoreThatWasTakenFromIt(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	s.keep("moment")
	s.godel("down")
	// A copy has its own stores, and needs no word to use them.
	copied := newStack(t)
	start(t, exec.Command("cp", "-a", string(s.home), string(copied.home))).succeed()
	assert.Equal(t, "moment\n", copied.godel("run", "--from", "moment", "--", "cat", "notes"))

	daemon, _ := copied.home.Stack()
	start(t, s.godeld("take-over", "--snapshot-store", copied.home.Path("blobs", "snapshots"))).succeed()
	await(t, "the former owner to stop", func() bool { return !daemon.Process.Alive() })
	copied.fails(1, "belongs to another installation", "up")
}

func TestWhatARestoredLogCannotKnowOfIsNotCollected(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	s.keep("before")
	backup := start(t, s.godeld("log-backup")).succeed()
	s.keep("after")
	last := parse[api.Seal](t, s.godel("audit", "head"))
	s.godel("down")

	require.NoError(t, os.RemoveAll(s.home.Path("nats")))
	restore := s.godeld("log-restore")
	restore.Stdin = strings.NewReader(backup)
	start(t, restore).succeed()
	s.godel("up")
	s.keep("brief")
	manifest := s.home.Path("blobs", "snapshots", "teams", "default", "snapshots", parse[api.Snapshot](t, s.godel("snapshot", "get", "brief", "--json")).ID)
	require.FileExists(t, manifest)
	s.godel("snapshot", "rm", "brief")
	await(t, "a collection", func() bool {
		_, err := os.Stat(manifest)
		return err != nil
	})
	assert.Len(t, s.branches(), 1)
	s.godel("down")

	require.NoError(t, os.RemoveAll(s.home.Path("nats")))
	start(t, s.godeld("log-rebuild", "--segment", strconv.FormatUint(last.Segment, 10))).succeed()
	assert.Equal(t, "after\n", s.godel("run", "--from", "after", "--", "cat", "notes"))
}

func TestAStoreWithoutAnOwnerGoesToTheInstallationThatUsedIt(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	store := filepath.Join(t.TempDir(), "store")
	s := upStack(t, "--snapshot-store", store)
	s.keep("old")
	s.godel("down")
	for _, path := range []string{filepath.Join(store, "owner"), s.home.Path("blobs", "owner"), s.home.Path("id"), s.home.Path("nats/jetstream/GODEL/streams/GODEL_OWNERS")} {
		_, err := os.Stat(path)
		require.NoError(t, err)
		require.NoError(t, os.RemoveAll(path))
	}
	newStack(t).fails(1, "holds data that this installation's log does not know of", "up", "--", "--snapshot-store", store)
	assert.Equal(t, "old\n", s.godel("run", "--from", "old", "--", "cat", "notes"))
	s.godel("down")

	// A folder that is not mounted is empty.
	require.NoError(t, os.Rename(store, store+"-unmounted"))
	s.fails(1, "check that it is mounted", "up")
}

func TestAStrayServiceThatIsUpgradedFirstLocksNoneOut(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := newSplit(t, true)
	s.keep("old")
	s.godel("run", "--", "echo", "hello")
	s.stopServices()
	for _, path := range []string{s.home.Path("blobs", "owner"), s.home.Path("blobs", "snapshots", "owner"), filepath.Join(s.dir, "nats/jetstream/GODEL/streams/GODEL_OWNERS")} {
		require.NoError(t, os.Rename(path, filepath.Join(t.TempDir(), "gone")))
	}
	external := startUnowned(t, s.natsCommand())
	external.says("serving")
	s.running[natsServer] = external
	stray := func() *process {
		return start(t, s.sibling("secret").godeld("gateway", "--nats-url", s.natsAddress, "--nats-accounts"))
	}

	first := stray()
	first.says("serving")
	first.kill()
	s.startMissing()
	assert.Equal(t, "old\n", s.godel("run", "--from", "old", "--", "cat", "notes"))
	assert.Contains(t, stray().wait().stderr, "is not the store that this installation has used")
}

func TestACopyOfARunningHomeLeavesItsSandboxesAlone(t *testing.T) {
	t.Parallel()
	s := upStack(t, "--warm-pool", "0")
	id := s.spawn()
	copied := s.sibling("secret", "run")
	for _, instance := range s.instances() {
		start(t, exec.Command("sh", "-ec", `mkdir -p "$1"; cp "$0"/instance*.jsonl "$1"`, instance, strings.Replace(instance, string(s.home), string(copied.home), 1))).succeed()
	}
	copied.fails(1, "is a copy of", "up")
	copied.fails(1, "is a copy of", "down")
	require.NoError(t, os.RemoveAll(copied.home.Path("nodes")))
	assert.Equal(t, "alive\n", s.sh(id, "echo alive"))
}

// joining is a driver in another home, which joins this stack.
func (s *stack) joining(other *stack, flags ...string) *process {
	bus, err := url.Parse(s.access()["NATS_URL"])
	require.NoError(s.t, err)
	return start(s.t, other.godeld(append([]string{"worktree-driver", "--nats-url", bus.Host, "--nats-accounts", "--warm-pool", "0"}, flags...)...))
}

func TestANodesNameHasOneDriver(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t, "--max-sandboxes", "1")
	own, blobs := s.spawn(), "--blob-dir="+s.home.Path("blobs")
	first, second := s.sibling("secret"), s.sibling("secret")
	assert.Contains(t, s.joining(second, blobs).wait().stderr, `already runs as the node "local"`)
	assert.Equal(t, "alive\n", s.sh(own, "echo alive"))

	worker := s.joining(first, blobs, "--node", "worker")
	worker.says("serving")
	id := s.spawn()
	worker.kill()
	assert.Contains(t, s.joining(second, blobs, "--node", "worker").wait().stderr, "is down but still has 1 sandboxes")
	worker = s.joining(first, blobs, "--node", "worker")
	worker.says("serving")
	assert.Equal(t, "alive\n", s.sh(id, "echo alive"))

	worker.kill()
	records := filepath.Join(second.home.NodeDir("worker"), "sandboxes")
	start(t, exec.Command("sh", "-ec", `mkdir -p "$1"; cp -R "$0"/. "$1"`, filepath.Join(first.home.NodeDir("worker"), "sandboxes"), records)).succeed()
	assert.Contains(t, s.joining(second, blobs, "--node", "worker").wait().stderr, "is down but still has 1 sandboxes")
	require.NoError(t, os.RemoveAll(records))

	// On another disk its files have other inodes.
	start(t, exec.Command("sh", "-ec", `cp "$0" "$0.moved"; mv "$0.moved" "$0"`, first.home.Path("id"))).succeed()
	worker = s.joining(first, blobs, "--node", "worker")
	worker.says("serving")
	assert.Equal(t, "alive\n", s.sh(id, "echo alive"))

	// A name that holds nothing is free.
	s.godel("rm", "--grace", "0", id)
	s.try("wait", id)
	worker.signal(syscall.SIGTERM)
	worker.wait()
	s.joining(second, blobs, "--node", "worker").says("serving")
}

func TestADriverThatDoesNotFitTheInstallationIsRefused(t *testing.T) {
	t.Parallel()
	s, bare := upStack(t), newStack(t)
	assert.Contains(t, s.joining(bare, "--node", "worker").wait().stderr, "secret is missing")
	assert.NoFileExists(t, bare.home.Path("secret"))
	assert.Regexp(t, "--blob-dir: .* is not the store that this installation has used", s.joining(s.sibling("secret"), "--node", "worker").wait().stderr)
	bus, err := url.Parse(s.access()["NATS_URL"])
	require.NoError(t, err)
	collector := s.sibling("secret").godeld("snapshot", "--nats-url", bus.Host, "--nats-accounts", "--snapshot-store", s.home.Path("blobs", "snapshots"))
	assert.Contains(t, start(t, collector).wait().stderr, "--blob-dir: ", "it could not compare the log with the archive")
}

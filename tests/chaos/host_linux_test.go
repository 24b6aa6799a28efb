package chaos

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	worktree "godel.dev/godel/services/worktree-driver"
)

const quietTeam, hostileTeam = "quiet", "hostile"

// host is one godeld, as `godel up` starts it, on a small disk. Its teams have no caps.
type host struct {
	*load
	daemon *process
	// mount is an ext4 file system of its own, with the daemon's home.
	mount, repo string
	// life is held to end the daemon or to start it.
	life sync.Mutex
	// peak is the most that the daemon has had of anonymous memory, in MiB.
	peak atomic.Int64
}

func startHost(t *testing.T) *host {
	hosttest.Require(t, unconfined == nil, "namespaces and mounts of its own", "run as root")
	hosttest.RequireProgram(t, "mkfs.ext4", "e2fsprogs")
	c := &cluster{t: t, dir: newDisk(t, t.TempDir()).dir, servers: []string{newAddress()}}
	c.logs = filepath.Join(cmp.Or(*logDir, c.dir), t.Name())
	require.NoError(t, os.MkdirAll(c.logs, 0o755))
	h := &host{mount: filepath.Join(c.dir, "host"), repo: gittest.New(t).Dir}
	mountExt4(t, h.mount)
	listen := newAddress()
	h.daemon = &process{name: "godeld", service: driverService, home: h.mount, command: func() *exec.Cmd {
		return c.godeld(h.mount, "--listen", listen, "--nats-listen", c.servers[0], "--warm-pool", fmt.Sprint(warmPool))
	}}
	c.add(h.daemon)
	t.Cleanup(c.close)
	c.serve(h.daemon)

	announced, _ := home.Home(h.mount).Stack()
	c.admin = client.New(announced.URL, announced.Token)
	accounts, err := c.godeld(h.mount, "nats-config").Output()
	require.NoError(t, err)
	c.bus = c.connect(servicesLogin(accounts), c.servers)
	_, err = c.admin.Apply(t.Context(), api.Config{
		Organisations: []api.Organisation{{Name: api.DefaultOrganisation, Caps: api.Caps{Budget: 10_000 * api.Dollar}}},
		Prices:        []api.Price{{Backend: worktree.Backend, CPUHour: api.Dollar / 25}},
		Teams:         []api.Team{{Name: quietTeam, RepoRoots: []string{h.repo}}, {Name: hostileTeam, RepoRoots: []string{h.repo}}},
	})
	require.NoError(t, err)
	h.load = &load{cluster: c, teams: map[string]*team{}, watch: startWatch(c), acknowledged: map[request]bool{}}
	for _, name := range []string{quietTeam, hostileTeam} {
		h.teams[name] = h.join(name, c.servers)
	}
	t.Cleanup(h.workers.Wait)
	return h
}

func servicesLogin(accounts []byte) *url.Userinfo {
	return url.UserPassword("godel", string(regexp.MustCompile(`user: "godel", password: "(\w+)"`).FindSubmatch(accounts)[1]))
}

// mountExt4 makes a disk that a sandbox fills in a second or two, with bytes or with files.
func mountExt4(t *testing.T, dir string) {
	require.NoError(t, os.Mkdir(dir, 0o700))
	for _, command := range [][]string{{"mkfs.ext4", "-q", "-m0", "-N", "80000", dir + ".img", "1400M"}, {"mount", "-o", "loop", dir + ".img", dir}} {
		output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
}

var anonymous = regexp.MustCompile(`RssAnon:\s+(\d+)`)

func (h *host) noteMemory() {
	h.life.Lock()
	defer h.life.Unlock()
	status, _ := os.ReadFile(fmt.Sprint("/proc/", h.daemon.running.Pid, "/status"))
	if found := anonymous.FindSubmatch(status); found != nil {
		kib, _ := strconv.ParseInt(string(found[1]), 10, 64)
		h.peak.Store(max(h.peak.Load(), kib>>10))
	}
}

// An act is one fault on the host. It returns once that is undone, with an error if Godel let it do what it must not.
type act func(h *host, ctx context.Context, random *rand.Rand) error

// slips are what happens to a host, or what its operator does to it.
var slips = map[string]act{
	"godeld killed":         func(h *host, _ context.Context, _ *rand.Rand) error { return h.restart(syscall.SIGKILL, nil) },
	"log damaged":           (*host).damageLog,
	"node doubled":          (*host).doubleNode,
	"disk filled by others": (*host).fillDisk,
}

// restart does something while the daemon is down.
func (h *host) restart(signal syscall.Signal, meanwhile func() error) error {
	h.life.Lock()
	defer h.life.Unlock()
	if h.daemon.hasExited() {
		return errors.New("godeld had exited by itself")
	}
	err := h.daemon.end(signal)
	if err == nil && meanwhile != nil {
		err = meanwhile()
	}
	return errors.Join(err, h.daemon.serve())
}

// damageLog waits for a shutdown that had room to seal the log. Damage to the only copy of an entry must lose it.
func (h *host) damageLog(_ context.Context, random *rand.Rand) (err error) {
	for damaged := false; !damaged && err == nil; {
		err = h.restart(syscall.SIGTERM, func() error {
			if bytes.Contains(h.daemon.log(h.daemon.logged), []byte("will be sealed at the next start")) {
				return nil
			}
			damaged = true
			return h.overwriteLog(random)
		})
	}
	return err
}

// overwriteLog spoils eight bytes somewhere in the log's files.
func (h *host) overwriteLog(random *rand.Rand) error {
	// As Godel's message says, the operator may remove what an earlier rebuild has set aside.
	earlier, _ := filepath.Glob(filepath.Join(h.mount, "nats-damaged-*"))
	for _, dir := range earlier {
		_ = os.RemoveAll(dir)
	}
	blocks, _ := filepath.Glob(filepath.Join(h.mount, "nats/jetstream/GODEL/streams/GODEL_LOG/msgs/*.blk"))
	block, err := os.OpenFile(blocks[random.IntN(len(blocks))], os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer block.Close()
	info, err := block.Stat()
	if err == nil {
		_, err = block.WriteAt([]byte("XXXXXXXX"), random.Int64N(max(info.Size()-8, 1)))
	}
	return err
}

func (h *host) doubleNode(ctx context.Context, _ *rand.Rand) error {
	return h.double(ctx, h.mount, "--nats-accounts", "--nats-url", "nats://"+h.servers[0], "--blob-dir", filepath.Join(h.mount, "blobs"))
}

// double starts a second driver under a node's name, in a new home that has the node's secret. It must be refused.
func (c *cluster) double(ctx context.Context, original string, flags ...string) error {
	second, err := os.MkdirTemp(c.dir, "double-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(second)
	secret, err := os.ReadFile(filepath.Join(original, "secret"))
	if err := errors.Join(err, os.WriteFile(filepath.Join(second, "secret"), secret, 0o600)); err != nil {
		return err
	}
	var said bytes.Buffer
	driver := c.godeld(second, append([]string{driverService}, flags...)...)
	driver.Stderr = &said
	if err := driver.Start(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = driver.Process.Kill() })()
	if err := driver.Wait(); err == nil || !bytes.Contains(said.Bytes(), []byte("--node")) || bytes.Contains(said.Bytes(), []byte("INFO serving")) {
		return fmt.Errorf("a second driver of the same name was not refused: %.1000s", &said)
	}
	return nil
}

// fillDisk is another program that takes every block for a while, those that are freed meanwhile too.
func (h *host) fillDisk(ctx context.Context, random *rand.Rand) error {
	filler, err := os.Create(filepath.Join(h.mount, "filler"))
	if errors.Is(err, syscall.ENOSPC) {
		return nil
	} else if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(300+random.IntN(2700))*time.Millisecond)
	defer cancel()
	for size := int64(0); ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		for step := int64(1 << 30); step >= 4096; {
			if unix.Fallocate(int(filler.Fd()), 0, size, step) == nil {
				size += step
			} else {
				step /= 4
			}
		}
	}
	return errors.Join(filler.Close(), os.Remove(filler.Name()))
}

package e2b

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/rand"
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/e2b-driver/internal/cloud"
)

type e2b struct {
	Config
	dir   string
	cloud *cloud.Client
	// id tells this node's sandboxes and templates from all others in the account.
	id string
	// packedGuest is the program in gzip.
	packedGuest func() ([]byte, error)
	breaches    chan driver.Breach
	building    singleflight.Group
	// sweepNow asks for a sweep before its time.
	sweepNow chan struct{}
	// life ends with Close, which waits for the workers.
	life    context.Context
	end     func()
	workers sync.WaitGroup

	mutex     sync.Mutex
	instances map[string]*instance
}

var (
	_ driver.Driver       = (*e2b)(nil)
	_ driver.Snapshotter  = (*e2b)(nil)
	_ driver.MemoryKeeper = (*e2b)(nil)
	_ driver.MemoryHolder = (*e2b)(nil)
)

// agentID is that of E2B's own user.
const agentID = 1000

// Open makes no call, so that an outage of E2B keeps no other service from starting.
func (c Config) Open(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
	if err := c.complete(); err != nil {
		return nil, err
	}
	program, err := os.ReadFile(cmp.Or(c.Guest, settings.Guest))
	if err != nil {
		return nil, fmt.Errorf("the guest cannot be read: %w", err)
	}
	if header, err := elf.NewFile(bytes.NewReader(program)); err != nil || (header.Machine != elf.EM_X86_64 && c.APIURL == "") {
		return nil, errors.New("--e2b-guest: E2B runs Linux on amd64; build one with `GOOS=linux GOARCH=amd64 go build ./cmd/godel-guest`")
	}
	d := &e2b{
		Config: c, dir: settings.Dir, cloud: cloud.New(c.account()), packedGuest: sync.OnceValues(func() ([]byte, error) { return pack(program) }),
		breaches: make(chan driver.Breach), sweepNow: make(chan struct{}, 1), instances: map[string]*instance{},
	}
	d.life, d.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := d.loadState(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	d.workers.Go(d.sweepLoop)
	return d, nil
}

func (d *e2b) loadState() error {
	for _, dir := range []string{instancesDir, templatesDir, snapshotsDir} {
		if err := os.MkdirAll(d.path(dir), 0o700); err != nil {
			return err
		}
	}
	if err := d.loadID(); err != nil {
		return err
	}
	return d.adopt()
}

func pack(program []byte) ([]byte, error) {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	if _, err := packer.Write(program); err != nil {
		return nil, err
	}
	err := packer.Close()
	return packed.Bytes(), err
}

// The driver's folders. The version of a format that has no field for it is in its folder's name.
const (
	instancesDir = "instances"
	templatesDir = "templates.v1"
	snapshotsDir = "snapshots.v1"
)

func (d *e2b) path(parts ...string) string {
	return filepath.Join(append([]string{d.dir}, parts...)...)
}

func (d *e2b) loadID() error {
	content, err := os.ReadFile(d.path("id"))
	if d.id = string(content); errors.Is(err, fs.ErrNotExist) {
		d.id = strings.ToLower(rand.Text()[:12])
		return durable.WriteFile(d.path("id"), []byte(d.id))
	}
	return err
}

func (d *e2b) Describe() driver.Description {
	limits := api.Limits{CPU: api.Enforced, Memory: api.Enforced, Disk: api.Monitored, Pids: api.Unenforced}
	// E2B has the room, and says itself which shapes a plan allows.
	most := 64 * d.MaxSandboxes
	return driver.Description{
		Backend: Backend, LayerOwner: -1, UserID: agentID, Fixtures: true, Concurrency: 16, Costly: !d.WarmPool,
		CPU: api.CPU(most) * api.Core, Memory: api.Size(most) * api.GiB,
		Capabilities: api.Capabilities{
			Isolations: map[api.Isolation]api.Limits{api.IsolationVM: limits}, Monitor: "E2B",
			LimitsAdvice: "E2B has no limit on processes", Pause: true, Snapshots: true, Images: true, Memory: d.Memory,
			Nesting: api.NestingAlways,
		},
	}
}

func (d *e2b) all() []*instance {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Collect(maps.Values(d.instances))
}

// running counts what the plan does, to which a paused sandbox is none.
func (d *e2b) running() int {
	return len(slices.DeleteFunc(d.all(), func(in *instance) bool { return in.copyState().Asleep }))
}

func (d *e2b) Pressure() string {
	if d.running() >= d.MaxSandboxes {
		return fmt.Sprintf("E2B's plan runs %d sandboxes at once", d.MaxSandboxes)
	}
	return ""
}

func (d *e2b) Breaches() <-chan driver.Breach { return d.breaches }

// List leaves out the sandboxes of which the driver has no folder, since sweep removes those.
func (d *e2b) List(context.Context) (names []string, err error) {
	for _, in := range d.all() {
		names = append(names, in.name)
	}
	return names, nil
}

func (d *e2b) Close() error {
	d.end()
	for _, in := range d.all() {
		in.guest.Close()
	}
	d.workers.Wait()
	d.cloud.Close()
	return nil
}

package node

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// fakeDriver keeps its instances in memory. Only their files are real, for snapshots to read.
type fakeDriver struct {
	dir         string
	description driver.Description

	mutex     sync.Mutex
	instances map[string]*fakeGuest
	// calls are the methods that change an instance, in the order in which they were called.
	calls  []string
	faults map[string]func(context.Context) error
}

var (
	_ driver.Driver       = (*fakeDriver)(nil)
	_ driver.Snapshotter  = (*fakeDriver)(nil)
	_ driver.MemoryKeeper = (*fakeDriver)(nil)
)

const fakeMemory = "the processes' memory"

var errInjected = errors.New("an injected fault")

func newFakeDriver(dir string) *fakeDriver {
	return &fakeDriver{
		dir: dir, instances: map[string]*fakeGuest{}, faults: map[string]func(context.Context) error{},
		description: driver.Description{Backend: "fake", LayerOwner: -1, Concurrency: 4, Capabilities: api.Capabilities{
			Isolations: map[api.Isolation]api.Limits{api.IsolationProcess: {}}, Pause: true, Snapshots: true,
		}},
	}
}

// intercept runs before each call of a method, which fails if it does. With nil the method works again.
func (d *fakeDriver) intercept(method string, fault func(context.Context) error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.faults[method] = fault
}

func failAlways(context.Context) error { return errInjected }

func failTimes(times int) func(context.Context) error {
	return func(context.Context) error {
		if times--; times >= 0 {
			return errInjected
		}
		return nil
	}
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func (d *fakeDriver) called(ctx context.Context, method string) error {
	d.mutex.Lock()
	d.calls = append(d.calls, method)
	fault := d.faults[method]
	d.mutex.Unlock()
	if fault == nil {
		return nil
	}
	return fault(ctx)
}

// takeCalls returns the calls since it was last called.
func (d *fakeDriver) takeCalls() []string {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	calls := d.calls
	d.calls = nil
	return calls
}

func (d *fakeDriver) guest(name string) *fakeGuest {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return d.instances[name]
}

func (d *fakeDriver) names() []string {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Sorted(maps.Keys(d.instances))
}

// change calls edit on an instance, unless the method is to fail.
func (d *fakeDriver) change(ctx context.Context, method, name string, edit func(*fakeGuest)) error {
	if err := d.called(ctx, method); err != nil {
		return err
	}
	if guest := d.guest(name); guest != nil {
		guest.edit(edit)
	}
	return nil
}

func (d *fakeDriver) Describe() driver.Description           { return d.description }
func (d *fakeDriver) Pressure() string                       { return "" }
func (d *fakeDriver) Breaches() <-chan driver.Breach         { return nil }
func (d *fakeDriver) List(context.Context) ([]string, error) { return d.names(), nil }
func (d *fakeDriver) Close() error                           { return nil }

func (d *fakeDriver) Create(ctx context.Context, name string, key []byte, _ driver.Shape) error {
	if err := d.called(ctx, "Create"); err != nil {
		return err
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.instances[name] = newFakeGuest(key)
	return nil
}

func (d *fakeDriver) Bind(ctx context.Context, _ string, _ driver.Workspace) (driver.Binding, error) {
	return driver.Binding{}, d.called(ctx, "Bind")
}

func (d *fakeDriver) Dial(_ context.Context, name string) (net.Conn, error) {
	return d.guest(name).dial()
}

func (d *fakeDriver) Inspect(_ context.Context, name string) (status driver.Status, _ error) {
	guest := d.guest(name)
	if guest == nil {
		return driver.Status{Gone: true}, nil
	}
	guest.edit(func(g *fakeGuest) {
		status = driver.Status{Alive: g.alive, Untouched: g.work == "", Gone: g.gone, Hits: maps.Clone(g.hits), Files: "/fake/" + name}
	})
	return status, nil
}

func (d *fakeDriver) Pause(ctx context.Context, name string, paused bool) error {
	method := map[bool]string{true: "Pause", false: "Resume"}[paused]
	return d.change(ctx, method, name, func(g *fakeGuest) { g.frozen = paused })
}

func (d *fakeDriver) Kill(ctx context.Context, name string) error {
	return d.change(ctx, "Kill", name, (*fakeGuest).die)
}

func (d *fakeDriver) Revive(ctx context.Context, name string, _ []byte) error {
	return d.change(ctx, "Revive", name, func(g *fakeGuest) { g.alive, g.silent, g.processes = true, false, map[string]*fakeProcess{} })
}

func (d *fakeDriver) Destroy(ctx context.Context, name string) error {
	if err := d.change(ctx, "Destroy", name, (*fakeGuest).die); err != nil {
		return err
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	delete(d.instances, name)
	return nil
}

func (d *fakeDriver) Folders(ctx context.Context, name string) ([]driver.Folder, error) {
	if err := d.called(ctx, "Folders"); err != nil {
		return nil, err
	}
	dir := filepath.Join(d.dir, name)
	return []driver.Folder{{Path: api.Workspace, Dir: dir}}, os.MkdirAll(dir, 0o700)
}

func (d *fakeDriver) Sleep(ctx context.Context, name string, keep func(io.WriterTo) error) error {
	if err := d.called(ctx, "Sleep"); err != nil {
		return err
	}
	if err := keep(strings.NewReader(fakeMemory)); err != nil {
		return err
	}
	d.guest(name).edit((*fakeGuest).die)
	return nil
}

func (d *fakeDriver) Wake(ctx context.Context, name string, memory io.Reader, spent func() error) error {
	if err := d.called(ctx, "Wake"); err != nil {
		return err
	}
	if content, err := io.ReadAll(memory); string(content) != fakeMemory {
		return errors.Join(errors.New("that is not the memory that was saved"), err)
	}
	d.guest(name).edit(func(g *fakeGuest) { g.alive = true })
	return spent()
}

func (d *fakeDriver) DescribeMemory(context.Context, string) (driver.MemoryNeeds, error) {
	return driver.MemoryNeeds{}, nil
}

func (d *fakeDriver) SaveMemory(ctx context.Context, _, _ string) (driver.SavedMemory, error) {
	return struct {
		io.WriterTo
		io.Closer
	}{strings.NewReader(fakeMemory), io.NopCloser(nil)}, d.called(ctx, "SaveMemory")
}

func (d *fakeDriver) CheckMemory(string, driver.Shape, driver.Workspace) error { return nil }

func (d *fakeDriver) CreateFromMemory(ctx context.Context, name string, key []byte, _ driver.Shape, _ driver.Workspace, _ driver.Memory) (driver.Binding, error) {
	if err := d.called(ctx, "CreateFromMemory"); err != nil {
		return driver.Binding{}, err
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.instances[name] = newFakeGuest(key)
	d.instances[name].frozen = true
	return driver.Binding{}, nil
}

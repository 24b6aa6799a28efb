package e2b

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"godel.dev/godel/internal/backend/remote"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/e2b-driver/internal/cloud"
)

const stateVersion = 1

// state is what a restarted driver needs of an instance.
type state struct {
	Version int          `json:"version"`
	Key     []byte       `json:"key"`
	Shape   driver.Shape `json:"shape"`
	// Sandbox has no id until E2B has answered.
	Sandbox e2bwire.Sandbox `json:"sandbox"`
	// RunningSince is no later than its last start or resumption.
	RunningSince time.Time      `json:"running_since"`
	Layout       remote.Layout  `json:"layout"`
	Binding      driver.Binding `json:"binding"`
	Bound        bool           `json:"bound,omitempty"`
	// Asleep says that it is to be paused at E2B, and Gone that E2B no longer has it.
	Asleep bool `json:"asleep,omitempty"`
	Gone   bool `json:"gone,omitempty"`
}

// isLost reports whether an earlier run's state could not be read. The sandbox is then out of reach.
func (s state) isLost() bool { return s.Version == 0 }

// instance is one of E2B's sandboxes.
type instance struct {
	name, dir string
	guest     *remote.Guest
	// life ends when the instance is destroyed, or the driver closed.
	life context.Context
	end  func()
	// pauseLock is held to pause or resume it at E2B.
	pauseLock chan struct{}

	mutex sync.Mutex
	state state
}

func (d *e2b) register(name string, stored state) *instance {
	in := &instance{name: name, dir: d.path(instancesDir, name), state: stored, pauseLock: make(chan struct{}, 1)}
	in.life, in.end = context.WithCancel(d.life)
	in.guest = d.guestOf(in, stored.Key)
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.instances[name] = in
	return in
}

// adopt takes up the instances of an earlier run.
func (d *e2b) adopt() error {
	return statefile.Adopt(d.path(instancesDir), stateVersion, func(name string, stored state) {
		in := d.register(name, stored)
		if stored.Sandbox.SandboxID != "" {
			d.workers.Go(func() { d.renewLeaseLoop(in, 0) })
		}
		if stored.Bound {
			d.watchDisk(in)
		}
	})
}

func (d *e2b) find(name string) (*instance, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if in := d.instances[name]; in != nil {
		return in, nil
	}
	return nil, api.Errorf(api.CodeNotFound, "there is no instance %s", name)
}

func (in *instance) copyState() state {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return in.state
}

// store changes the state and its file, which unlike a local sandbox's must outlast a power cut.
func (in *instance) store(change func(*state)) error {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	// Its folder may be on the way out.
	if err := in.life.Err(); err != nil {
		return err
	}
	change(&in.state)
	return statefile.ReplaceSynced(in.dir, in.state)
}

func (d *e2b) guestOf(in *instance, key []byte) *remote.Guest {
	return remote.New(func(ctx context.Context) (net.Conn, error) { return d.dial(ctx, in) }, key)
}

// dial gets through a busy proxy, and resumes a sandbox whose lease has run out.
func (d *e2b) dial(ctx context.Context, in *instance) (net.Conn, error) {
	const attempts = 7
	for made, pause := 1, backoff.New(20*time.Millisecond, time.Second); ; made++ {
		stored := in.copyState()
		if stored.Gone || stored.Asleep || stored.Sandbox.SandboxID == "" {
			return nil, api.Errorf(api.CodeUnavailable, "E2B does not have the sandbox running")
		}
		conn, err := d.cloud.Dial(ctx, stored.Sandbox, guestPort)
		_, final := errors.AsType[*api.Error](err)
		if err == nil || final || errors.Is(err, cloud.ErrPortClosed) || made == attempts {
			return conn, err
		}
		if errors.Is(err, cloud.ErrNotRunning) {
			// If this fails, the next attempt does.
			_ = d.renew(ctx, in)
		}
		if pause.Wait(ctx) != nil {
			return nil, err
		}
	}
}

func (d *e2b) Dial(ctx context.Context, name string) (net.Conn, error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	return in.guest.Dial(ctx)
}

// hasNoGuest reports whether E2B runs the sandbox, and the guest's process is no longer in it.
func (d *e2b) hasNoGuest(ctx context.Context, in *instance) bool {
	conn, err := d.dial(ctx, in)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, cloud.ErrPortClosed)
}

func (d *e2b) Inspect(ctx context.Context, name string) (driver.Status, error) {
	in, err := d.find(name)
	if err != nil {
		return driver.Status{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	said, err := in.guest.Status(ctx)
	stored := in.copyState()
	status := driver.Status{
		Alive: said.Running, Bound: stored.Bound || stored.isLost(), Files: api.Workspace + " of E2B's sandbox " + stored.Sandbox.SandboxID,
		Hits: map[api.Reason]int{api.ReasonOutOfMemory: said.OutOfMemory, api.ReasonDiskLimit: in.guest.DiskBreaches()},
	}
	switch {
	case stored.Gone || stored.Sandbox.SandboxID == "":
		status.Gone, status.Reason, status.Cause = true, api.ReasonLost, "E2B no longer has the sandbox; it was killed there"
	// One that was still being made when the driver ended may never answer, and holds nothing.
	case err != nil && status.Bound && !stored.Asleep && !d.hasNoGuest(ctx, in):
		return status, err
	}
	return status, nil
}

func (d *e2b) Pause(ctx context.Context, name string, paused bool) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	if err := in.guest.Pause(ctx, paused); err != nil && !in.copyState().Gone && !in.copyState().Asleep && !d.hasNoGuest(ctx, in) {
		return err
	}
	return nil
}

func (d *e2b) Kill(ctx context.Context, name string) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	if in.copyState().isLost() {
		return nil
	}
	if in.copyState().Asleep {
		return d.renew(ctx, in)
	}
	if err := in.guest.Kill(ctx); err == nil || in.copyState().Gone {
		return nil
	}
	// A new guest ends what the old one has left, and can read out the files. Or else only the connection broke.
	if d.hasNoGuest(ctx, in) {
		if err := d.launch(ctx, in); err != nil {
			return err
		}
	}
	return in.guest.Kill(ctx)
}

func (d *e2b) Revive(ctx context.Context, name string, _ []byte) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return in.guest.Revive(ctx)
}

// Destroy leaves to sweep what it cannot remove now. Meanwhile the lease runs out.
func (d *e2b) Destroy(ctx context.Context, name string) error {
	in, missing := d.find(name)
	if missing != nil {
		return nil //nolint:nilerr // That is as it should be.
	}
	in.end()
	in.guest.Close()
	var err error
	id := in.copyState().Sandbox.SandboxID
	if id != "" {
		err = d.cloud.Kill(ctx, id)
	}
	d.mutex.Lock()
	delete(d.instances, name)
	d.mutex.Unlock()
	if id == "" || err != nil {
		d.requestSweep()
	}
	return errors.Join(err, os.RemoveAll(in.dir))
}

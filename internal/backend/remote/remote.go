// Package remote is a driver's side of a sandbox that it can reach only through the guest in it. A
// backend starts godel-guest there with Arguments, and Guest then does most of what driver.Driver
// and driver.Snapshotter ask for.
//
// Calls are independent and may run at once. The guest is not trusted: all that it sends is bounded.
// Nothing here encrypts, so the way to the guest must be private or do so itself.
package remote

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/guest/remoteguest"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
)

// Arguments follow the path of godel-guest, and hold no secret. The guest listens at address, and
// keeps its own files in dir. Its user, who is also the commands', must be able to write there, in
// /dev/shm and in each tree.
func Arguments(key []byte, address, dir string) []string {
	return []string{"remote", address, remoteguest.Digest(key), dir}
}

// Guest is the way to one guest. It connects when it has to.
type Guest struct {
	// Places has the folders of those trees that the guest does not see at their own paths.
	Places map[string]string

	dial func(context.Context) (net.Conn, error)
	key  []byte
	// connecting is held while the control session is made.
	connecting   chan struct{}
	diskBreaches atomic.Int64

	mutex   sync.Mutex
	control *guestwire.Session
	conns   map[net.Conn]bool
}

// New returns a Guest. dial opens a byte stream to the guest's address.
func New(dial func(context.Context) (net.Conn, error), key []byte) *Guest {
	return &Guest{dial: dial, key: key, connecting: make(chan struct{}, 1), conns: map[net.Conn]bool{}}
}

// Start gives a new guest its key, which no other call sends, and lets Dial through. It tries for as
// long as nothing answers, unless dial fails with an *api.Error. A repeat changes nothing.
func (g *Guest) Start(ctx context.Context) error { return g.start(ctx, nil) }

func (g *Guest) start(ctx context.Context, opened []overlaystream.Part) error {
	for pause := backoff.New(2*time.Millisecond, 200*time.Millisecond); ; {
		_, err := g.session(ctx, remoteguest.ForEnrolment)
		if err == nil {
			_, err = g.call(ctx, remoteguest.Request{Operation: remoteguest.OpStart, Parts: opened})
			return err
		}
		if _, final := errors.AsType[*api.Error](err); final || errors.Is(err, remoteguest.ErrNotRunning) {
			return unreachable(err)
		}
		if pause.Wait(ctx) != nil {
			return unreachable(err)
		}
	}
}

// Revive is Start for a guest that was killed, or a new one on the same files. It opens what the
// sandbox closed to itself in its workspace, and leaves the guest free for a new claim.
func (g *Guest) Revive(ctx context.Context) error {
	if err := g.start(ctx, []overlaystream.Part{{Dir: g.place(api.Workspace)}}); err != nil {
		return err
	}
	return g.withTrialClient(ctx, nil, func(*guestclient.Client) error { return nil })
}

// withTrialClient uses the guest under a claim that gives way to the next.
func (g *Guest) withTrialClient(ctx context.Context, env map[string]string, use func(*guestclient.Client) error) error {
	conn, err := g.Dial(ctx)
	if err != nil {
		return err
	}
	client, err := guestclient.New(ctx, conn, g.key)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Claim(ctx, guestclient.Identity{SandboxID: guestwire.Rehearsal, Env: env, Inherit: true}); err != nil {
		return err
	}
	return use(client)
}

// Dial is driver.Driver's.
func (g *Guest) Dial(ctx context.Context) (net.Conn, error) {
	conn, err := g.greet(ctx, remoteguest.ForGuest)
	return conn, unreachable(err)
}

// Status is what a guest says of itself.
type Status struct {
	// Running is false after Kill, and for a process that has not been started.
	Running bool
	// OutOfMemory counts the processes that the kernel has killed for that.
	OutOfMemory int
}

// Status fails if the guest cannot be reached.
func (g *Guest) Status(ctx context.Context) (Status, error) {
	reply, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpStatus})
	return Status{reply.Running, reply.OutOfMemory}, unlessNotRunning(err)
}

// Pause stops the commands with a signal, or lets them go on.
func (g *Guest) Pause(ctx context.Context, paused bool) error {
	_, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpPause, Paused: paused})
	return unlessNotRunning(err)
}

// Kill ends the commands and the connections of Dial. Folders still works.
func (g *Guest) Kill(ctx context.Context) error {
	_, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpKill})
	return unlessNotRunning(err)
}

// Reach has the guest connect to an address, and returns how long that took, or 0 if it failed.
func (g *Guest) Reach(ctx context.Context, address string, timeout time.Duration) (time.Duration, error) {
	reply, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpReach, Path: address, Patience: timeout})
	return reply.Reached, err
}

func unlessNotRunning(err error) error {
	if errors.Is(err, remoteguest.ErrNotRunning) {
		return nil
	}
	return err
}

// Close ends every connection, those of Dial too. The guest goes on, and later calls connect anew.
func (g *Guest) Close() {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for conn := range g.conns {
		_ = conn.Close()
	}
	g.control, g.conns = nil, map[net.Conn]bool{}
}

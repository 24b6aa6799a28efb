package node

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
)

const (
	// guestTimeout is how long a guest gets for what takes it a moment.
	guestTimeout = 10 * time.Second
	// redialWindow is how long a guest whose process exists may fail to answer before it counts as lost.
	redialWindow = 30 * time.Second
)

// guestConn is the connection to a sandbox's guest. Only the sandbox's goroutine changes it.
type guestConn struct {
	spec    *spec
	backend *backend
	record  *recordFile
	changes *notifier
	// hung says that the guest was killed because it gave no answer.
	hung atomic.Bool
	// refusing says that the sandbox takes no more calls.
	refusing atomic.Bool

	mutex  sync.Mutex
	client *guestclient.Client
}

// current is nil while there is no connection.
func (g *guestConn) current() *guestclient.Client {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.client
}

// set closes the connection that it replaces.
func (g *guestConn) set(client *guestclient.Client) {
	if replaced := g.swap(client); replaced != nil {
		_ = replaced.Close()
	}
}

func (g *guestConn) swap(client *guestclient.Client) (replaced *guestclient.Client) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	replaced, g.client = g.client, client
	g.changes.notify()
	return replaced
}

func (g *guestConn) refuseCalls() {
	g.refusing.Store(true)
	g.changes.notify()
}

func (g *guestConn) takesCalls() bool { return !g.refusing.Load() }

// refusal is the answer to a call, if the sandbox takes no more.
func (g *guestConn) refusal() error {
	if g.takesCalls() {
		return nil
	}
	return api.Errorf(api.CodeNotRunning, "sandbox %s is stopping", g.spec.ID)
}

// await returns the guest for a call, and waits while it is being dialled.
func (g *guestConn) await(ctx context.Context) (client *guestclient.Client, err error) {
	err = g.changes.await(ctx, func() bool {
		client = g.current()
		return isConnected(client) || !g.takesCalls()
	})
	if err != nil {
		return nil, err
	}
	return client, g.refusal()
}

// awaitConnected is await for the node's own use, which goes on while the sandbox stops.
func (g *guestConn) awaitConnected(ctx context.Context) (client *guestclient.Client, err error) {
	err = g.changes.await(ctx, func() bool {
		client = g.current()
		return isConnected(client)
	})
	return client, err
}

// redial connects to the guest again, and returns nil if it is lost. No call gets the connection before prepare has had it.
func (g *guestConn) redial(ctx context.Context, prepare func(context.Context, *guestclient.Client) error) *guestclient.Client {
	ctx, cancel := context.WithTimeout(ctx, redialWindow)
	defer cancel()
	stored := g.record.get()
	for pause := backoff.New(time.Millisecond, 200*time.Millisecond); ctx.Err() == nil && !g.hung.Load(); {
		if status, err := g.backend.driver.Inspect(ctx, stored.Instance); err == nil && !status.Alive {
			break
		}
		if client, err := g.backend.connect(ctx, stored.Instance, stored.Key); err == nil {
			if prepare(ctx, client) == nil {
				g.set(client)
				return client
			}
			_ = client.Close()
		}
		_ = pause.Wait(ctx)
	}
	g.set(nil)
	return nil
}

// killCommands answers a breach of a limit.
func (g *guestConn) killCommands(ctx context.Context, reason api.Reason) {
	ctx, cancel := context.WithTimeout(ctx, redialWindow)
	defer cancel()
	client, err := g.await(ctx)
	if err == nil {
		err = client.KillAll(ctx, reason, 0)
	}
	if err != nil && !api.HasCode(err, api.CodeNotRunning) && !errors.Is(err, context.Canceled) {
		g.spec.logger().Error("commands over a limit were not killed", "reason", reason, "error", err)
	}
}

func isConnected(guest *guestclient.Client) bool {
	if guest == nil {
		return false
	}
	select {
	case <-guest.Done():
		return false
	default:
		return true
	}
}

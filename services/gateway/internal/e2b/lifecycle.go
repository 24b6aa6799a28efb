package e2b

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// change reads a call's body, and the timeout in it.
func (c *call) change() (change e2bwire.Change, timeout api.Duration, err error) {
	if err := c.read(&change); err != nil {
		return change, 0, err
	}
	timeout, err = c.timeout(change.Timeout)
	return change, timeout, err
}

func (c *call) requireRunning() error {
	if c.sandbox.state() != e2bwire.Running {
		return api.Errorf(api.CodeNotRunning, "the sandbox is paused; connect to it first")
	}
	return nil
}

func (c *call) setTimeout() error {
	_, timeout, err := c.change()
	if err != nil {
		return err
	}
	if err := c.requireRunning(); err != nil {
		return err
	}
	_, err = c.godel.ChangeTTL(c.ctx, c.sandbox.ID, api.ChangeTTL{TTL: timeout})
	return c.done(err)
}

func (c *call) refresh() error {
	var body struct{ Duration *int }
	if err := c.read(&body); err != nil {
		return err
	}
	if err := c.requireRunning(); err != nil {
		return err
	}
	timeout, err := c.timeout(body.Duration)
	if err != nil {
		return err
	}
	_, err = c.godel.ChangeTTL(c.ctx, c.sandbox.ID, api.ChangeTTL{TTL: timeout, AtLeast: true})
	return c.done(err)
}

func (c *call) connect() error {
	change, timeout, err := c.change()
	status := http.StatusOK
	switch {
	case err != nil:
	case c.sandbox.state() == e2bwire.Paused:
		status, err = http.StatusCreated, c.resume(timeout, isOff(change.Memory))
	case c.caller.Role != api.RoleViewer:
		_, err = c.godel.ChangeTTL(c.ctx, c.sandbox.ID, api.ChangeTTL{TTL: timeout, AtLeast: true})
	}
	if err != nil {
		return err
	}
	return c.reply(status, c.access(&c.sandbox))
}

// resume is not broken off with its client, or the sandbox could be left running with no end.
func (c *call) resume(timeout api.Duration, cold bool) error {
	ctx, s := context.WithoutCancel(c.ctx), &c.sandbox
	cold = cold || (s.note.ColdPause && s.Reason == api.ReasonExpired)
	resumed, err := c.godel.Resume(ctx, s.ID)
	if err != nil {
		return err
	}
	s.Sandbox = resumed
	if _, err := c.godel.ChangeTTL(ctx, s.ID, api.ChangeTTL{TTL: timeout, AtLeast: !s.ours}); err != nil {
		return err
	}
	if cold {
		return c.reboot(ctx)
	}
	return nil
}

// reboot ends the sandbox's processes and keeps its files.
func (c *call) reboot(ctx context.Context) error {
	files, err := c.godel.CreateSnapshotAs(ctx, c.sandbox.ID, api.NewSnapshot{FilesOnly: true})
	if err != nil {
		return err
	}
	// One that is left behind expires.
	defer func() { _ = c.godel.RemoveSnapshot(ctx, "", files.ID) }()
	if _, err := c.godel.RestoreAs(ctx, c.sandbox.ID, api.Restore{Snapshot: files.ID, FilesOnly: true}); err != nil {
		return err
	}
	return c.startUp(&c.sandbox)
}

// pause takes the TTL away, since to E2B a paused sandbox is kept for good.
func (c *call) pause() error {
	change, _, err := c.change()
	if err != nil {
		return err
	}
	ctx, s := context.WithoutCancel(c.ctx), &c.sandbox
	already := s.state() == e2bwire.Paused
	if !already && isOff(change.Memory) {
		if err := c.reboot(ctx); err != nil {
			return err
		}
	}
	if _, err := c.godel.Pause(ctx, s.ID); err != nil {
		return err
	}
	if s.ours {
		if _, err := c.godel.ChangeTTL(ctx, s.ID, api.ChangeTTL{}); err != nil {
			return err
		}
	}
	if already {
		return api.Errorf(api.CodeConflict, "the sandbox is paused already")
	}
	return c.done(nil)
}

// forkTimeout is how long forks wait for room, within the minute that clients do.
const forkTimeout = 45 * time.Second

type forkResult struct {
	Sandbox *e2bwire.Sandbox `json:"sandbox,omitempty"`
	Error   *e2bwire.Error   `json:"error,omitempty"`
}

func (c *call) fork() error {
	change, timeout, err := c.change()
	if err != nil {
		return err
	}
	count := *cmp.Or(change.Count, new(1))
	if count < 1 {
		return api.Invalidf("count", "must be 1 or more")
	}
	children, err := c.godel.Fork(c.ctx, c.sandbox.ID, api.Fork{Count: count, TTL: timeout}, client.ForkOptions{NoWait: true})
	if len(children) == 0 {
		return err
	}
	snapshot, err := c.godel.Snapshot(c.ctx, "", children[0].From)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.ctx, forkTimeout)
	defer cancel()
	results := make([]forkResult, len(children))
	for index, queued := range children {
		child, err := c.awaitFork(ctx, queued)
		if err == nil && !snapshot.HoldsMemory() {
			err = c.startUp(&child)
		}
		if err != nil {
			c.discard(queued.ID)
			results[index].Error = asWire(err)
		} else {
			results[index].Sandbox = new(c.access(&child))
		}
	}
	return c.reply(http.StatusCreated, results)
}

// awaitFork gives up on one that waits for its team's quota, which its siblings may have just filled.
func (c *call) awaitFork(ctx context.Context, child api.Sandbox) (sandbox, error) {
	for child.State == api.Queued || child.State == api.Starting {
		if child.Queue != nil && (child.Reason == api.ReasonNoQuota || ctx.Err() != nil) {
			return sandbox{}, api.Errorf(api.CodeExhausted, "the fork would have to wait for %s", child.Queue.Waiting)
		}
		briefly, cancel := context.WithTimeout(c.ctx, 250*time.Millisecond)
		_, _ = c.godel.WaitRunning(briefly, child.ID)
		cancel()
		var err error
		if child, err = c.godel.Get(c.ctx, child.ID); err != nil {
			return sandbox{}, err
		}
	}
	return c.noted(child), child.StartError()
}

package node

import (
	"context"
	"sync"
	"time"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// allowanceDelay is how long after its start an answer may leave a sandbox out because the ledger has
// yet to learn of it.
const allowanceDelay = 2 * time.Second

// allowance is how long a sandbox may run before a budget is spent. At its end the node pauses the sandbox
// by itself, and resumes it if the allowance is renewed. An order of the scheduler takes over from that.
type allowance struct {
	mutex sync.Mutex
	// since is when the sandbox was first seen to run, after its start or its last order.
	since time.Time
	// end is zero if there is no limit, and heldSince unless the node has paused the sandbox.
	end, heldSince time.Time
}

// allowanceAnswer has the end of each allowance, by the sandbox's id.
type allowanceAnswer struct {
	asked time.Time
	ends  map[string]time.Time
}

func (n *node) holdToAllowances(ctx context.Context) error {
	if !n.info.Capabilities.Pause {
		return nil
	}
	answers := newMailbox[*allowanceAnswer]()
	n.goroutines.Go(func() { n.askForAllowances(ctx, answers) })
	return n.enforceAllowances(ctx, answers)
}

// enforceAllowances never waits for the bus, so it goes on when nobody answers.
func (n *node) enforceAllowances(ctx context.Context, answers mailbox[*allowanceAnswer]) error {
	for wait := time.Duration(0); ; {
		var answer *allowanceAnswer
		select {
		case <-ctx.Done():
			return ctx.Err()
		case answer = <-answers:
		case <-time.After(wait):
		}
		now := time.Now()
		wait = 2 * control.AllowanceInterval
		for _, s := range n.sandboxes.all() {
			if end := s.holdToAllowance(ctx, answer, now); end.After(now) {
				wait = min(wait, end.Sub(now))
			}
		}
	}
}

func (n *node) askForAllowances(ctx context.Context, answers mailbox[*allowanceAnswer]) {
	ticker := time.NewTicker(control.AllowanceInterval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		answer := &allowanceAnswer{asked: time.Now(), ends: map[string]time.Time{}}
		bounded, cancel := context.WithTimeout(ctx, 2*control.AllowanceInterval)
		allowances, err := n.Bus.QueryAllowances(bounded, control.AllowanceQuery{Node: n.Node, DownSince: n.lastAlive})
		cancel()
		for _, allowance := range allowances {
			for _, id := range allowance.Sandboxes {
				answer.ends[id] = answer.asked.Add(allowance.Left)
			}
		}
		// Without an answer the last allowances hold.
		if err == nil {
			answers.put(answer)
		}
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

// holdToAllowance takes in an answer, if there is one, pauses or resumes the sandbox, and returns its allowance's end.
func (s *sandbox) holdToAllowance(ctx context.Context, answer *allowanceAnswer, now time.Time) time.Time {
	a := &s.freezer.allowance
	a.mutex.Lock()
	defer a.mutex.Unlock()
	held := !a.heldSince.IsZero()
	if !held && (s.freezer.pauseOrdered.Load() || s.guest.current() == nil || !s.guest.takesCalls()) {
		return time.Time{}
	}
	if a.since.IsZero() {
		if a.since = now; s.Budgeted {
			a.end = now.Add(control.FirstAllowance)
		}
	}
	if answer != nil {
		if end, limited := answer.ends[s.ID]; limited || answer.asked.Sub(a.since) >= allowanceDelay {
			a.end = end
		}
	}
	switch {
	case !held && !a.end.IsZero() && !now.Before(a.end):
		a.heldSince = now
		s.logger().Info("pausing a sandbox whose allowance has ended")
		s.freezer.forBudget.Store(true)
		s.orderPause(true)
	// An end that has only moved by the jitter of an answer is no renewal.
	case held && (a.end.IsZero() || a.end.Sub(now) > control.AllowanceInterval):
		hold := control.ObservedHold.New(s.observationMeta(), control.Hold{Ref: s.Ref, From: a.heldSince.UTC(), To: now.UTC()})
		a.heldSince = time.Time{}
		s.orderPause(false)
		// It fails only when the node shuts down.
		s.node.goroutines.Go(func() { _ = s.node.journal.observe(ctx, hold) })
	}
	return a.end
}

// takePauseOrder carries out the scheduler's order, after which the sandbox needs a new allowance.
func (s *sandbox) takePauseOrder(order control.PauseOrder) {
	a := &s.freezer.allowance
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.since, a.end, a.heldSince = time.Time{}, time.Time{}, time.Time{}
	s.freezer.forBudget.Store(order.ForBudget)
	s.orderPause(order.Paused)
}

// restTimeouts stops the commands' timeouts while the sandbox is paused for a budget, which its owner did not
// choose, and lets them go on afterwards. A call that fails is made again at the sandbox's next step.
func (s *sandbox) restTimeouts(ctx context.Context, guest *guestclient.Client) {
	tell := func(resting bool) bool {
		ctx, cancel := context.WithTimeout(ctx, guestTimeout)
		defer cancel()
		err := guest.RestTimeouts(ctx, resting)
		return err == nil || api.HasCode(err, api.CodeUnsupported)
	}
	switch f := s.freezer; {
	case s.record.get().isPaused():
		f.timeoutsMayRest = true
		f.timeoutsRest = f.timeoutsRest || (f.forBudget.Load() && tell(true))
	case f.timeoutsMayRest:
		f.timeoutsRest, f.timeoutsMayRest = false, !tell(false)
	}
}

package gateway

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const viewVersion = 3

// known is the gateway's checkpoint.
type known struct {
	Sandboxes map[string]*api.Sandbox `json:"sandboxes"`
	Nodes     map[string]api.Node     `json:"nodes"`
	Directory *tenancy.Directory      `json:"directory"`
	Catalog   *catalog.Catalog        `json:"catalog"`
	Breakers  map[string]cellBreaker  `json:"breakers"`
	RLM       *rlmruns.Registry       `json:"book"`
	Queues    *placement.Queues       `json:"queues"`
	// NodeCells has the cell of each node.
	NodeCells map[string]string `json:"node_cells"`
	// Headers are those of the live sandboxes, as the log has them.
	Headers map[string][]api.Header `json:"headers"`
	// Env has the jobs' variables, as the log has them.
	Env map[string]map[string]string `json:"env"`
}

// view is the latest fact about each sandbox, node, team and snapshot.
type view struct {
	*eventlog.Fold[known]
	pruned time.Time
	// confirmed is when it was last found to have all of the log.
	confirmed atomic.Pointer[time.Time]

	mutex sync.Mutex
	// changed has a channel that is closed at the next entry about that sandbox.
	changed map[string]chan struct{}
	// answers are the calls that wait for the outcome of their request, by correlation id.
	answers map[string]chan events.Event
}

func loadView(ctx context.Context, bus *eventlog.Bus) (v *view, err error) {
	v = &view{changed: map[string]chan struct{}{}, answers: map[string]chan events.Event{}}
	v.Fold, err = eventlog.LoadFold(ctx, bus, "gateway", viewVersion, restoreKnown, v.apply)
	return v, err
}

// restoreKnown returns a checkpoint's state, or for nil that of an empty log.
func restoreKnown(stored *known) known {
	if stored != nil {
		for _, sandbox := range stored.Sandboxes {
			sandbox.Failed = sandbox.HasFailed()
		}
		return *stored
	}
	return known{
		Sandboxes: map[string]*api.Sandbox{}, Nodes: map[string]api.Node{}, Directory: tenancy.New(), Catalog: catalog.New(), Breakers: map[string]cellBreaker{},
		RLM: &rlmruns.Registry{}, Queues: placement.NewQueues(), NodeCells: map[string]string{}, Headers: map[string][]api.Header{}, Env: map[string]map[string]string{},
	}
}

func (v *view) apply(k known, event events.Event) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if sandbox, ok := events.SandboxOf(event); ok {
		// Facts of earlier releases do not say it.
		sandbox.Failed = sandbox.HasFailed()
		k.keep(&sandbox)
		k.noteRetry(&sandbox)
		k.keepEnv(&sandbox, event)
		k.Catalog.KeepWithWork(&sandbox)
		if changed := v.changed[sandbox.ID]; changed != nil {
			close(changed)
			delete(v.changed, sandbox.ID)
		}
	} else if event.Type == control.NodeJoined.Name {
		if inventory, err := control.NodeJoined.Data(event); err == nil {
			k.Nodes[inventory.Node.Name], k.NodeCells[inventory.Node.Name] = inventory.Node, control.DecidedBy(event)
		}
	} else if event.Type == control.NodeChanged.Name {
		if node, err := control.NodeChanged.Data(event); err == nil {
			k.Nodes[node.Name], k.NodeCells[node.Name] = node, control.DecidedBy(event)
		}
	} else if event.Type == control.BreakerCounted.Name {
		if breaker, err := control.BreakerCounted.Data(event); err == nil {
			k.noteBreaker(event, breaker)
		}
	} else if err := errors.Join(k.Directory.Apply(event), k.Catalog.Apply(event), k.RLM.Apply(event)); err != nil {
		slog.Error("skipping an event that cannot be read", "error", err)
	}
	if err := k.Queues.Apply(event); err != nil {
		slog.Error("skipping an event that cannot be read", "error", err)
	}
	if answer := v.answers[event.CorrelationID]; answer != nil && control.IsFact(event) {
		answer <- event
		delete(v.answers, event.CorrelationID)
	}
	if event.Time.Sub(v.pruned) > time.Hour {
		v.pruned = event.Time
		maps.DeleteFunc(k.Sandboxes, func(_ string, sandbox *api.Sandbox) bool { return isPastRetention(sandbox, event.Time) })
		maps.DeleteFunc(k.Env, func(id string, _ map[string]string) bool { return k.Sandboxes[id] == nil })
	}
}

func isPastRetention(sandbox *api.Sandbox, now time.Time) bool {
	if sandbox.Work != nil {
		return !sandbox.Unpulled() && now.After(sandbox.Work.KeptUntil)
	}
	return sandbox.State.Ended() && !sandbox.Unsaved() && now.Sub(sandbox.EndedAt) > api.Retention
}

// expect returns the channel on which the first fact with that correlation id will come.
func (v *view) expect(correlationID string) (answer <-chan events.Event, forget func()) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	v.answers[correlationID] = make(chan events.Event, 1)
	return v.answers[correlationID], func() {
		v.mutex.Lock()
		defer v.mutex.Unlock()
		delete(v.answers, correlationID)
	}
}

// await returns the sandbox once it meets the condition. The result is shared and must not be changed.
func (v *view) await(ctx context.Context, id string, condition func(*api.Sandbox) bool) (*api.Sandbox, error) {
	for caughtUp := false; ; {
		var changed <-chan struct{}
		sandbox := read(v, func(k known) *api.Sandbox {
			if sandbox := k.Sandboxes[id]; sandbox != nil && !condition(sandbox) {
				changed = v.nextChange(id)
			}
			return k.Sandboxes[id]
		})
		switch {
		case sandbox != nil && changed == nil:
			return sandbox, nil
		case sandbox == nil && caughtUp:
			return nil, noSandbox(id)
		case sandbox == nil:
			if err := v.CatchUp(ctx); err != nil {
				return nil, err
			}
			caughtUp = true
			continue
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (v *view) nextChange(id string) <-chan struct{} {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if v.changed[id] == nil {
		v.changed[id] = make(chan struct{})
	}
	return v.changed[id]
}

func noSandbox(id string) error {
	return api.Errorf(api.CodeNotFound, "there is no sandbox %.80q; `godel ls -a` lists them", id)
}

// read gives look the state, which it must neither change nor keep.
func read[T any](v *view, look func(known) T) (seen T) {
	v.Read(func(k known) { seen = look(k) })
	return seen
}

// Conditions for await.
func exists(*api.Sandbox) bool              { return true }
func hasEnded(sandbox *api.Sandbox) bool    { return sandbox.State.Ended() }
func hasFinished(sandbox *api.Sandbox) bool { return sandbox.Finished() }
func hasStarted(sandbox *api.Sandbox) bool {
	return sandbox.State != api.Queued && sandbox.State != api.Starting
}

// isSettled is false for a sandbox on its way to running or to its end.
func isSettled(sandbox *api.Sandbox) bool {
	return hasStarted(sandbox) && sandbox.State != api.Stopping
}

// unreadable makes a failure to read the log one that clients try again. It returns nil for nil.
func unreadable(err error) error {
	if err == nil {
		return nil
	}
	return api.Errorf(api.CodeUnavailable, "the log cannot be read: %v", err)
}

func (v *view) eachSelected(caller api.Caller, selector api.Selector, use func(*api.Sandbox)) {
	v.Read(func(k known) {
		for _, sandbox := range k.Sandboxes {
			if selector.Matches(sandbox) && k.shows(caller, sandbox) {
				use(sandbox)
			}
		}
	})
}

// selected lists sandboxes, oldest first. The jobs of one fork or batch stay together, by index and then by attempt.
func (v *view) selected(caller api.Caller, selector api.Selector) []*api.Sandbox {
	sandboxes, began := []*api.Sandbox{}, map[string]time.Time{}
	v.eachSelected(caller, selector, func(sandbox *api.Sandbox) {
		sandboxes = append(sandboxes, sandbox)
		if first, found := began[sandbox.From]; sandbox.Attempt > 0 && (!found || sandbox.CreatedAt.Before(first)) {
			began[sandbox.From] = sandbox.CreatedAt
		}
	})
	timeOf := func(sandbox *api.Sandbox) time.Time {
		if sandbox.Attempt > 0 {
			return began[sandbox.From]
		}
		return sandbox.CreatedAt
	}
	notForked := new(int)
	slices.SortFunc(sandboxes, func(a, b *api.Sandbox) int {
		return cmp.Or(timeOf(a).Compare(timeOf(b)), *cmp.Or(a.ForkIndex, notForked)-*cmp.Or(b.ForkIndex, notForked), a.Attempt-b.Attempt, cmp.Compare(a.ID, b.ID))
	})
	return sandboxes
}

func (v *view) node(name string) api.Node {
	return read(v, func(k known) api.Node { return k.Nodes[name] })
}

func (v *view) allNodes() []api.Node {
	nodes := []api.Node{}
	v.Read(func(k known) {
		for name, node := range k.Nodes {
			node.Draining = k.Directory.IsDraining(name)
			nodes = append(nodes, node)
		}
	})
	slices.SortFunc(nodes, func(a, b api.Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes
}

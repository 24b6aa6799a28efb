package chaos

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// watch reads the log as it is written, so that what was there can be compared with what stays.
type watch struct {
	// losses counts the times that a node was given up.
	losses atomic.Int64
	// stop returns when the watch has stopped reading the log.
	stop func()

	mutex sync.Mutex
	// seen has a digest of each entry.
	seen    map[uint64]string
	waiting map[string]chan api.Sandbox
}

func digest(entry events.Entry) string {
	var ids []any
	for _, event := range entry.Events {
		ids = append(ids, event.ID)
	}
	return eventwire.DeriveID(ids...)
}

func startWatch(c *cluster) *watch {
	w := &watch{seen: map[uint64]string{}, waiting: map[string]chan api.Sandbox{}}
	ctx, cancel := context.WithCancel(c.t.Context())
	var following sync.WaitGroup
	w.stop = func() {
		cancel()
		following.Wait()
	}
	c.t.Cleanup(w.stop)
	following.Go(func() {
		var after uint64
		_ = retry.Until(ctx, "watching the log", func() error {
			return c.bus.Follow(ctx, eventlog.LogSubjects, after, func(entry events.Entry) error {
				after = entry.Sequence
				w.note(entry)
				return nil
			})
		})
	})
	return w
}

func (w *watch) note(entry events.Entry) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.seen[entry.Sequence] = digest(entry)
	for _, event := range entry.Events {
		if event.Type == control.NodeChanged.Name && dataOf[api.Node](event).Lost {
			w.losses.Add(1)
		}
		if waiting := w.waiting[event.RequestID]; waiting != nil && event.Type == events.SandboxFinished.Name {
			job, _ := events.SandboxOf(event)
			waiting <- job
			delete(w.waiting, event.RequestID)
		}
	}
}

func (w *watch) finishOf(request string) <-chan api.Sandbox {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	w.waiting[request] = make(chan api.Sandbox, 1)
	return w.waiting[request]
}

// history is the log. The checker reads it by itself, with none of the services' folds.
type history struct {
	last    uint64
	digests map[uint64]string
	events  []logged
	// sandboxes and snapshots have the last word on each.
	sandboxes map[string]*api.Sandbox
	snapshots map[string]api.Snapshot
}

type logged struct {
	events.Event
	cell string
	// sandbox is set if the event changes one.
	sandbox *api.Sandbox
}

func newHistory() *history {
	return &history{digests: map[uint64]string{}, sandboxes: map[string]*api.Sandbox{}, snapshots: map[string]api.Snapshot{}}
}

func (h *history) catchUp(ctx context.Context, bus *eventlog.Bus) error {
	_, err := bus.Replay(ctx, eventlog.LogSubjects, h.last, func(entry events.Entry) error {
		h.last, h.digests[entry.Sequence] = entry.Sequence, digest(entry)
		for _, event := range entry.Events {
			next := logged{Event: event, cell: entry.Cell}
			if sandbox, carries := events.SandboxOf(event); carries && event.Type != events.RequestRepeated.Name {
				next.sandbox, h.sandboxes[sandbox.ID] = &sandbox, &sandbox
			}
			switch event.Type {
			case events.SnapshotRequested.Name, events.SnapshotCreated.Name, events.SnapshotFailed.Name:
				snapshot := dataOf[api.Snapshot](event)
				h.snapshots[snapshot.ID] = snapshot
			case events.SnapshotRemoved.Name:
				delete(h.snapshots, dataOf[api.Snapshot](event).ID)
			}
			h.events = append(h.events, next)
		}
		return nil
	})
	return err
}

func dataOf[T any](event events.Event) (data T) {
	if err := json.Unmarshal(event.Data, &data); err != nil {
		panic(err)
	}
	return data
}

func (c *checker) readLog() {
	c.t.Helper()
	require.NoError(c.t, eventually(func() error { return c.history.catchUp(c.t.Context(), c.bus) }))
}

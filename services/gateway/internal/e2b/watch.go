package e2b

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

var eventTypes = map[api.Happening]string{
	api.Created: "EVENT_TYPE_CREATE", api.Written: "EVENT_TYPE_WRITE", api.Removed: "EVENT_TYPE_REMOVE",
	api.MovedAway: "EVENT_TYPE_RENAME", api.Changed: "EVENT_TYPE_CHMOD",
}

// follow calls use with nil once the folder is watched, and then with each change.
func (c *call) follow(ctx context.Context, wanted *e2bwire.FileCall, use func(*e2bwire.FileEvent) error) error {
	return c.godel.WatchFolder(ctx, c.sandbox.ID, c.account.resolve(wanted.Path), wanted.Recursive, func(event api.FileEvent) error {
		if event.What == api.Watching {
			return use(nil)
		}
		change := &e2bwire.FileEvent{Name: event.Name, Type: eventTypes[event.What]}
		if wanted.IncludeEntry && event.Entry != nil {
			change.Entry = entryOf(*event.Entry)
		}
		return use(change)
	})
}

func (c *call) watch(wanted *e2bwire.FileCall, out *stream) error {
	return c.follow(c.ctx, wanted, func(change *e2bwire.FileEvent) error {
		if change != nil {
			return out.send(map[string]any{"filesystem": change})
		}
		defer out.keepAlive(map[string]any{"keepalive": struct{}{}})
		return out.send(map[string]any{"start": struct{}{}})
	})
}

// Bounds on the watchers that clients poll.
const (
	maxWatchers = 32
	maxUnpolled = 10_000
	watcherLife = 10 * time.Minute
)

// watchers live in one gateway's memory, by their sandbox and then their id.
type watchers struct {
	mutex sync.Mutex
	of    map[string]map[string]*watcher
}

// watcher is guarded by the mutex of watchers.
type watcher struct {
	stop    func()
	expiry  *time.Timer
	pending []*e2bwire.FileEvent
	fault   error
}

func (w *watchers) add(sandbox, id string, added *watcher) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if len(w.of[sandbox]) >= maxWatchers {
		return api.Errorf(api.CodeExhausted, "a sandbox has at most %d watchers; stop one", maxWatchers)
	}
	if w.of == nil {
		w.of = map[string]map[string]*watcher{}
	}
	if w.of[sandbox] == nil {
		w.of[sandbox] = map[string]*watcher{}
	}
	w.of[sandbox][id], added.expiry = added, time.AfterFunc(watcherLife, func() { _ = w.remove(sandbox, id) })
	return nil
}

func (w *watchers) with(sandbox, id string, use func(*watcher) error) error {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	if w.of[sandbox][id] == nil {
		return api.Errorf(api.CodeNotFound, "this gateway has no such watcher; one ends %s after it was last polled", watcherLife)
	}
	return use(w.of[sandbox][id])
}

func (w *watchers) remove(sandbox, id string) error {
	return w.with(sandbox, id, func(removed *watcher) error {
		removed.stop()
		removed.expiry.Stop()
		if delete(w.of[sandbox], id); len(w.of[sandbox]) == 0 {
			delete(w.of, sandbox)
		}
		return nil
	})
}

func (c *call) createWatcher(wanted *e2bwire.FileCall) (any, error) {
	ctx, stop := context.WithCancel(context.WithoutCancel(c.ctx))
	id, sandbox, begun := rand.Text(), c.sandbox.ID, make(chan error, 2)
	if err := c.watchers.add(sandbox, id, &watcher{stop: stop}); err != nil {
		stop()
		return nil, err
	}
	go func() {
		err := c.follow(ctx, wanted, func(change *e2bwire.FileEvent) error {
			return c.watchers.with(sandbox, id, func(own *watcher) error {
				switch {
				case change == nil && len(begun) == 0:
					begun <- nil
				case len(own.pending) >= maxUnpolled:
					return api.Errorf(api.CodeOutputGone, "more than %d changes came between two polls", maxUnpolled)
				case change != nil:
					own.pending = append(own.pending, change)
				}
				return nil
			})
		})
		begun <- err
		_ = c.watchers.with(sandbox, id, func(own *watcher) error {
			own.fault = err
			return nil
		})
	}()
	if err := <-begun; err != nil {
		_ = c.watchers.remove(sandbox, id)
		return nil, err
	}
	return map[string]string{"watcherId": id}, nil
}

func (c *call) watcherEvents(wanted *e2bwire.FileCall) (any, error) {
	changes := []*e2bwire.FileEvent{}
	err := c.watchers.with(c.sandbox.ID, wanted.WatcherID, func(own *watcher) error {
		own.expiry.Reset(watcherLife)
		if changes, own.pending = append(changes, own.pending...), nil; len(changes) > 0 {
			return nil
		}
		return own.fault
	})
	return map[string]any{"events": changes}, err
}

func (c *call) removeWatcher(wanted *e2bwire.FileCall) (any, error) {
	return nil, c.watchers.remove(c.sandbox.ID, wanted.WatcherID)
}

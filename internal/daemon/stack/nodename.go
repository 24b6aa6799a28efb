package stack

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// claimNode takes a node's name for this home, until release is called. Two drivers with one name would
// both run each job, and each would report the other's sandboxes as lost.
func (s *Stack) claimNode(ctx context.Context, bus *eventlog.Bus, name string) (release func(), err error) {
	home, err := s.homeID()
	if err != nil {
		return nil, err
	}
	for {
		owner, err := bus.NodeOwner(ctx, name)
		if err != nil {
			return nil, err
		}
		if err := s.checkNameIsFree(ctx, bus, name, owner, owner.Home == home); err != nil {
			return nil, err
		}
		release, err = bus.AnswerPresence(func(string) eventlog.Presence { return eventlog.Presence{Place: s.place()} }, eventlog.NodeSubject(name))
		if err != nil {
			return nil, err
		}
		// Of two that start at once, one fails here, and then finds that the other answers.
		owner.Home, owner.Place = home, s.place()
		if err = bus.SetNodeOwner(ctx, name, owner); err == nil {
			return release, nil
		}
		if release(); !errors.Is(err, eventlog.ErrChanged) {
			return nil, err
		}
	}
}

func (s *Stack) checkNameIsFree(ctx context.Context, bus *eventlog.Bus, name string, owner eventlog.NodeOwner, isOwn bool) error {
	const remedy = "give this one another --node"
	patience := 3 * time.Second
	if isOwn {
		// This process has the home's lock, so one that is connected and silent is an earlier run, whose host lost power.
		patience = 200 * time.Millisecond
	}
	running, err := bus.AskPresence(ctx, eventlog.NodeSubject(name), patience)
	switch silent := errors.Is(err, context.DeadlineExceeded); {
	case err == nil:
		return fmt.Errorf("--node: the driver at %s already runs as the node %q; %s", running.Place, name, remedy)
	case silent && !isOwn:
		return fmt.Errorf("--node: the driver at %s is still connected as the node %q, though it does not answer; %s", owner.Place, name, remedy)
	case !silent && !errors.Is(err, eventlog.ErrAbsent):
		return err
	case isOwn || owner.Home == "" || s.embedded != nil:
		// A home that has the log is the installation itself, also after it was moved.
		return nil
	}
	if installation, err := bus.Installation(ctx); err != nil {
		return err
	} else if installation.Home == owner.Home {
		return fmt.Errorf("--node: the node %q is that of the stack at %s; %s", name, owner.Place, remedy)
	}
	live, err := liveSandboxes(ctx, bus, name)
	if err != nil || len(live) == 0 || (s.hasLeft(owner.Place) && s.hasRecords(name, live)) {
		return err
	}
	return fmt.Errorf("--node: the node %q is the driver at %s, which is down but still has %d sandboxes; %s, or if that host is gone for good run `godel node drain %[1]s --force` first",
		name, owner.Place, len(live), remedy)
}

// hasLeft reports whether a place is on this host, and no other home is there. It tells a move from a copy.
func (s *Stack) hasLeft(place string) bool {
	host, _ := os.Hostname()
	dir, isHere := strings.CutPrefix(place, host+":")
	_, err := os.Stat(filepath.Join(dir, "id"))
	return place == s.place() || (isHere && errors.Is(err, fs.ErrNotExist))
}

// hasRecords reports whether this home has the sandboxes.
func (s *Stack) hasRecords(node string, live map[string]api.State) (found bool) {
	records, _ := os.ReadDir(filepath.Join(s.Home.NodeDir(node), "sandboxes"))
	for id, state := range live {
		if slices.ContainsFunc(records, func(record fs.DirEntry) bool { return strings.HasPrefix(record.Name(), id) }) {
			found = true
		} else if state != api.Starting && state != api.Stopping {
			return false
		}
	}
	return found
}

// liveSandboxes has those on a node that have not ended. It reads the whole log, which only a
// name that moves to another home has to wait for.
func liveSandboxes(ctx context.Context, bus *eventlog.Bus, node string) (map[string]api.State, error) {
	live := map[string]api.State{}
	_, err := bus.Replay(ctx, eventlog.DecisionSubjects("*"), 0, func(entry events.Entry) error {
		for _, event := range entry.Events {
			if sandbox, carries := events.SandboxOf(event); carries && sandbox.Node == node && !sandbox.State.Ended() {
				live[sandbox.ID] = sandbox.State
			} else if carries {
				delete(live, sandbox.ID)
			}
		}
		return nil
	})
	return live, err
}

// keepNode ends when another home has the name, which it can take while this one is cut off.
func (s *Stack) keepNode(ctx context.Context, bus *eventlog.Bus, name string) error {
	home, err := s.homeID()
	if err != nil {
		return err
	}
	return watch(ctx, bus, storeCheckInterval, func(ctx context.Context) error {
		owner, err := bus.NodeOwner(ctx, name)
		if err == nil && owner.Home != home {
			return fmt.Errorf("%w: the node %q is no longer this driver", errInDoubt, name)
		}
		return err
	})
}

// checkNotCopied refuses instances that came with a copy of the home. Their records name the
// original's processes, which this node would take for its own.
func (s *Stack) checkNotCopied(node string) error {
	original, copied := s.Home.Original()
	if !copied {
		return nil
	}
	const instances = "driver/instances"
	entries, _ := os.ReadDir(filepath.Join(s.Home.NodeDir(node), instances))
	for _, entry := range entries {
		if _, err := os.Stat(filepath.Join(original.NodeDir(node), instances, entry.Name())); err == nil {
			return fmt.Errorf("%s is a copy of %s, whose sandboxes it would take for its own; remove %s from the copy", s.Home, original, s.Home.Path("nodes"))
		}
	}
	return nil
}

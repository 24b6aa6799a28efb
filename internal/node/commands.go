package node

import (
	"context"
	"fmt"
	"log/slog"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// runCommands takes commands in the log's order and once each, or a late pause could undo its resume.
func (n *node) runCommands(ctx context.Context, after uint64) error {
	return retry.Until(ctx, "reading commands", func() error {
		return n.Bus.FollowCommands(ctx, n.Cell, n.Node, after, func(entry events.Entry) error {
			for _, event := range entry.Events {
				if err := n.handleCommand(ctx, event); err != nil && ctx.Err() == nil {
					slog.Error("skipping a command that cannot be read", "sequence", entry.Sequence, "error", err)
				}
			}
			after = entry.Sequence
			return nil
		})
	})
}

// handleCommand only hands an order to its sandbox, so a slow start holds up nothing behind it.
func (n *node) handleCommand(ctx context.Context, event events.Event) error {
	switch event.Type {
	case control.StartCommand.Name:
		order, err := control.StartCommand.Data(event)
		if err != nil || order.Node != n.Node {
			return err
		}
		return n.startSandbox(ctx, order, event.Cause)
	case control.StopCommand.Name:
		order, err := control.StopCommand.Data(event)
		if err != nil || order.Node != n.Node {
			return err
		}
		return n.stopSandbox(ctx, order, event.Cause)
	case control.PauseCommand.Name:
		return control.PauseCommand.With(event, func(order control.PauseOrder) {
			if s := n.addressee(order.Node, order.Ref); s != nil {
				s.takePauseOrder(order)
			}
		})
	case control.SnapshotCommand.Name:
		return control.SnapshotCommand.With(event, func(order control.SnapshotOrder) {
			if s := n.addressee(order.Node, order.Ref); s != nil {
				s.snapshots.enqueue(ctx, order.Capture)
			}
		})
	case control.StayCommand.Name:
		return control.StayCommand.With(event, func(order control.StayOrder) {
			if s := n.addressee(order.Node, order.Ref); s != nil {
				s.migration.abort(order.Snapshot)
			}
		})
	case control.PolicyCommand.Name:
		return control.PolicyCommand.With(event, func(order control.PolicyOrder) {
			if s := n.addressee(order.Node, order.Ref); s != nil {
				s.policies.put(order.Policy)
			}
		})
	case control.PoolsCommand.Name:
		return control.PoolsCommand.With(event, func(order control.PoolsOrder) {
			if order.Node == n.Node {
				n.templates.orders.put(order)
			}
		})
	}
	return nil
}

// addressee returns the sandbox that an order is for, if it is here.
func (n *node) addressee(nodeName string, ref control.Ref) *sandbox {
	if nodeName != n.Node {
		return nil
	}
	return n.sandboxes.findGeneration(ref)
}

// startSandbox discards the generation before it on this node, if there is one, and waits for that.
func (n *node) startSandbox(ctx context.Context, order control.StartOrder, cause api.Cause) error {
	if !api.IsName(order.ID) {
		return fmt.Errorf("%q is not a sandbox's id", order.ID)
	}
	s := newSandbox(n, order, cause)
	replaced, added := n.sandboxes.add(s)
	if !added {
		return nil
	}
	if replaced != nil {
		replaced.orderStop(control.StopOrder{Discard: true})
	}
	n.goroutines.Go(func() {
		if replaced != nil {
			<-replaced.released
		}
		if order.Recover != nil {
			s.run(ctx, stateAdopting)
		} else {
			s.run(ctx, stateStarting)
		}
	})
	return nil
}

// stopSandbox reports the end at once if the sandbox is not here.
func (n *node) stopSandbox(ctx context.Context, order control.StopOrder, cause api.Cause) error {
	s := n.sandboxes.findGeneration(order.Ref)
	if s == nil {
		n.sandboxes.remove(order.Ref)
		return n.journal.observe(ctx, control.ObservedEnd.New(n.meta(order.ID, cause), control.EndReport{Ref: order.Ref, Reason: order.Reason}))
	}
	// The promotion comes first, since it does nothing once the sandbox has ended.
	if order.Discard {
		n.sandboxes.promoteStandby(s)
	}
	s.orderStop(order)
	return nil
}

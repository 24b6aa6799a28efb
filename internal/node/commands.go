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

// obey takes commands in the log's order and once each, or a late pause could undo its resume.
func (h *host) obey(ctx context.Context, after uint64) error {
	return retry.Until(ctx, "reading commands", func() error {
		return h.Bus.FollowCommands(ctx, h.Cell, h.Node, after, func(entry events.Entry) error {
			for _, event := range entry.Events {
				if err := h.command(ctx, event); err != nil && ctx.Err() == nil {
					slog.Error("skipping a command that cannot be read", "sequence", entry.Sequence, "error", err)
				}
			}
			after = entry.Sequence
			return nil
		})
	})
}

// command only hands an order to its sandbox, so a slow start holds up nothing behind it.
func (h *host) command(ctx context.Context, event events.Event) error {
	switch event.Type {
	case control.StartCommand.Name:
		order, err := control.StartCommand.Data(event)
		if err != nil || order.Node != h.Node {
			return err
		}
		if !api.IsName(order.ID) {
			return fmt.Errorf("%q is not a sandbox's id", order.ID)
		}
		h.mutex.Lock()
		defer h.mutex.Unlock()
		place := h.sandboxes
		if current := place[order.ID]; current != nil && current.order.Generation == order.Beside {
			place = h.standbys
		}
		earlier := place[order.ID]
		if _, ended := h.ended[order.Ref]; ended || (earlier != nil && earlier.order.Generation >= order.Generation) {
			return nil
		}
		if earlier != nil {
			earlier.orderStop(control.StopOrder{Discard: true})
		}
		started := newSandbox(h, order, event.Cause)
		place[order.ID] = started
		h.lives.Go(func() { started.begin(ctx, earlier) })
	case control.SnapshotCommand.Name:
		return control.SnapshotCommand.With(event, func(order control.SnapshotOrder) {
			if held := h.addressed(order.Node, order.Ref); held != nil {
				held.orderCapture(ctx, order.Capture)
			}
		})
	case control.StayCommand.Name:
		return control.StayCommand.With(event, func(order control.StayOrder) {
			if held := h.addressed(order.Node, order.Ref); held != nil {
				held.stay(order.Snapshot)
			}
		})
	case control.PolicyCommand.Name:
		return control.PolicyCommand.With(event, func(order control.PolicyOrder) {
			if held := h.addressed(order.Node, order.Ref); held != nil {
				replace(held.policies, order.Policy)
			}
		})
	case control.PoolsCommand.Name:
		return control.PoolsCommand.With(event, func(order control.PoolsOrder) {
			if order.Node == h.Node {
				replace(h.stock, order)
			}
		})
	case control.PauseCommand.Name:
		return control.PauseCommand.With(event, func(order control.PauseOrder) {
			if held := h.addressed(order.Node, order.Ref); held != nil {
				held.pauseOrdered.Store(order.Paused)
				replace(held.pauses, order.Paused)
			}
		})
	case control.StopCommand.Name:
		order, err := control.StopCommand.Data(event)
		if err != nil || order.Node != h.Node {
			return err
		}
		if held := h.addressed(order.Node, order.Ref); held != nil {
			if held.orderStop(order); order.Discard {
				h.promoteStandby(held)
			}
			return nil
		}
		h.forget(order.Ref)
		return h.report(ctx, control.ObservedEnd.New(h.meta(order.ID, event.Cause), control.EndReport{Ref: order.Ref, Reason: order.Reason}))
	}
	return nil
}

// addressed returns the sandbox that an order is for, if it is here.
func (h *host) addressed(node string, ref control.Ref) *sandbox {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	for _, held := range []*sandbox{h.sandboxes[ref.ID], h.standbys[ref.ID]} {
		if node == h.Node && held != nil && held.order.Ref == ref {
			return held
		}
	}
	return nil
}

// promoteStandby gives the calls for a sandbox to the generation beside the one that is on its way out.
func (h *host) promoteStandby(discarded *sandbox) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if id := discarded.order.ID; h.sandboxes[id] == discarded && h.standbys[id] != nil {
		h.sandboxes[id], h.standbys[id] = h.standbys[id], discarded
	}
}

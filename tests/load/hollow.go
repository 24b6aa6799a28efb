package main

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/daemon/stack"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// hollowBackend is the name of the load-test driver's backend and node.
const hollowBackend = "load-test"

// hollowNode is the load-test driver. It RUNS NOTHING: it answers each command on the bus as a node
// would, with one write of its own, so that only the control plane is measured.
type hollowNode struct {
	bus  *eventlog.Bus
	node api.Node
}

// withHollowNode does work while the stack has such a node.
func (r *rig) withHollowNode(ctx context.Context, work func(context.Context, hollowNode) error) error {
	return stack.WithBus(ctx, stack.Config{Home: r.home}, func(_ context.Context, bus *eventlog.Bus) error {
		// A ninth of a node is a reserve, which teams that hold much cannot use.
		room := r.controlled + r.controlled/8 + 1
		h := hollowNode{bus, api.Node{
			Name: hollowBackend, Backend: hollowBackend,
			Capabilities: api.Capabilities{Isolations: map[api.Isolation]api.Limits{api.IsolationProcess: {}}},
			Capacity:     api.Capacity{Sandboxes: room, CPU: api.CPU(room) * api.DefaultResources.CPU, Memory: api.Size(room) * api.DefaultResources.Memory},
		}}
		joined, err := h.report(ctx, control.ObservedInventory.New(h.meta(hollowBackend, api.Cause{}), control.Inventory{Node: h.node, Sandboxes: []control.Ref{}}))
		if err != nil {
			return err
		}
		done := errors.New("done")
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return h.obey(ctx, joined, group) })
		group.Go(func() error { return h.beat(ctx) })
		group.Go(func() error {
			if err := errors.Join(r.awaitNode(ctx, hollowBackend), work(ctx, h)); err != nil {
				return err
			}
			return done
		})
		if err := group.Wait(); !errors.Is(err, done) {
			return err
		}
		return nil
	})
}

func (r *rig) awaitNode(ctx context.Context, name string) error {
	return poll(ctx, 10*time.Millisecond, func() (bool, error) {
		health, err := r.admin.Health(ctx)
		return slices.ContainsFunc(health.Nodes, func(node api.Node) bool { return node.Name == name && !node.Silent }), err
	})
}

func (hollowNode) meta(subject string, cause api.Cause) events.Meta {
	return events.Meta{ID: rand.Text(), Source: control.NodeSource(hollowBackend), Subject: subject, Time: time.Now(), Cause: cause}
}

func (h hollowNode) report(ctx context.Context, observation events.Event) (uint64, error) {
	return h.bus.Append(ctx, eventlog.ObservationSubject(api.DefaultCell, hollowBackend), observation)
}

func (h hollowNode) obey(ctx context.Context, after uint64, group *errgroup.Group) error {
	answer := func(node string, observation events.Event) {
		if node == hollowBackend {
			group.Go(func() error {
				_, err := h.report(ctx, observation)
				return err
			})
		}
	}
	return h.bus.FollowCommands(ctx, api.DefaultCell, hollowBackend, after, func(entry events.Entry) (err error) {
		for _, command := range entry.Events {
			switch command.Type {
			case control.StartCommand.Name:
				err = control.StartCommand.With(command, func(order control.StartOrder) {
					answer(order.Node, control.ObservedStart.New(h.meta(order.ID, command.Cause), control.StartReport{Ref: order.Ref}))
				})
			case control.StopCommand.Name:
				err = control.StopCommand.With(command, func(order control.StopOrder) {
					answer(order.Node, control.ObservedEnd.New(h.meta(order.ID, command.Cause), control.EndReport{Ref: order.Ref, Reason: order.Reason}))
				})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (h hollowNode) beat(ctx context.Context) error {
	return poll(ctx, control.HeartbeatInterval, func() (bool, error) {
		return false, h.bus.SendHeartbeat(api.DefaultCell, control.Heartbeat.New(h.meta(hollowBackend, api.Cause{}), h.node))
	})
}

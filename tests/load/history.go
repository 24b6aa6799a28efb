package main

import (
	"context"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

// fillLog gives the log a past: sandboxes of the load-test driver, which every service has had to
// fold, and then as many facts about their commands as are lacking. It returns how many events it has.
func (r *rig) fillLog(ctx context.Context) (logged int, err error) {
	err = r.withHollowNode(ctx, func(ctx context.Context, node hollowNode) error {
		if r.past == 0 {
			if _, err := r.holdHollow(ctx); err != nil {
				return err
			}
		}
		if _, err := node.bus.Replay(ctx, eventlog.LogSubjects, 0, func(entry events.Entry) error {
			logged += len(entry.Events)
			return nil
		}); err != nil {
			return err
		}
		ended, err := r.admin.List(ctx, api.Selector{All: true})
		if err != nil {
			return err
		}
		r.note("The log has %d events of %d sandboxes' lives. The rest are facts about commands, made up for them.", logged, len(ended))
		// A busy node's spool writes entries of this size.
		const batch = 100
		for ; logged < r.events; logged += batch {
			var facts []events.Event
			for index := range batch / 2 {
				facts = append(facts, node.pastCommand(ended[(logged/2+index)%len(ended)])...)
			}
			if _, err := node.bus.Append(ctx, eventlog.NodeFactSubject(api.DefaultCell, hollowBackend), facts...); err != nil {
				return err
			}
		}
		return nil
	})
	return logged, err
}

func (h hollowNode) pastCommand(in api.Sandbox) []events.Event {
	meta := func() events.Meta {
		meta := h.meta(in.ID, api.Cause{})
		meta.Team = in.Team
		return meta
	}
	started := events.Execution{Sandbox: in.ID, Process: client.NewProcessID(), Command: []string{"go", "test", "./..."}, StartedAt: time.Now().UTC()}
	finished := started
	finished.Duration, finished.Exit = api.Duration(time.Second), &api.Exit{}
	return []events.Event{events.ExecStarted.New(meta(), started), events.ExecFinished.New(meta(), finished)}
}

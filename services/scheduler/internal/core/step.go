package core

import (
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/admin"
	"godel.dev/godel/services/scheduler/internal/decision"
	"godel.dev/godel/services/scheduler/internal/runs"
)

// step is one decision in the making, with the state that it reads.
type step struct {
	*State
	now     time.Time
	cluster *placement.Cluster
	out     *decision.Decision
	// settled is the snapshot that this decision has made ready or failed.
	settled api.Snapshot
}

// begin starts a decision. Logged time never runs backwards, whatever the clock does.
func (s *State) begin(now time.Time) *step {
	if now.Before(s.Now) {
		now = s.Now
	}
	now = now.UTC()
	cluster := &placement.Cluster{Now: now, Directory: s.Directory, Catalog: s.Catalog, Used: s.used, Breakers: s.Breakers, Sandbox: s.viewOf}
	for _, node := range s.sortedNodes() {
		cluster.Nodes = append(cluster.Nodes, &node.NodeInfo)
	}
	return &step{State: s, now: now, cluster: cluster, out: &decision.Decision{Now: now, Applied: s.Applied}}
}

func emit[T any](s *step, kind events.Type[T], meta events.Meta, data T) {
	decision.Emit(s.out, kind, meta, data)
}

func (s *step) admin() admin.Handler {
	return admin.Handler{Decision: s.out, Directory: s.Directory, Cluster: s.cluster, FindSandbox: s.findView}
}

func (s *step) runs() runs.Handler {
	return runs.Handler{Decision: s.out, Directory: s.Directory, Registry: &s.Registry}
}

func about(view api.Sandbox, cause api.Cause) events.Meta {
	return events.Meta{Subject: view.ID, Team: view.Team, Cause: cause}
}

// RecordCursors records how far the inputs have been acted on. It belongs in the same log entry as what
// they led to, which is what makes each input count once.
func (s *State) RecordCursors(now time.Time, cursors control.Cursors) []events.Event {
	next := s.begin(now)
	emit(next, control.InputRead, events.Meta{}, cursors)
	return next.out.Events
}

package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

const (
	// movesAtOnce is for each rollout and each drain.
	movesAtOnce = 16
	// attemptTimeout is how long one attempt waits for commands, so that a busy sandbox holds up no others.
	attemptTimeout = api.Duration(15 * time.Second)
	retryAfter     = 10 * time.Second
	// forceAfter is when a rollback begins to end commands, which leaves it time to finish within 15 minutes.
	forceAfter = 5 * time.Minute
)

// Move is a sandbox to be migrated, with the cell that has it.
type Move struct {
	Cell string
	control.MisplacedReport
}

// Due lists the moves to begin at a time, and a report on each rollout whose logged state is out of date.
func (s *State) Due(now time.Time) (moves []Move, stages []control.StageReport) {
	for _, id := range slices.Sorted(maps.Keys(s.Rollouts)) {
		rollout := s.Rollouts[id]
		if rollout.State.Ended() {
			continue
		}
		batch := s.batchOf(&rollout, now)
		if rollout.State != api.RolloutPaused {
			moves = append(moves, batch.next()...)
		}
		if report := checkGates(&rollout, s.Stats[id], batch, now); report.Verdict != "" || report.Progress != rollout.Progress {
			stages = append(stages, report)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(s.Drains)) {
		drain := s.Drains[node]
		batch := &batch{now: now, order: control.MisplacedReport{
			Wanted: api.Migrate{Force: drain.Force, Timeout: attemptTimeout}, By: "the drain of " + drain.Since.Format(time.RFC3339Nano),
		}}
		for _, sandbox := range s.Sandboxes {
			if sandbox.Node == node {
				batch.add(sandbox)
			}
		}
		moves = append(moves, batch.next()...)
	}
	return moves, stages
}

// batch gathers the sandboxes that one order is for.
type batch struct {
	now   time.Time
	order control.MisplacedReport
	ready []*Sandbox
	// moving counts all that are yet to move, and inProgress those that are migrating.
	shifted, moving, inProgress, stuck int
}

func (s *State) batchOf(rollout *api.Rollout, now time.Time) *batch {
	goesBack, destination := rollout.State.GoesBack(), rollout.To
	batch := &batch{now: now, order: control.MisplacedReport{
		Wanted: api.Migrate{Timeout: attemptTimeout}, By: fmt.Sprintf("rollout %s, revision %d", rollout.ID, rollout.Revision), Rollout: rollout.ID, Revision: rollout.Revision,
	}}
	if goesBack {
		destination, batch.order.Wanted.Force = rollout.From, rollout.Force || now.Sub(rollout.StageAt) >= forceAfter
	}
	if batch.order.Wanted.To = destination; rollout.Template != "" {
		batch.order.Wanted.To, batch.order.Wanted.Template = "", rollout.Template+":"+destination
	}
	for _, sandbox := range s.Sandboxes {
		switch side, since := s.sideOf(sandbox, rollout); {
		case side == rollout.To && !since.Before(rollout.CreatedAt):
			if batch.shifted++; goesBack {
				batch.add(sandbox)
			}
		case side == rollout.From && rollout.SideOf(sandbox.Agent) == rollout.To:
			batch.add(sandbox)
		case side == rollout.From && goesBack && sandbox.Migration != nil && sandbox.Migration.State == api.Pending:
			// It may be on its way to To, and will have to come back.
			batch.moving++
		}
	}
	return batch
}

func (s *batch) add(sandbox *Sandbox) {
	latest := *cmp.Or(sandbox.Migration, &api.Migration{})
	failed := latest.State == api.Broken && latest.By == s.order.By
	switch {
	case sandbox.State == api.Stopping || (sandbox.Job && (!sandbox.Restartable || !s.order.Wanted.Force)):
		// It ends where it is.
		return
	case failed && !latest.Error.Retryable && (latest.Error.Field != "force" || !s.order.Wanted.Force):
		s.stuck++
		return
	case latest.State == api.Pending:
		s.inProgress++
	case sandbox.State != api.Running && sandbox.State != api.Paused, failed && s.now.Sub(latest.EndedAt) < retryAfter:
	default:
		s.ready = append(s.ready, sandbox)
	}
	s.moving++
}

// next gives the same sandboxes until the log shows them under way, those that were tried least recently first.
func (s *batch) next() (moves []Move) {
	latest := func(sandbox *Sandbox) api.Migration { return *cmp.Or(sandbox.Migration, &api.Migration{}) }
	slices.SortFunc(s.ready, func(a, b *Sandbox) int {
		return cmp.Or(latest(a).EndedAt.Compare(latest(b).EndedAt), cmp.Compare(a.ID, b.ID))
	})
	for _, sandbox := range s.ready[:min(len(s.ready), max(movesAtOnce-s.inProgress, 0))] {
		order := s.order
		order.Ref, order.After = sandbox.Ref, latest(sandbox).Generation
		moves = append(moves, Move{sandbox.Cell, order})
	}
	return moves
}

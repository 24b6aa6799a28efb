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
	// patience is how long one attempt waits for commands, so that a busy sandbox holds up no others.
	patience   = api.Duration(15 * time.Second)
	retryAfter = 10 * time.Second
	// forceAfter is when a rollback begins to end commands, which leaves it time to finish within 15 minutes.
	forceAfter = 5 * time.Minute
)

// Move is a sandbox to be migrated, with the cell that has it.
type Move struct {
	Cell string
	control.MisplacedReport
}

// Due lists the moves to begin at a time, and how the rollouts stand whose facts say otherwise.
func (s *State) Due(now time.Time) (moves []Move, stages []control.StageReport) {
	for _, id := range slices.Sorted(maps.Keys(s.Rollouts)) {
		rollout := s.Rollouts[id]
		if rollout.State.Ended() {
			continue
		}
		shift := s.shiftOf(&rollout, now)
		if rollout.State != api.RolloutPaused {
			moves = append(moves, shift.next()...)
		}
		if report := judge(&rollout, s.Tallies[id], shift, now); report.Verdict != "" || report.Progress != rollout.Progress {
			stages = append(stages, report)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(s.Drains)) {
		drain := s.Drains[node]
		shift := &shift{now: now, order: control.MisplacedReport{
			Wanted: api.Migrate{Force: drain.Force, Timeout: patience}, By: "the drain of " + drain.Since.Format(time.RFC3339Nano),
		}}
		for _, sandbox := range s.Sandboxes {
			if sandbox.Node == node {
				shift.add(sandbox)
			}
		}
		moves = append(moves, shift.next()...)
	}
	return moves, stages
}

// shift gathers the sandboxes that one order is for.
type shift struct {
	now   time.Time
	order control.MisplacedReport
	ready []*Sandbox
	// moving counts all that are yet to move, and underWay those that are at it.
	shifted, moving, underWay, stuck int
}

func (s *State) shiftOf(rollout *api.Rollout, now time.Time) *shift {
	goesBack, destination := rollout.State.GoesBack(), rollout.To
	shift := &shift{now: now, order: control.MisplacedReport{
		Wanted: api.Migrate{Timeout: patience}, By: fmt.Sprintf("rollout %s, revision %d", rollout.ID, rollout.Revision), Rollout: rollout.ID, Revision: rollout.Revision,
	}}
	if goesBack {
		destination, shift.order.Wanted.Force = rollout.From, rollout.Force || now.Sub(rollout.StageAt) >= forceAfter
	}
	if shift.order.Wanted.To = destination; rollout.Template != "" {
		shift.order.Wanted.To, shift.order.Wanted.Template = "", rollout.Template+":"+destination
	}
	for _, sandbox := range s.Sandboxes {
		switch side, since := s.sideOf(sandbox, rollout); {
		case side == rollout.To && !since.Before(rollout.CreatedAt):
			if shift.shifted++; goesBack {
				shift.add(sandbox)
			}
		case side == rollout.From && rollout.SideOf(sandbox.Agent) == rollout.To:
			shift.add(sandbox)
		case side == rollout.From && goesBack && sandbox.Migration != nil && sandbox.Migration.State == api.Pending:
			// It may be on its way to To, and will have to come back.
			shift.moving++
		}
	}
	return shift
}

func (s *shift) add(sandbox *Sandbox) {
	latest := *cmp.Or(sandbox.Migration, &api.Migration{})
	failed := latest.State == api.Broken && latest.By == s.order.By
	switch {
	case sandbox.State == api.Stopping || (sandbox.Job && (!sandbox.Reruns || !s.order.Wanted.Force)):
		// It ends where it is.
		return
	case failed && !latest.Error.Retryable && (latest.Error.Field != "force" || !s.order.Wanted.Force):
		s.stuck++
		return
	case latest.State == api.Pending:
		s.underWay++
	case sandbox.State != api.Running && sandbox.State != api.Paused, failed && s.now.Sub(latest.EndedAt) < retryAfter:
	default:
		s.ready = append(s.ready, sandbox)
	}
	s.moving++
}

// next gives the same sandboxes until the log shows them under way, those that were tried least lately first.
func (s *shift) next() (moves []Move) {
	latest := func(sandbox *Sandbox) api.Migration { return *cmp.Or(sandbox.Migration, &api.Migration{}) }
	slices.SortFunc(s.ready, func(a, b *Sandbox) int {
		return cmp.Or(latest(a).EndedAt.Compare(latest(b).EndedAt), cmp.Compare(a.ID, b.ID))
	})
	for _, sandbox := range s.ready[:min(len(s.ready), max(movesAtOnce-s.underWay, 0))] {
		order := s.order
		order.Ref, order.After = sandbox.Ref, latest(sandbox).Generation
		moves = append(moves, Move{sandbox.Cell, order})
	}
	return moves
}

package core

import (
	"slices"
	"time"

	"godel.dev/godel/pkg/events"
)

// Next returns one decision that the state calls for by itself, or nothing when it is at rest.
// Call it until then after every input, and again at NextDeadline.
func (s *State) Next(now time.Time) []events.Event {
	next := s.begin(now)
	s.lastNext = next.now
	if !next.decideNext() {
		return nil
	}
	return next.out.Events
}

// decideNext does the most urgent thing that is due. Each call reports whether it has decided something.
func (s *step) decideNext() bool {
	return s.advanceMoves() ||
		s.advanceCaptures() ||
		s.failOrphanedFork() ||
		s.reconcile() ||
		s.replaceLost() ||
		s.updatePolicy() ||
		s.expire() ||
		s.enforceBudgets() ||
		s.placeNext() ||
		s.syncPools() ||
		s.sweep() ||
		s.sweepTemplates()
}

// NextDeadline is when time alone gives Next something to do, or zero.
func (s *State) NextDeadline(now time.Time) time.Time {
	var times []time.Time
	if sandbox := s.deadlines.first(); sandbox != nil {
		times = append(times, sandbox.Deadline)
	}
	if reserved := s.Sandboxes[s.FairShare.Reserved]; reserved != nil {
		_, until := reserved.holdsRoom(now)
		times = append(times, until)
	}
	if len(s.queues) > 0 && len(s.Directory.Notices) > 0 {
		// A new month has a new budget.
		year, month, _ := now.UTC().Date()
		times = append(times, time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC))
	}
	for id := range s.Captures {
		times = append(times, s.Catalog.Snapshots[id].CreatedAt.Add(CaptureTimeout))
	}
	times = append(times, s.retryAndMoveDeadlines()...)
	for _, sweep := range []time.Time{s.nextSweep, sweepTime(s.Catalog.NextExpiry)} {
		if !sweep.IsZero() {
			times = append(times, sweep)
		}
	}
	if len(times) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(times, time.Time.Compare)
}

// retryAndMoveDeadlines are those of retries, breakers and migrations. The passing of the first two is not
// logged, so they count until Next has seen it.
func (s *State) retryAndMoveDeadlines() (times []time.Time) {
	s.retries = slices.DeleteFunc(s.retries, func(sandbox *Sandbox) bool { return !sandbox.Attempts.NotBefore.After(s.lastNext) })
	for _, sandbox := range s.retries {
		times = append(times, sandbox.Attempts.NotBefore)
	}
	for _, count := range s.Breakers {
		if count.Until.After(s.lastNext) {
			times = append(times, count.Until)
		}
	}
	for _, move := range s.Moves {
		if move.Started == nil && !move.Deadline.IsZero() {
			times = append(times, move.Deadline)
		}
	}
	return times
}

package core

import (
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func nextGenerationNumber(view *api.Sandbox) int {
	if view.Migration != nil {
		return max(view.Generation, view.Migration.Generation) + 1
	}
	return view.Generation + 1
}

// floorOf is the weakest isolation of a later generation. A team's floor that was raised since the
// spawn holds for a sandbox that has reached it.
func (s *State) floorOf(sandbox *Sandbox) api.Isolation {
	if floor := s.Directory.Teams[sandbox.View.Team].Isolation; floor.AtLeast(sandbox.Request.Isolation) && sandbox.View.Isolation.AtLeast(floor) {
		return floor
	}
	return sandbox.Request.Isolation
}

// nextGeneration is the sandbox's next generation, queued to start as this one did.
func (s *step) nextGeneration(sandbox *Sandbox) *Sandbox {
	next, spawn := *sandbox, *sandbox.Request
	spawn.Isolation, next.Request = s.floorOf(sandbox), &spawn
	next.Attempts = events.PlacementAttempts{Prefer: sandbox.View.Backend, ExactTemplate: sandbox.Attempts.ExactTemplate}
	view := &next.View
	view.State, view.Reason, view.Generation, view.Node, view.Error = api.Queued, "", nextGenerationNumber(view), "", nil
	view.Isolation = spawn.Isolation
	view.Commit, view.Instance, view.Health, view.HealthCause, view.Work, view.JobResult = "", "", "", "", nil, nil
	view.StartedAt, view.LastAlive, view.Warm, view.Warnings = time.Time{}, time.Time{}, false, nil
	return &next
}

// nextFromSnapshot is the next generation, queued to start from a snapshot.
func (s *step) nextFromSnapshot(sandbox *Sandbox, snapshot string, origin Origin, filesOnly bool) *Sandbox {
	next := s.nextGeneration(sandbox)
	spawn, view := next.Request, &next.View
	startFrom(spawn, snapshot, origin.Request)
	spawn.FilesOnly, next.Provision.OrFiles, next.Provision.NewBranch = filesOnly, false, false
	// The snapshot has these files, as the sandbox has left them.
	spawn.Copy, spawn.HomeFiles = nil, nil
	next.Provision.Snapshot, next.Provision.Image = snapshot, origin.Image
	view.From, view.Template, view.Repo, view.Ref = snapshot, spawn.Template, spawn.Repo, spawn.Ref
	return next
}

// nextFromOwnSnapshot starts from one of the generation's own snapshots, with the memory if that can run.
func (s *step) nextFromOwnSnapshot(sandbox *Sandbox, snapshot string) *Sandbox {
	next := s.nextFromSnapshot(sandbox, snapshot, sandbox.origin(sandbox.Request), false)
	next.Provision.OrFiles = true
	return next
}

// startNextGeneration drops a generation, whose files are in a snapshot or no longer wanted, and queues the next.
func (s *step) startNextGeneration(old, next *Sandbox, cause api.Cause) {
	s.commandStop(control.StopOrder{Ref: old.ref(), Node: old.View.Node, Reason: api.ReasonRequested, Discard: true}, cause)
	s.enqueue(next, cause)
}

func (s *step) enqueue(next *Sandbox, cause api.Cause) {
	emit(s, events.SandboxQueued, about(next.View, cause), events.Admission{
		Sandbox: next.View, Request: *next.Request, Access: next.Access, Provision: next.Provision, StayPaused: next.StayPaused, Attempts: next.Attempts,
	})
}

// describeEnd says how a generation ended, for the view of the next. One that left no work passes on that of the one before.
func describeEnd(view api.Sandbox, reason api.Reason, fault *api.Error) *api.Ending {
	ended := &api.Ending{Generation: view.Generation, Backend: view.Backend, Node: view.Node, Reason: reason, Error: fault, Work: view.Work}
	if view.JobResult != nil {
		ended.Result = &api.JobResult{ExitCode: view.ExitCode, Signal: view.Signal, Output: view.Output}
	} else if view.Previous != nil {
		ended.Result = view.Previous.Result
	}
	if ended.Work == nil && view.Previous != nil {
		ended.Work = view.Previous.Work
	}
	return ended
}

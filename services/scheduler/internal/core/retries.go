package core

import (
	"cmp"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// Rerun is what the next attempt of a failed fork starts with.
type Rerun struct {
	Request   *api.Spawn       `json:"request"`
	Provision events.Provision `json:"provision"`
}

// keepForRetry is called at a sandbox's end, before its request is dropped.
func (s *Sandbox) keepForRetry() {
	switch view := &s.View; {
	case !view.Failed || view.Attempt == 0 || view.RetriedAs != "" || (view.Work != nil && view.Work.Removed):
		s.Rerun = nil
	case s.Request != nil:
		s.Rerun = &Rerun{s.Request, s.Provision}
	}
}

// nextAttempt is a new sandbox for the same task. The failed one keeps its output and its files.
func (s *step) nextAttempt(failed *api.Sandbox, rerun Rerun, retries int) events.Admission {
	id, spawn := s.freeID(failed.ID, s.now.UnixNano()), *rerun.Request
	if spawn.Repo != "" {
		spawn.Branch = api.DefaultBranch(id)
	}
	view := s.queuedView(id, s.Directory.Teams[failed.Team], failed.Member, &spawn)
	view.Parent, view.ForkIndex, view.TaskCount, view.HostAccess = failed.Parent, failed.ForkIndex, failed.TaskCount, failed.HostAccess
	view.Attempt, view.RetriesLeft, view.RetryOf = failed.Attempt+1, retries, failed.ID
	attempts := events.PlacementAttempts{Prefer: failed.Backend, ExactTemplate: true}
	if view.TaskCount > 0 {
		attempts.Lap = s.nextLap(view.Team, view.From)
	}
	view.Reason = s.initialReason(&placement.Workload{View: view, Request: &spawn, Provision: rerun.Provision, Attempts: attempts})
	return events.Admission{Sandbox: view, Request: spawn, Provision: rerun.Provision, Attempts: attempts}
}

// automaticRetry is the attempt that follows an end by itself, or nil. None follows one that someone has stopped.
func (s *step) automaticRetry(sandbox *Sandbox, ended *api.Sandbox) *events.Admission {
	if !ended.Failed || ended.RetriesLeft == 0 || ended.Reason == api.ReasonRequested || ended.Reason == api.ReasonCanceled ||
		s.Catalog.Snapshots[ended.From].State != api.Ready {
		return nil
	}
	next := s.nextAttempt(ended, Rerun{sandbox.Request, sandbox.Provision}, ended.RetriesLeft-1)
	// It shares a log entry with the two facts of the end. One with hundreds of KiB of headers must be retried on request.
	if encoded, _ := api.Marshal([]any{ended, ended, next}); api.Size(len(encoded)) > control.MaxEntrySize-64*api.KiB {
		return nil
	}
	return &next
}

func (s *step) retryRequested(request decision.Request) (outcome, error) {
	var retry api.Retry
	if err := request.Decode(&retry); err != nil {
		return outcome{}, err
	}
	sandbox, err := s.findSandbox(request, retry.ID)
	if err != nil {
		return outcome{}, err
	}
	if err := s.checkRetry(request, sandbox); err != nil {
		return outcome{}, err
	}
	spawn, provision := *sandbox.Rerun.Request, sandbox.Rerun.Provision
	spawn.Timeout = cmp.Or(retry.Timeout, spawn.Timeout)
	// The team's floor may have been raised since.
	if floor := request.Settings.Isolation; !spawn.Isolation.AtLeast(floor) {
		spawn.Isolation = floor
	}
	if provision.Volumes, err = s.volumeUses(request.Team, spawn.Volume); err != nil {
		return outcome{}, err
	}
	next := s.nextAttempt(&sandbox.View, Rerun{&spawn, provision}, retry.Retries)
	if err := s.checkAdmission(&placement.Workload{View: next.Sandbox, Request: &spawn, Provision: provision, Attempts: next.Attempts}, 0); err != nil {
		return outcome{}, err
	}
	emit(s, events.SandboxQueued, about(next.Sandbox, request.Cause), next)
	return outcome{sandbox: next.ID}, nil
}

func (s *step) checkRetry(request decision.Request, sandbox *Sandbox) error {
	switch view := &sandbox.View; {
	case view.Attempt == 0:
		return api.Errorf(api.CodeConflict, "sandbox %s is no fork with a command, so it has no snapshot to start from again; spawn it anew", view.ID)
	case view.RetriedAs != "":
		return api.Errorf(api.CodeConflict, "sandbox %s has been retried already, as %s", view.ID, view.RetriedAs)
	case !view.Failed:
		return api.Errorf(api.CodeConflict, "sandbox %s has not failed; it is %s", view.ID, view.State)
	case sandbox.Rerun == nil:
		return api.Errorf(api.CodeNotFound, "sandbox %s has expired or was discarded, and its task with it; fork again", view.ID)
	case s.Catalog.Snapshots[view.From].State != api.Ready:
		return api.Errorf(api.CodeNotFound, "snapshot %s, from which the task starts, has failed or expired or was removed; fork again", view.From)
	}
	return request.Actor.CheckEntry(&sandbox.View)
}

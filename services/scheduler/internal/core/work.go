package core

import (
	"cmp"
	"slices"
	"time"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// WorkTimeout is how long a node has to report git's view of the files that it has saved.
const WorkTimeout = 20 * time.Minute

// awaitsFiles reports whether an ended sandbox's files may still be on its node, and nowhere else.
func (s *Sandbox) awaitsFiles() bool {
	view := &s.View
	return view.Unsaved() || (view.State.Ended() && view.Reason == api.ReasonLost && view.Work == nil && view.Node != "")
}

// isKept reports whether an ended sandbox has something that a request or an expiry may yet be about.
func (s *Sandbox) isKept() bool {
	view := &s.View
	isRemoved := view.Work != nil && view.Work.Removed
	// If one with a name were forgotten early, the name would mean an older sandbox again. A failed fork may be retried.
	isWanted := view.Work.IsWorthKeeping() || view.Name != "" || (view.Failed && view.Attempt > 0)
	return view.Unsaved() || (isWanted && !isRemoved) || catalog.BlobBytes(view) > 0
}

// indexEnded gives a sandbox the deadline of its work, or else has it forgotten in time.
func (s *State) indexEnded(sandbox *Sandbox) {
	view := &sandbox.View
	switch s.Catalog.CountBlobs(view); {
	case !sandbox.isKept():
		place, _ := slices.BinarySearchFunc(s.sandboxExpiry, view.EndedAt.Add(1), func(other *Sandbox, at time.Time) int { return other.View.EndedAt.Compare(at) })
		s.sandboxExpiry = slices.Insert(s.sandboxExpiry, place, sandbox)
	case view.Unsaved():
	case view.Work == nil:
		sandbox.Deadline = view.EndedAt.Add(api.Retention)
	case view.Work.Pending:
		sandbox.Deadline = view.EndedAt.Add(WorkTimeout)
	default:
		sandbox.Deadline = view.Work.KeptUntil
	}
	if !sandbox.Deadline.IsZero() {
		s.deadlines.add(sandbox)
	}
}

// onEndedAgain takes git's view of saved files, a save that was tried again, or that of a node which was given up.
func (s *step) onEndedAgain(sandbox *Sandbox, report control.EndReport) {
	view := sandbox.View
	switch isPending := report.Work != nil && report.Work.Pending; {
	case isPending:
	case view.Work != nil && view.Work.Pending:
		s.finishWork(sandbox, report.Work, "its node no longer has the sandbox")
	case sandbox.awaitsFiles() && report.Work != nil:
		if view.Work = report.Work; sandbox.View.Unsaved() {
			view.Error = nil
		}
		if saved := s.finalSnapshot(sandbox); saved.State == api.Ready {
			view.Snapshot = saved.ID
		}
		emit(s, events.SandboxSaved, about(view, sandbox.SpawnCause), view)
	case report.Snapshot == nil && s.Captures[sandbox.Saving] != nil:
		s.failSnapshot(s.Catalog.Snapshots[sandbox.Saving], api.Errorf(api.CodeNotFound, "node %s no longer has the sandbox", view.Node))
	}
}

// finishWork replaces work that is pending. Without any, why says what became of it.
func (s *step) finishWork(sandbox *Sandbox, work *api.Work, why string) {
	view := sandbox.View
	view.Work = cmp.Or(work, &api.Work{Changed: true, Error: why})
	fact := events.SandboxSaved
	if view.IsJob() {
		fact = events.SandboxFinished
	}
	emit(s, fact, about(view, sandbox.SpawnCause), view)
}

// expireWork acts on the deadline of an ended sandbox.
func (s *step) expireWork(sandbox *Sandbox) {
	if !sandbox.View.Finished() {
		s.finishWork(sandbox, nil, "its node did not report within "+WorkTimeout.String())
		return
	}
	s.removeWork(sandbox.View, events.SandboxExpired, api.Cause{})
}

// removeWork gives up an ended sandbox's files, and git's view of them.
func (s *step) removeWork(view api.Sandbox, fact events.Type[api.Sandbox], cause api.Cause) {
	snapshot := s.Catalog.Snapshots[view.Snapshot]
	view.Snapshot, view.Work = "", new(*cmp.Or(view.Work, &api.Work{}))
	view.Work.Removed, view.Work.KeptUntil, view.Work.Bytes = true, s.now, 0
	emit(s, fact, about(view, cause), view)
	if snapshot.State == api.Ready && !s.isBeingRestored(snapshot.ID) {
		emitSnapshot(s, events.SnapshotRemoved, snapshot, cause)
	}
}

// pulledRequested starts the time for which the work is still kept.
func (s *step) pulledRequested(request decision.Request) (outcome, error) {
	var target api.Target
	if err := api.DecodeRequest(request.Event.Data, &target); err != nil {
		return outcome{}, err
	}
	sandbox, err := s.findSandbox(request, target.ID)
	if err != nil {
		return outcome{}, err
	}
	view, fact := sandbox.View, events.RequestRepeated
	if view.Unpulled() && view.Finished() {
		view.Work, fact = new(*view.Work), events.SandboxPulled
		view.Work.KeptUntil = s.now.Add(api.Retention)
	}
	emit(s, fact, about(view, request.Cause), view)
	return outcome{sandbox: view.ID}, nil
}

func (s *step) discard(sandbox *Sandbox, cause api.Cause) error {
	view := sandbox.View
	switch node := s.node(view.Node); {
	case !view.Finished():
		return api.FieldErrorf(api.CodeConflict, "discard", "is only for a sandbox that has ended, and %s has not; stop it first", view.ID)
	case view.Reason == api.ReasonDiscarded || (view.Work != nil && view.Work.Removed):
		emit(s, events.RequestRepeated, about(view, cause), view)
	case !view.Unsaved():
		s.removeWork(view, events.SandboxDiscarded, cause)
	case node.Silent && !node.Lost:
		return api.Errorf(api.CodeUnavailable, "node %s has the files and does not answer; try again when it is back or has been given up", view.Node)
	default:
		view.Reason, view.Error = api.ReasonDiscarded, api.Errorf(api.CodeNotFound, "the work could not be saved, and was discarded on request")
		s.removeWork(view, events.SandboxDiscarded, cause)
		s.commandStop(control.StopOrder{Ref: sandbox.ref(), Node: view.Node, Reason: view.Reason, Discard: true}, cause)
	}
	return nil
}

// branchHolder returns the sandbox that last pushed to the branch which view names, if no user had moved it.
func (s *State) branchHolder(view *api.Sandbox) *control.BranchHolder {
	if view.Branch == api.DefaultBranch(view.ID) {
		return nil
	}
	var last *Sandbox
	for _, sandbox := range s.Sandboxes {
		if other := &sandbox.View; other.Branch == view.Branch && other.Repo == view.Repo && other.Team == view.Team && other.Work != nil && other.Work.Pushed &&
			(last == nil || cmp.Or(other.EndedAt.Compare(last.View.EndedAt), byOrder(sandbox, last)) > 0) {
			last = sandbox
		}
	}
	if last == nil || !last.View.Work.HoldsBranch {
		return nil
	}
	return &control.BranchHolder{ID: last.View.ID, Commit: last.View.Work.Commit, Yields: !last.View.Succeeded() || !last.View.CreatedAt.After(view.CreatedAt)}
}

// lastSnapshotOf returns the id of the snapshot with the files that a sandbox ended with.
func (s *step) lastSnapshotOf(request decision.Request, id string) (string, error) {
	if view := s.viewOf(id); request.CanSee(view) {
		switch {
		case !view.State.Ended():
			return "", api.FieldErrorf(api.CodeConflict, "from", "sandbox %s is %s; wait for its end, or fork it", id, view.State)
		case view.Snapshot != "":
			return view.Snapshot, nil
		}
		return "", api.FieldErrorf(api.CodeNotFound, "from", "the files of sandbox %s are not kept", id)
	}
	// One without changes is forgotten before its snapshot expires.
	var last api.Snapshot
	for _, snapshot := range s.Catalog.Snapshots {
		if snapshot.Sandbox == id && snapshot.Occasion == api.ForStop && snapshot.State == api.Ready && snapshot.Team == request.Team &&
			request.Sees(snapshot.Member) && cmp.Or(snapshot.CreatedAt.Compare(last.CreatedAt), cmp.Compare(snapshot.ID, last.ID)) > 0 {
			last = snapshot
		}
	}
	if last.ID == "" {
		return "", api.FieldErrorf(api.CodeNotFound, "from", "there is no sandbox %.80q whose files are kept; `godel ls -a` lists them", id)
	}
	return last.ID, nil
}

// checkRoomForWork refuses a sandbox of a team that is over its storage, since the files at an end are never refused.
func (s *State) checkRoomForWork(team string) error {
	if limit, taken := s.Directory.Teams[team].MaxStorage, s.Catalog.Of(team).StorageUsed(); limit > 0 && taken > limit {
		return api.Errorf(api.CodeOverQuota, "team %s keeps %s, which is over its max_storage of %s; remove ended sandboxes' files with `godel rm --discard`, "+
			"or snapshots, templates or volumes, or have it raised", team, taken.Rough(), limit)
	}
	return nil
}

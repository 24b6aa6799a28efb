package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

const (
	// CaptureTimeout is how long a node has to store a snapshot.
	CaptureTimeout = time.Hour
	// failureLifetime is how long a snapshot that failed stays listed.
	failureLifetime = 24 * time.Hour
	// Snapshots and templates expire at full hours, so that a search for them is rare. One entry holds sweepBatch.
	sweepInterval, sweepBatch = time.Hour, 16
)

// Origin is the sandbox that a snapshot was taken of, as far as one that starts from it needs to know.
type Origin struct {
	Request *api.Spawn `json:"request"`
	Image   bool       `json:"image,omitempty"`
	// Host says that it reached the host. Only those with the host grant may then start from it, and so get its variables.
	Host bool `json:"host,omitempty"`
}

func (s *Sandbox) origin(request *api.Spawn) Origin {
	return Origin{Request: request, Image: s.Provision.Image, Host: api.Caller{}.CheckEntry(&s.View) != nil}
}

// Capture is a snapshot that is pending.
type Capture struct {
	Node  string    `json:"node"`
	Cause api.Cause `json:"cause"`
	// Commanded is false again after the node restarts.
	Commanded bool `json:"commanded,omitempty"`
	// Late says that it was asked for after the sandbox's end, whose files were then still on the node.
	Late bool `json:"late,omitempty"`
}

func (s *State) applySnapshot(event events.Event, snapshot api.Snapshot) {
	delete(s.Captures, snapshot.ID)
	switch sandbox := s.Sandboxes[snapshot.Sandbox]; {
	case event.Type == events.SnapshotRequested.Name && sandbox != nil:
		s.Captures[snapshot.ID] = &Capture{Node: sandbox.View.Node, Cause: event.Cause, Late: sandbox.View.State.Ended()}
		s.Origins[snapshot.ID] = sandbox.origin(sandbox.Request)
		switch {
		case snapshot.Occasion == api.ForPause || snapshot.Occasion == api.ForStop:
			sandbox.Saving = snapshot.ID
		case snapshot.Occasion == api.ForCheckpoint:
			sandbox.CheckpointedAt = snapshot.CreatedAt
		case snapshot.Occasion == api.ForMigration && snapshot.Template != sandbox.View.Template:
			s.Origins[snapshot.ID] = sandbox.origin(s.withTemplate(sandbox, snapshot.Template))
		}
	case event.Type != events.SnapshotCreated.Name:
		delete(s.Origins, snapshot.ID)
	}
	if event.Type == events.SnapshotFailed.Name {
		s.orphanedForks = append(s.orphanedForks, snapshot.Forks...)
	}
	s.noteExpiry(snapshot)
}

func (s *State) noteExpiry(snapshot api.Snapshot) {
	if due := sweepTime(snapshot.ExpiresAt); !due.IsZero() && (s.nextSweep.IsZero() || due.Before(s.nextSweep)) {
		s.nextSweep = due
	}
}

func sweepTime(expiry time.Time) time.Time {
	if expiry.IsZero() {
		return time.Time{}
	}
	return expiry.Add(sweepInterval - 1).Truncate(sweepInterval)
}

func (s *step) canSnapshot(sandbox *Sandbox) bool {
	return s.node(sandbox.View.Node).Capabilities.Snapshots
}

// newSnapshot describes one that is not yet in the log.
func (s *step) newSnapshot(sandbox *Sandbox, occasion api.Occasion, filesOnly bool) api.Snapshot {
	view := &sandbox.View
	memory := !filesOnly && s.node(view.Node).Capabilities.Memory
	return api.Snapshot{
		ID: api.SnapshotPrefix + eventwire.DeriveID(view.ID, s.Applied, s.now.UnixNano())[:16], Team: view.Team, Member: view.Member,
		State: api.Pending, Occasion: occasion, Sandbox: view.ID, Generation: view.Generation, Parent: view.From,
		Backend: view.Backend, Template: view.Template, Repo: view.Repo, Commit: view.Commit,
		CreatedAt: s.now, ExpiresAt: s.now.Add(api.Retention), SnapshotContent: api.SnapshotContent{Holds: api.Holding(memory)},
	}
}

func emitSnapshot(s *step, kind events.Type[api.Snapshot], snapshot api.Snapshot, cause api.Cause) {
	emit(s, kind, events.Meta{Subject: snapshot.Sandbox, Team: snapshot.Team, Cause: cause}, snapshot)
}

// storageLeft is how much more a team may store, or 0 for any amount. With none left it is one byte.
func (s *State) storageLeft(team string) api.Size {
	if limit := s.Directory.Teams[team].MaxStorage; limit > 0 {
		return max(limit-s.Catalog.Of(team).StorageUsed(), 1)
	}
	return 0
}

// checkStorage is why the team cannot store that much more, or nil.
func (s *State) checkStorage(team string, more api.Size) *api.Error {
	if limit, taken := s.Directory.Teams[team].MaxStorage, s.Catalog.Of(team).StorageUsed(); limit > 0 && more > 0 && taken+more > limit {
		return api.Errorf(api.CodeOverQuota, "team %s keeps %s of its max_storage of %s; remove snapshots, templates or volumes, or have it raised", team, taken.Rough(), limit)
	}
	return nil
}

// findCapturable finds the sandbox of a request that takes a snapshot.
func (s *step) findCapturable(request decision.Request, id string) (*Sandbox, error) {
	sandbox, err := s.findLive(request, id)
	if err != nil {
		return nil, err
	}
	if !s.canSnapshot(sandbox) {
		return nil, api.Errorf(api.CodeUnsupported, "node %s cannot take snapshots", sandbox.View.Node)
	}
	return sandbox, nil
}

// findEnterable is findCapturable for a request that copies the sandbox, or changes what it runs.
func (s *step) findEnterable(request decision.Request, id string) (*Sandbox, error) {
	sandbox, err := s.findCapturable(request, id)
	if err != nil {
		return nil, err
	}
	return sandbox, request.Actor.CheckEntry(&sandbox.View)
}

func (s *step) snapshotRequested(request decision.Request) (outcome, error) {
	var wanted api.NewSnapshot
	if err := request.Decode(&wanted); err != nil {
		return outcome{}, err
	}
	sandbox, err := s.findEnterable(request, wanted.ID)
	if err != nil {
		return outcome{}, err
	}
	if _, taken := s.Catalog.Snapshot(request.Team, wanted.Name); taken {
		return outcome{}, api.FieldErrorf(api.CodeConflict, "name", "there is a snapshot %q already; remove it, or choose another name", wanted.Name)
	}
	snapshot := s.newSnapshot(sandbox, api.ForRequest, wanted.FilesOnly)
	if snapshot.Name = wanted.Name; wanted.Name != "" {
		snapshot.ExpiresAt = time.Time{}
	}
	emitSnapshot(s, events.SnapshotRequested, snapshot, request.Cause)
	return outcome{snapshot: snapshot.ID}, nil
}

// visibleSnapshot finds one that the caller may see.
func (s *step) visibleSnapshot(request decision.Request, field, name string) (api.Snapshot, error) {
	snapshot, found := s.Catalog.Snapshot(request.Team, name)
	if !found || !request.Sees(snapshot.Member) {
		return snapshot, catalog.NoSnapshot(field, name)
	}
	return snapshot, nil
}

func (s *step) readySnapshot(request decision.Request, field, name string) (api.Snapshot, error) {
	snapshot, err := s.visibleSnapshot(request, field, name)
	if err != nil {
		return snapshot, err
	}
	if snapshot.State != api.Ready {
		return snapshot, api.FieldErrorf(api.CodeConflict, field, "snapshot %s is %s", name, snapshot.State)
	}
	if s.Origins[snapshot.ID].Host && !request.Actor.Host {
		return snapshot, api.FieldErrorf(api.CodeForbidden, field, "snapshot %s is of a sandbox that reached the host, so starting from it needs the host grant", name)
	}
	return snapshot, nil
}

func (s *step) removeSnapshot(request decision.Request) error {
	var named api.Named
	if err := api.DecodeRequest(request.Event.Data, &named); err != nil {
		return err
	}
	snapshot, err := s.visibleSnapshot(request, "name", named.Name)
	if err != nil {
		return err
	}
	if snapshot.State == api.Pending || s.isBeingRestored(snapshot.ID) {
		return api.FieldErrorf(api.CodeConflict, "name", "snapshot %s is still being taken or restored; try again when that is done", named.Name)
	}
	emitSnapshot(s, events.SnapshotRemoved, snapshot, request.Cause)
	return nil
}

func (s *State) isBeingRestored(id string) bool {
	for pending := range s.Captures {
		if s.Catalog.Snapshots[pending].Restores == id {
			return true
		}
	}
	return false
}

// advanceCaptures commands one pending snapshot, or fails one that can no longer come.
func (s *step) advanceCaptures() bool {
	for _, id := range slices.Sorted(maps.Keys(s.Captures)) {
		capture, snapshot := s.Captures[id], s.Catalog.Snapshots[id]
		ref := control.Ref{ID: snapshot.Sandbox, Generation: snapshot.Generation}
		switch sandbox := s.find(capture.Node, ref); {
		case sandbox == nil || (sandbox.View.State.Ended() && (!capture.Late || !sandbox.awaitsFiles())):
			s.failSnapshot(snapshot, api.Errorf(api.CodeNotRunning, "sandbox %s ended, or was restored, before its snapshot was taken", ref.ID))
		case s.now.Sub(snapshot.CreatedAt) >= CaptureTimeout:
			s.failSnapshot(snapshot, api.Errorf(api.CodeTimeout, "node %s did not store the snapshot within %s", capture.Node, CaptureTimeout))
		case !capture.Commanded && snapshot.Occasion != api.ForStop:
			emit(s, control.SnapshotCommand, events.Meta{Subject: ref.ID, Cause: capture.Cause}, control.SnapshotOrder{Ref: ref, Node: capture.Node, Capture: s.captureOrder(snapshot)})
		default:
			continue
		}
		return true
	}
	return false
}

func (s *State) captureOrder(snapshot api.Snapshot) control.Capture {
	capture := control.Capture{
		Snapshot: snapshot.ID, Memory: snapshot.HoldsMemory(),
		OrFiles:  snapshot.Occasion == api.ForPause || snapshot.Occasion == api.ForRestore || snapshot.Occasion == api.ForMigration,
		Restores: snapshot.Restores, RestoresFilesOnly: snapshot.RestoresFilesOnly,
	}
	if !s.isNeverRefused(snapshot) {
		capture.Room = s.storageLeft(snapshot.Team)
	}
	if move := s.Moves[snapshot.Sandbox]; move != nil && move.Snapshot == snapshot.ID {
		capture.Departure = &control.Departure{Force: move.Wanted.Force, Timeout: cmp.Or(move.Wanted.Timeout, api.DefaultMigrateTimeout), Rebase: move.Rebase}
	}
	return capture
}

// isNeverRefused reports whether a snapshot may pass its team's quota, since it has the only copy of someone's work.
func (s *State) isNeverRefused(snapshot api.Snapshot) bool {
	sandbox := s.Sandboxes[snapshot.Sandbox]
	return snapshot.Occasion == api.ForStop && sandbox != nil && sandbox.Provision.Recipe == nil
}

func (s *step) failSnapshot(snapshot api.Snapshot, fault *api.Error) {
	snapshot.State, snapshot.Error, snapshot.ExpiresAt = api.Broken, fault, s.now.Add(failureLifetime)
	s.settled = snapshot
	emitSnapshot(s, events.SnapshotFailed, snapshot, s.Captures[snapshot.ID].Cause)
}

// settleSnapshot makes a pending snapshot ready or failed, and reports whether it was pending on that node.
func (s *step) settleSnapshot(node string, report control.SnapshotReport, isUnpulled bool) bool {
	capture, snapshot := s.Captures[report.Snapshot], s.Catalog.Snapshots[report.Snapshot]
	if capture == nil || capture.Node != node {
		return false
	}
	fault := report.Error
	if fault == nil && !s.isNeverRefused(snapshot) {
		// Snapshots that were taken together may each have fitted alone.
		fault = s.checkStorage(snapshot.Team, api.Size(report.AddedBytes))
	}
	if fault != nil {
		s.failSnapshot(snapshot, fault)
		return true
	}
	if snapshot.State, snapshot.SnapshotContent = api.Ready, report.SnapshotContent; isUnpulled {
		snapshot.ExpiresAt = time.Time{}
	}
	s.settled = snapshot
	emitSnapshot(s, events.SnapshotCreated, snapshot, capture.Cause)
	s.countStorage(snapshot.Team, snapshot.Backend, s.Catalog.Of(snapshot.Team).Storage.Bytes+report.AddedBytes)
	return true
}

func (s *step) onSnapshotStored(node string, report control.SnapshotReport) {
	if !s.settleSnapshot(node, report, false) {
		return
	}
	capture, snapshot := s.Captures[report.Snapshot], s.settled
	sandbox := s.find(node, control.Ref{ID: snapshot.Sandbox, Generation: snapshot.Generation})
	switch {
	case sandbox == nil || (sandbox.View.State != api.Running && sandbox.View.State != api.Paused):
	case report.Fetched && snapshot.Restores != "":
		s.completeRestore(sandbox, snapshot, capture.Cause)
	case (sandbox.Saving == snapshot.ID || snapshot.Occasion == api.ForCheckpoint) && snapshot.State == api.Ready:
		view := sandbox.View
		if earlier := s.Catalog.Snapshots[view.Snapshot]; isCheckpoint(earlier) && !s.isBeingRestored(earlier.ID) {
			emitSnapshot(s, events.SnapshotRemoved, earlier, capture.Cause)
		}
		view.Snapshot = snapshot.ID
		emit(s, events.SandboxSaved, about(view, capture.Cause), view)
	}
}

func (s *step) countStorage(team, backend string, bytes int64) {
	if before := s.Catalog.Of(team).Storage; bytes != before.Bytes {
		storage := api.Storage{Organisation: s.Directory.Teams[team].Organisation, Team: team, Backend: cmp.Or(backend, before.Backend), Bytes: bytes}
		emit(s, events.StorageChanged, events.Meta{Team: team}, storage)
	}
}

func (s *step) onStorageMeasured(report control.StorageReport) {
	if _, known := s.Directory.Teams[report.Team]; known {
		s.countStorage(report.Team, "", report.Bytes+max(s.Catalog.Of(report.Team).Storage.Bytes-report.Counted, 0))
	}
}

// sweep removes some of the snapshots that have expired. What a sandbox still needs of one stays in the store.
func (s *step) sweep() bool {
	if s.nextSweep.IsZero() || s.nextSweep.After(s.now) {
		return false
	}
	if len(s.expired) == 0 {
		s.nextSweep = time.Time{}
		for id, snapshot := range s.Catalog.Snapshots {
			if due := sweepTime(snapshot.ExpiresAt); !due.IsZero() && !due.After(s.now) && s.isBeingRestored(id) {
				s.noteExpiry(api.Snapshot{ExpiresAt: s.now.Add(time.Second)})
			} else if s.noteExpiry(snapshot); !due.IsZero() && !due.After(s.now) {
				s.expired = append(s.expired, id)
			}
		}
		slices.Sort(s.expired)
	}
	for ; len(s.expired) > 0 && len(s.out.Events) < sweepBatch; s.expired = s.expired[1:] {
		emitSnapshot(s, events.SnapshotRemoved, s.Catalog.Snapshots[s.expired[0]], api.Cause{})
	}
	return !s.out.IsEmpty()
}

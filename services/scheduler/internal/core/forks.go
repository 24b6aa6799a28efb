package core

import (
	"cmp"
	"maps"
	"strconv"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// laidOver returns base with the entries of top, changing neither.
func laidOver(base, top map[string]string) map[string]string {
	if len(base) == 0 {
		return top
	}
	merged := maps.Clone(base)
	maps.Copy(merged, top)
	return merged
}

// takeFilesOf makes a request start from a snapshot, whose own request says where those files came from.
func takeFilesOf(spawn *api.Spawn, snapshot string, origin *api.Spawn) {
	spawn.Push = spawn.Push && spawn.Repo == origin.Repo
	spawn.GitName, spawn.GitEmail = cmp.Or(spawn.GitName, origin.GitName), cmp.Or(spawn.GitEmail, origin.GitEmail)
	spawn.User = cmp.Or(spawn.User, origin.User)
	spawn.From, spawn.Template, spawn.Repo, spawn.Ref, spawn.Dirty = snapshot, origin.Template, origin.Repo, origin.Ref, false
}

// forkRequested queues the children at once. They start when the snapshot is ready, and fail if it does.
func (s *step) forkRequested(request asked) (string, error) {
	var fork api.Fork
	if err := decode(request, &fork); err != nil {
		return "", err
	}
	parent, err := s.capturable(request, fork.ID)
	if err != nil {
		return "", err
	}
	snapshot, like := s.newSnapshot(parent, api.ForFork, fork.FilesOnly), *parent.Request
	spawn := api.Spawn{
		Command: fork.Command, Mount: like.Mount, Tool: like.Tool, Volume: like.Volume, Allow: like.Allow, Secret: like.Secret,
		Header: like.Header, Note: like.Note, User: like.User, OnExpiry: like.OnExpiry,
		Backend: like.Backend, Isolation: like.Isolation,
		Resources: like.Resources, Priority: like.Priority, TTL: cmp.Or(fork.TTL, like.TTL), Label: laidOver(like.Label, fork.Label),
	}
	if snapshot.HoldsMemory() {
		spawn.Backend = snapshot.Backend
	}
	if len(fork.Command) == 0 {
		spawn.IdleTimeout = like.IdleTimeout
	}
	if len(fork.Command)+len(like.Command) == 0 {
		spawn.Upkeep = like.Upkeep
	}
	if err := spawn.Validate(); err != nil {
		return "", err
	}
	if _, err := confine(request, &spawn); err != nil {
		return "", err
	}
	takeFilesOf(&spawn, snapshot.ID, &like)
	provision := events.Provision{Snapshot: snapshot.ID, Image: parent.Provision.Image, Volumes: parent.Provision.Volumes}
	var children []events.Admission
	for index := range max(fork.Count, 1) {
		spawn.Env = laidOver(laidOver(like.Env, fork.Env), map[string]string{"GODEL_FORK_INDEX": strconv.Itoa(index)})
		child, err := s.admission(request, index, spawn, nil, provision, events.PlacementAttempts{Prefer: parent.View.Backend, ExactTemplate: parent.Attempts.ExactTemplate})
		if err != nil {
			return "", err
		}
		child.Parent, child.Reason = parent.View.ID, api.ReasonNoSnapshot
		children, snapshot.Forks = append(children, child), append(snapshot.Forks, child.ID)
	}
	emitSnapshot(s, events.SnapshotRequested, snapshot, request.cause)
	for _, child := range children {
		emit(s, events.SandboxQueued, about(child.Sandbox, request.cause), child)
	}
	if control.EncodedSize(s.events...) > control.MaxEntrySize-8*api.KiB {
		s.events = nil
		return "", api.FieldErrorf(api.CodeTooLarge, "count", "%d children with such a command and variables are too many at once; fork in parts", len(children))
	}
	return snapshot.ID, nil
}

func (s *step) failOrphan() {
	for ; len(s.orphans) > 0; s.orphans = s.orphans[1:] {
		if orphan := s.Sandboxes[s.orphans[0]]; orphan != nil && orphan.View.State == api.Queued {
			view := orphan.View
			view.Reason, view.Error = api.ReasonStartFailed, s.Catalog.Snapshots[view.From].Error
			s.end(orphan, view, orphan.Spawned)
			return
		}
	}
}

// restoreRequested first has the node fetch the snapshot, and save what it will replace. Until both
// have been tried the sandbox stays as it is.
func (s *step) restoreRequested(request asked) (string, error) {
	var restore api.Restore
	if err := decode(request, &restore); err != nil {
		return "", err
	}
	sandbox, err := s.capturable(request, restore.ID)
	if err != nil {
		return "", err
	}
	if sandbox.View.IsJob() {
		return "", api.Errorf(api.CodeConflict, "sandbox %s is a job, which a restore would end; spawn from the snapshot instead", sandbox.View.ID)
	}
	target, err := s.readySnapshot(request, "snapshot", restore.Snapshot)
	if err == nil {
		err = cmp.Or(s.overBudget(&sandbox.View), s.whyNever(s.successor(sandbox, target.ID, s.Origins[target.ID], restore.FilesOnly)))
	}
	if err != nil {
		return "", err
	}
	undo := s.newSnapshot(sandbox, api.ForRestore, false)
	undo.Restores, undo.RestoresFilesOnly = target.ID, restore.FilesOnly
	emitSnapshot(s, events.SnapshotRequested, undo, request.cause)
	return undo.ID, nil
}

// rewind gives the next generation the room that the old one had, if the node can run it.
func (s *step) rewind(sandbox *Sandbox, undo api.Snapshot, cause api.Cause) {
	next, node := s.successor(sandbox, undo.Restores, s.Origins[undo.Restores], undo.RestoresFilesOnly), s.node(sandbox.View.Node)
	if next.View.Snapshot = ""; undo.State == api.Ready {
		next.View.Snapshot = undo.ID
	}
	next.Spawned, next.StayPaused = cause, ""
	s.succeed(sandbox, next, cause)
	if len(s.candidates([]*Node{node}, next)) > 0 {
		s.start(next, node)
	}
}

// movable returns the next generation of a paused sandbox whose files are all in a snapshot, or nil.
func (s *step) movable(sandbox *Sandbox) *Sandbox {
	if view := &sandbox.View; view.State != api.Paused || view.Snapshot == "" || view.Snapshot != sandbox.Saving {
		return nil
	}
	return s.continuation(sandbox, sandbox.View.Snapshot)
}

// rescue starts a paused sandbox anew after its guest was lost, and reports whether it could.
func (s *step) rescue(sandbox *Sandbox) bool {
	next := s.movable(sandbox)
	if next == nil {
		return false
	}
	next.StayPaused = sandbox.View.Reason
	s.succeed(sandbox, next, sandbox.Spawned)
	return true
}

// resume lets a paused sandbox go on where it is, unless its node is silent and another can take it.
func (s *step) resume(sandbox *Sandbox, cause api.Cause) {
	if next := s.movable(sandbox); next != nil && s.node(sandbox.View.Node).Silent && s.best(s.candidates(s.sortedNodes(), next), next) != nil {
		next.StayPaused = ""
		s.succeed(sandbox, next, cause)
		return
	}
	view := sandbox.View
	view.State, view.Reason = api.Running, ""
	emit(s, events.SandboxResumed, about(view, cause), view)
	s.commandPause(sandbox, false, cause)
}

func (s *step) idled(node string, report control.IdleReport) {
	switch sandbox := s.find(node, report.Ref); {
	case sandbox == nil:
	case report.Idle && sandbox.View.State == api.Running && s.node(node).Capabilities.Pause:
		s.pause(sandbox, api.ReasonIdle, sandbox.Spawned)
	case !report.Idle && sandbox.View.State == api.Paused && sandbox.View.Reason == api.ReasonIdle:
		// Over its budget it is paused again at once, for that reason.
		s.resume(sandbox, sandbox.Spawned)
	}
}

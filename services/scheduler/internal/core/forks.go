package core

import (
	"cmp"
	"strconv"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// forkRequested queues the children at once. They start when the snapshot is ready, and fail if it does.
func (s *step) forkRequested(request decision.Request) (outcome, error) {
	var fork api.Fork
	if err := request.Decode(&fork); err != nil {
		return outcome{}, err
	}
	parent, err := s.findEnterable(request, fork.ID)
	if err != nil {
		return outcome{}, err
	}
	snapshot, original := s.newSnapshot(parent, api.ForFork, fork.FilesOnly), *parent.Request
	spawn := api.Spawn{
		Command: fork.Command, Mount: original.Mount, Tool: original.Tool, Volume: original.Volume, Allow: original.Allow, Secret: original.Secret,
		Header: original.Header, Note: original.Note, User: original.User, Nested: original.Nested, OnExpiry: original.OnExpiry,
		Backend: original.Backend, Isolation: original.Isolation, Ephemeral: original.Ephemeral,
		Resources: original.Resources, Priority: original.Priority, TTL: cmp.Or(fork.TTL, original.TTL), Label: decision.Merged(original.Label, fork.Label),
	}
	if snapshot.HoldsMemory() {
		spawn.Backend = snapshot.Backend
	}
	if len(fork.Command) == 0 {
		spawn.IdleTimeout = original.IdleTimeout
	}
	if len(fork.Command)+len(original.Command) == 0 {
		spawn.Upkeep = original.Upkeep
	}
	// The parent's headers are encrypted by now, and a long command is stored.
	checked := spawn
	checked.Command, _ = control.SplitCommand(spawn.Command)
	checked.Header = nil
	if err := checked.Validate(); err != nil {
		return outcome{}, err
	}
	if _, err := applyTeamLimits(request, &spawn); err != nil {
		return outcome{}, err
	}
	startFrom(&spawn, snapshot.ID, &original)
	provision := events.Provision{Snapshot: snapshot.ID, Image: parent.Provision.Image, Volumes: parent.Provision.Volumes}
	var children []events.Admission
	for index := range max(fork.Count, 1) {
		spawn.Env = decision.Merged(decision.Merged(original.Env, map[string]string{"GODEL_FORK_INDEX": strconv.Itoa(index)}), fork.Env)
		child, err := s.admit(request, index, spawn, parent.Access, provision, events.PlacementAttempts{Prefer: parent.View.Backend, ExactTemplate: parent.Attempts.ExactTemplate})
		if err != nil {
			return outcome{}, err
		}
		child.Parent, child.ForkIndex, child.Reason = parent.View.ID, &index, api.ReasonNoSnapshot
		// Files that were copied from the host are in the snapshot.
		child.HostAccess = child.HostAccess || parent.View.HostAccess
		children, snapshot.Forks = append(children, child), append(snapshot.Forks, child.ID)
	}
	emitSnapshot(s, events.SnapshotRequested, snapshot, request.Cause)
	for _, child := range children {
		emit(s, events.SandboxQueued, about(child.Sandbox, request.Cause), child)
	}
	if !s.out.FitsEntry() {
		return outcome{}, api.FieldErrorf(api.CodeTooLarge, "count", "%d children with such a command and variables are too many at once; fork in parts", len(children))
	}
	return outcome{snapshot: snapshot.ID}, nil
}

// startFrom makes a request start from a snapshot, whose own request says where those files came from.
func startFrom(spawn *api.Spawn, snapshot string, origin *api.Spawn) {
	spawn.Push = spawn.Push && spawn.Repo == origin.Repo
	spawn.GitName, spawn.GitEmail = cmp.Or(spawn.GitName, origin.GitName), cmp.Or(spawn.GitEmail, origin.GitEmail)
	spawn.User = cmp.Or(spawn.User, origin.User)
	spawn.From, spawn.Template, spawn.Repo, spawn.Ref = snapshot, origin.Template, origin.Repo, origin.Ref
	spawn.Dirty, spawn.WorkTree = false, false
}

// failOrphanedFork fails one fork whose snapshot has failed.
func (s *step) failOrphanedFork() bool {
	for ; len(s.orphanedForks) > 0; s.orphanedForks = s.orphanedForks[1:] {
		if orphan := s.Sandboxes[s.orphanedForks[0]]; orphan != nil && orphan.View.State == api.Queued {
			view := orphan.View
			view.Reason, view.Error = api.ReasonStartFailed, s.Catalog.Snapshots[view.From].Error
			s.end(orphan, view, orphan.SpawnCause)
			return true
		}
	}
	return false
}

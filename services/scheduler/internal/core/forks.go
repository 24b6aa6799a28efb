package core

import (
	"cmp"
	"slices"
	"strconv"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// forkSource is what the children of a fork start from.
type forkSource struct {
	Origin
	snapshot      api.Snapshot
	access        *api.RepoAccess
	exactTemplate bool
}

// forkRequested queues the children at once. They start when the snapshot is ready, and fail if it does.
func (s *step) forkRequested(request decision.Request) (outcome, error) {
	var fork api.Fork
	if err := request.Decode(&fork); err != nil {
		return outcome{}, err
	}
	source, err := s.findForkSource(request, &fork)
	if err != nil {
		return outcome{}, err
	}
	if made := s.findTask(request, fork.Snapshot, fork.FirstIndex); made != nil {
		emit(s, events.RequestRepeated, about(*made, request.Cause), *made)
		return outcome{sandbox: made.ID}, nil
	}
	children, err := s.admitForks(request, &fork, source)
	if err != nil {
		return outcome{}, err
	}
	result := outcome{sandbox: children[0].ID}
	if snapshot := source.snapshot; fork.Snapshot == "" {
		for _, child := range children {
			snapshot.Forks = append(snapshot.Forks, child.ID)
		}
		emitSnapshot(s, events.SnapshotRequested, snapshot, request.Cause)
		result = outcome{snapshot: snapshot.ID}
	}
	for _, child := range children {
		emit(s, events.SandboxQueued, about(child.Sandbox, request.Cause), child)
	}
	if !s.out.FitsEntry() {
		return outcome{}, api.FieldErrorf(api.CodeTooLarge, "count", "%d children with such a command and variables are too many at once; fork in parts", len(children))
	}
	return result, nil
}

// findForkSource describes a new snapshot of the parent, or finds the one that a batch began with.
func (s *step) findForkSource(request decision.Request, fork *api.Fork) (forkSource, error) {
	if fork.Snapshot == "" {
		parent, err := s.findEnterable(request, fork.ID)
		if err != nil {
			return forkSource{}, err
		}
		return forkSource{parent.origin(parent.Request), s.newSnapshot(parent, api.ForFork, fork.FilesOnly), parent.Access, parent.Attempts.ExactTemplate}, nil
	}
	snapshot, err := s.readySnapshot(request, "snapshot", fork.Snapshot)
	if err != nil {
		return forkSource{}, err
	}
	if snapshot.Occasion != api.ForFork || snapshot.Sandbox != cmp.Or(fork.ID, request.Event.Subject, snapshot.Sandbox) {
		return forkSource{}, api.Invalidf("snapshot", "%s was not taken for a fork of this sandbox; give the `from` of the batch's first tasks", snapshot.ID)
	}
	return forkSource{Origin: s.Origins[snapshot.ID], snapshot: snapshot, exactTemplate: true}, nil
}

// findTask returns the first attempt of a batch's task, so that a submission can be repeated without running any twice.
func (s *State) findTask(request decision.Request, snapshot string, index int) *api.Sandbox {
	if snapshot == "" {
		return nil
	}
	for _, sandbox := range s.Sandboxes {
		if view := &sandbox.View; view.From == snapshot && view.Attempt == 1 && *view.ForkIndex == index && request.CanSee(view) {
			return view
		}
	}
	return nil
}

// spawnOfFork is what the children's requests share. It has no name and no files to copy, which are in the snapshot.
func spawnOfFork(request decision.Request, fork *api.Fork, source forkSource) (api.Spawn, error) {
	original := source.Request
	spawn := api.Spawn{
		Command: fork.Command, Timeout: fork.Timeout, Mount: original.Mount, Tool: original.Tool, Volume: original.Volume, Allow: original.Allow, Secret: original.Secret,
		Header: original.Header, Note: original.Note, User: original.User, Nested: original.Nested, OnExpiry: original.OnExpiry,
		Backend: original.Backend, Isolation: original.Isolation, Ephemeral: original.Ephemeral,
		Resources: original.Resources, Priority: original.Priority, TTL: cmp.Or(fork.TTL, original.TTL), Label: original.Label,
	}
	if len(fork.Tasks) > 0 {
		spawn.Label = decision.Merged(spawn.Label, map[string]string{api.BatchLabel: api.BatchName(source.snapshot.ID)})
	}
	if spawn.Label = decision.Merged(spawn.Label, fork.Label); source.snapshot.HoldsMemory() {
		spawn.Backend = source.snapshot.Backend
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
		return spawn, err
	}
	_, err := applyTeamLimits(request, &spawn)
	startFrom(&spawn, source.snapshot.ID, original)
	return spawn, err
}

func (s *step) admitForks(request decision.Request, fork *api.Fork, source forkSource) (children []events.Admission, err error) {
	spawn, err := spawnOfFork(request, fork, source)
	if err != nil {
		return nil, err
	}
	provision := events.Provision{Snapshot: source.snapshot.ID, Image: source.Image}
	if provision.Volumes, err = s.volumeUses(request.Team, spawn.Volume); err != nil {
		return nil, err
	}
	attempts := events.PlacementAttempts{Prefer: source.snapshot.Backend, ExactTemplate: source.exactTemplate}
	if len(fork.Tasks) > 0 {
		attempts.Lap = s.nextLap(request.Team, source.snapshot.ID)
	}
	for offset := range max(fork.Count, len(fork.Tasks), 1) {
		index := fork.FirstIndex + offset
		spawn.Env = decision.Merged(decision.Merged(source.Request.Env, map[string]string{api.ForkIndexVariable: strconv.Itoa(index)}), fork.Env)
		if len(fork.Tasks) > 0 {
			spawn.Env[api.TaskVariable] = fork.Tasks[offset]
		}
		child, err := s.admit(request, offset, spawn, source.access, provision, attempts)
		if err != nil {
			return nil, err
		}
		child.Parent, child.ForkIndex, child.TaskCount, child.RetriesLeft = source.snapshot.Sandbox, &index, fork.BatchSize(), fork.Retries
		// Files that were copied from the host are in the snapshot.
		child.HostAccess = child.HostAccess || (source.Host && child.Isolation != api.IsolationNone)
		if child.IsJob() {
			child.Attempt = 1
		}
		if fork.Snapshot == "" {
			child.Reason = api.ReasonNoSnapshot
		}
		if children = append(children, child); attempts.Lap > 0 {
			attempts.Lap++
		}
	}
	return children, nil
}

// nextLap is the place in its team's queue of the next task that starts from a snapshot. Each batch has one
// task in a lap, and a new batch joins at the head, so batches take turns however long they are.
func (s *State) nextLap(team, snapshot string) uint64 {
	var first uint64
	for _, queued := range slices.Backward(s.queues[team]) {
		if lap := queued.Attempts.Lap; lap > 0 && queued.View.From == snapshot {
			return lap + 1
		} else if lap > 0 {
			first = lap
		}
	}
	return max(first, 1)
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

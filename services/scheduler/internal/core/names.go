package core

import (
	"iter"
	"strings"

	"godel.dev/godel/internal/state/naming"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// checkName refuses a name that a live sandbox of the team has.
func (s *State) checkName(request decision.Request, name string) error {
	if name == "" {
		return nil
	}
	for _, sandbox := range s.Sandboxes {
		switch view := &sandbox.View; {
		case view.Name != name || view.Team != request.Team || view.State.Ended():
		case request.Sees(view.Member):
			return api.FieldErrorf(api.CodeConflict, "name", "sandbox %s is named %s and is %s; choose another name, or stop it with `godel rm %[2]s`", view.ID, name, view.State)
		default:
			return api.FieldErrorf(api.CodeConflict, "name", "%s is in use in the team; choose another name", name)
		}
	}
	return nil
}

// findView finds a sandbox that the caller may see, by its id, a prefix of that, or its name.
func (s *State) findView(request decision.Request, ref string) (*api.Sandbox, error) {
	id, err := s.resolve(request, ref)
	if err == nil && !request.CanSee(s.viewOf(id)) {
		err = decision.NoSandbox(id)
	}
	return s.viewOf(id), err
}

// resolve returns the id that a name or a prefix stands for, or else ref itself.
func (s *State) resolve(request decision.Request, ref string) (string, error) {
	if api.IsSandboxID(ref) {
		return ref, nil
	}
	found, err := naming.Find(ref, naming.Asker{Team: request.Team}, s.visibleTo(request))
	if found == nil {
		return ref, err
	}
	return found.ID, nil
}

// visibleTo includes the sandboxes of which only a snapshot is left, since the gateway still lists those.
func (s *State) visibleTo(request decision.Request) iter.Seq[*api.Sandbox] {
	return func(yield func(*api.Sandbox) bool) {
		for _, sandbox := range s.Sandboxes {
			if request.CanSee(&sandbox.View) && !yield(&sandbox.View) {
				return
			}
		}
		seen := map[string]bool{}
		for _, snapshot := range s.Catalog.Snapshots {
			if s.Sandboxes[snapshot.Sandbox] != nil || seen[snapshot.Sandbox] || snapshot.Occasion != api.ForStop {
				continue
			}
			forgotten := &api.Sandbox{ID: snapshot.Sandbox, Team: snapshot.Team, Member: snapshot.Member, State: api.Stopped}
			if seen[forgotten.ID] = true; request.CanSee(forgotten) && !yield(forgotten) {
				return
			}
		}
	}
}

// resolveFrom returns the snapshot that a spawn's From stands for. A snapshot's name comes before a sandbox's.
func (s *step) resolveFrom(request decision.Request, from string) (string, error) {
	if _, err := s.visibleSnapshot(request, "from", from); err == nil {
		return from, nil
	}
	id, err := s.resolve(request, from)
	switch {
	case err != nil:
		return "", err
	case strings.HasPrefix(id, api.SandboxPrefix):
		return s.lastSnapshotOf(request, id)
	case strings.HasPrefix(id, api.SnapshotPrefix):
		return from, nil
	}
	return "", api.FieldErrorf(api.CodeNotFound, "from", "there is no snapshot %.80q, and no such sandbox; `godel snapshot ls` and `godel ls -a` list them", from)
}

package core

import (
	"cmp"
	"strconv"
	"strings"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// spawn admits a sandbox to its team's queue. placeNext takes it from there.
func (s *step) spawn(request decision.Request) (outcome, error) {
	var spawn api.Spawn
	if err := request.Decode(&spawn); err != nil {
		return outcome{}, err
	}
	if err := s.checkName(request, spawn.Name); err != nil {
		return outcome{}, err
	}
	askedIsolation := spawn.Isolation
	access, err := applyTeamLimits(request, &spawn)
	if err != nil {
		return outcome{}, err
	}
	draft := &placement.Workload{Request: &spawn, View: api.Sandbox{ID: s.newID(request, 0), Team: request.Team, Member: request.Actor.Member, Labels: spawn.Label}}
	draft.Attempts.ExactTemplate = spawn.From != "" || strings.Contains(spawn.Template, ":")
	s.steerTemplate(request.Team, draft.View.Agent(), &spawn)
	provision, err := s.resolveSources(request, &spawn)
	if err != nil {
		return outcome{}, err
	}
	if spawn.From != "" && spawn.Push {
		// Only the snapshot says which repository the push goes to.
		if access, err = applyTeamLimits(request, &spawn); err != nil {
			return outcome{}, err
		}
	}
	override := s.steerBackend(draft, askedIsolation)
	s.fillDefaults(draft)
	admitted, err := s.admit(request, 0, spawn, access, provision, draft.Attempts)
	if err != nil {
		return outcome{}, err
	}
	emit(s, events.SandboxQueued, about(admitted.Sandbox, request.Cause), admitted)
	if override != nil {
		emit(s, events.IsolationOverridden, about(admitted.Sandbox, request.Cause), *override)
	}
	return outcome{sandbox: admitted.ID}, nil
}

// admit checks a complete request against the rules, the quotas and the budgets, and returns what to queue.
// The index is as for newID.
func (s *step) admit(request decision.Request, index int, spawn api.Spawn, access *api.RepoAccess, provision events.Provision, attempts events.PlacementAttempts) (events.Admission, error) {
	id := s.newID(request, index)
	if spawn.Repo != "" {
		spawn.Branch = cmp.Or(spawn.Branch, api.DefaultBranch(id))
	}
	if encoded, _ := api.Marshal([]any{spawn, access}); len(encoded) > int(api.MaxRequestSize+api.KiB) {
		return events.Admission{}, api.FieldErrorf(api.CodeTooLarge, "data", "takes %d bytes as JSON and the limit is %s", len(encoded), api.MaxRequestSize)
	}
	provision.Host = request.HasHost()
	sandbox := &placement.Workload{Request: &spawn, Provision: provision, Attempts: attempts, View: s.queuedView(id, request.Settings, request.Actor.Member, &spawn)}
	sandbox.View.HostAccess = len(spawn.Mount)+len(spawn.Tool)+len(spawn.Copy) > 0 || grantsHostNetwork(request, spawn.Allow)
	if err := checkNetwork(request, spawn.Allow, spawn.Header); err != nil {
		return events.Admission{}, err
	}
	if err := s.checkAdmission(sandbox, index); err != nil {
		return events.Admission{}, err
	}
	sandbox.View.Reason = s.initialReason(sandbox)
	return events.Admission{Sandbox: sandbox.View, Request: spawn, Access: access, Provision: provision, Attempts: attempts}, nil
}

// queuedView is a new sandbox as its request describes it.
func (s *step) queuedView(id string, team api.Team, member string, spawn *api.Spawn) api.Sandbox {
	view := api.Sandbox{
		ID: id, Name: spawn.Name, Organisation: team.Organisation, Team: team.Name, Member: member, State: api.Queued, Generation: 1,
		Backend: spawn.Backend, Isolation: spawn.Isolation, Priority: spawn.Priority, Labels: spawn.Label,
		Repo: spawn.Repo, Ref: spawn.Ref, Branch: spawn.Branch, Resources: spawn.Resources, CreatedAt: s.now,
		Template: spawn.Template, Volumes: spawn.Volume, From: spawn.From, Allow: spawn.Allow, Secrets: spawn.Secret,
		Headers: spawn.Header, Notes: spawn.Note, User: spawn.User, Nested: spawn.Nested, OnExpiry: spawn.OnExpiry, Restart: spawn.Restart, CheckpointInterval: spawn.Checkpoints(),
	}
	view.Command, view.CommandEntry = control.SplitCommand(spawn.Command)
	return view
}

// checkAdmission refuses a sandbox that the nodes, the budgets or the queue have no place for. before is as for checkQueue.
func (s *step) checkAdmission(sandbox *placement.Workload, before int) error {
	if err := s.cluster.CheckFeasible(sandbox); err != nil {
		return err
	}
	if err := s.overBudget(&sandbox.View); err != nil {
		return err
	}
	if err := s.checkRoomForWork(sandbox.View.Team); err != nil && placement.Stores(sandbox.Request) {
		return err
	}
	if err := s.checkQueue(sandbox, before); err != nil {
		return err
	}
	if scope, full := s.cluster.FullScope(&sandbox.View); full && sandbox.Request.NoQueue {
		return api.Errorf(api.CodeExhausted, "the quota of %s is in use; try again when a sandbox has ended", scope)
	}
	return nil
}

// initialReason is what a new sandbox waits for, or "" if it can start at once.
func (s *step) initialReason(sandbox *placement.Workload) api.Reason {
	reason, _ := s.cluster.WhyQueued(sandbox)
	if reason == api.ReasonNoCapacity && len(s.queues[sandbox.View.Team]) == 0 && s.cluster.Choose(sandbox) != nil {
		return ""
	}
	return reason
}

// newID names the sandbox of a request, or the fork with that index.
func (s *step) newID(request decision.Request, index int) string {
	return s.freeID(request.Team, request.Event.Source, request.Event.ID, s.now.UnixNano(), index)
}

// freeID derives an id that no sandbox has.
func (s *step) freeID(from ...any) string {
	// Twelve hex digits are easy to type, and a clash is only a reason to draw again.
	id := api.SandboxPrefix + eventwire.DeriveID(from...)[:api.SandboxDigits]
	for s.Sandboxes[id] != nil {
		id = api.SandboxPrefix + eventwire.DeriveID(id)[:api.SandboxDigits]
	}
	return id
}

// applyTeamLimits raises the isolation to the team's floor, and returns the repositories that the spawn may
// read. The host's own files, and isolation none, are for callers with the host grant, whose access is nil.
func applyTeamLimits(request decision.Request, spawn *api.Spawn) (*api.RepoAccess, error) {
	floor, hasHost := request.Settings.Isolation, request.HasHost()
	if !hasHost && floor == api.IsolationNone {
		floor = api.IsolationProcess
	}
	if spawn.Isolation = cmp.Or(spawn.Isolation, api.IsolationProcess); !spawn.Isolation.AtLeast(floor) {
		spawn.Isolation = floor
	}
	const refusal = "showing the host's files in a sandbox needs the host grant, in the team default"
	switch {
	case hasHost:
		return nil, nil
	case len(spawn.Mount) > 0:
		return nil, api.FieldErrorf(api.CodeForbidden, "mount", refusal)
	case len(spawn.Tool) > 0:
		return nil, api.FieldErrorf(api.CodeForbidden, "tool", refusal)
	case len(spawn.Copy) > 0:
		return nil, api.FieldErrorf(api.CodeForbidden, "copy", refusal)
	case spawn.Repo == "":
		return nil, nil
	}
	access := &api.RepoAccess{Roots: request.Settings.RepoRoots, URLs: request.Settings.RepoURLs}
	return access, access.Check(spawn.Repo)
}

// resolveSources works out what the spawn's template, snapshot and volumes stand for, and fills in their defaults.
func (s *step) resolveSources(request decision.Request, spawn *api.Spawn) (provision events.Provision, err error) {
	switch stored := s.Catalog.Of(request.Team); {
	case spawn.From != "":
		if spawn.From, err = s.resolveFrom(request, spawn.From); err != nil {
			return provision, err
		}
		snapshot, err := s.readySnapshot(request, "from", spawn.From)
		if err != nil {
			return provision, err
		}
		origin := s.Origins[snapshot.ID]
		provision.Snapshot, provision.Image, provision.NewBranch = snapshot.ID, origin.Image, spawn.Branch != ""
		spawn.Resources, spawn.Env = spawn.Or(origin.Request.Resources), decision.Merged(origin.Request.Env, spawn.Env)
		if spawn.Allow == nil && spawn.Secret == nil && spawn.Isolation != api.IsolationNone {
			spawn.Allow, spawn.Secret = origin.Request.Allow, origin.Request.Secret
		}
		if spawn.Repo = origin.Request.Repo; spawn.Push && spawn.Repo == "" {
			return provision, api.Invalidf("push", "snapshot %s was not made from a repository", spawn.From)
		} else if spawn.Push {
			spawn.RepoSecret = cmp.Or(spawn.RepoSecret, origin.Request.RepoSecret)
		}
		startFrom(spawn, snapshot.ID, origin.Request)
	case spawn.Template != "" && spawn.Template != api.DefaultTemplate:
		template, err := stored.Template(spawn.Template)
		if err != nil {
			return provision, err
		}
		if template.State != api.Ready {
			return provision, api.FieldErrorf(api.CodeConflict, "template", "%s is %s; `godel template get %[1]s` says more", template.Ref(), template.State)
		}
		// A builder stage may hold files that the final image leaves out.
		if template.Cache && request.Actor.Agent {
			return provision, api.FieldErrorf(api.CodeForbidden, "template", "%s is a step of a build, which an agent's token cannot start from", template.Ref())
		}
		provision.Snapshot, provision.Image = template.Snapshot, template.Image != ""
		spawn.Template, spawn.Resources, spawn.Env = template.Ref(), spawn.Or(template.Resources), decision.Merged(catalog.SandboxEnv(template), spawn.Env)
		spawn.Allow, spawn.User = union(template.Allow, spawn.Allow), cmp.Or(spawn.User, template.User)
	}
	provision.Volumes, err = s.volumeUses(request.Team, spawn.Volume)
	return provision, err
}

// fillDefaults settles the limits that a request leaves open.
func (s *step) fillDefaults(sandbox *placement.Workload) {
	spawn := sandbox.Request
	// Memory can go on only where it came from.
	if from := s.Catalog.Snapshots[spawn.From]; from.HoldsMemory() && !spawn.FilesOnly {
		spawn.Backend = cmp.Or(spawn.Backend, from.Backend)
	}
	spawn.Resources = spawn.Or(s.Directory.Teams[sandbox.View.Team].Defaults)
	if first := s.cluster.FirstChoice(sandbox); first != nil {
		spawn.Resources = spawn.Or(first.Capabilities.Defaults)
	}
	spawn.Resources = spawn.Or(api.DefaultResources)
}

// steerTemplate gives a spawn the version that a rollout has for its agent. One that has ended gives way
// to a version that is built later.
func (s *step) steerTemplate(team, agent string, spawn *api.Spawn) {
	rollout, found := s.Directory.RolloutOf(team, spawn.Template)
	if !found || spawn.Template == "" {
		return
	}
	stored := s.Catalog.Of(team)
	latest, _ := stored.Template(spawn.Template)
	if version := strconv.Itoa(latest.Version); rollout.State.Ended() && version != rollout.From && version != rollout.To {
		return
	}
	for _, version := range []string{rollout.SideOf(agent), rollout.From} {
		if template, err := stored.Template(rollout.Template + ":" + version); err == nil && template.State == api.Ready {
			spawn.Template = template.Ref()
			return
		}
	}
}

// steerBackend gives a sandbox the backend that a rollout has for its agent, if it would have gone to
// either end. The floor gives way only if the request itself asked for less.
func (s *step) steerBackend(sandbox *placement.Workload, askedIsolation api.Isolation) *api.Override {
	view, spawn := &sandbox.View, sandbox.Request
	rollout, found := s.Directory.RolloutOf(view.Team, "")
	if !found || spawn.Backend != "" || spawn.Isolation == api.IsolationNone {
		return nil
	}
	if first := s.cluster.FirstChoice(sandbox); first != nil && first.Backend != rollout.From && first.Backend != rollout.To {
		return nil
	}
	sandbox.Attempts.Prefer = rollout.SideOf(view.Agent())
	if rollout.BelowFloor == "" || askedIsolation == api.IsolationVM || !s.cluster.IsBelowFloor(sandbox.Attempts.Prefer, spawn.Isolation) {
		return nil
	}
	override := &api.Override{Sandbox: view.ID, Floor: spawn.Isolation, Isolation: api.IsolationProcess, Reason: rollout.BelowFloor, Rollout: rollout.ID}
	spawn.Isolation = override.Isolation
	return override
}

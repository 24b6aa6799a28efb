package core

import (
	"cmp"
	"strings"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (s *step) spawn(request asked) (string, error) {
	var spawn api.Spawn
	if err := decode(request, &spawn); err != nil {
		return "", err
	}
	asked := spawn.Isolation
	access, err := confine(request, &spawn)
	if err != nil {
		return "", err
	}
	draft := &Sandbox{Request: &spawn, View: api.Sandbox{ID: s.newID(request, 0), Team: request.Team, Member: request.caller.Member, Labels: spawn.Label}}
	draft.Attempts.ExactTemplate = spawn.From != "" || strings.Contains(spawn.Template, ":")
	s.steerTemplate(request.Team, draft.View.Agent(), &spawn)
	provision, err := s.provide(request, &spawn)
	if err == nil && spawn.From != "" && spawn.Push {
		// Only now is it known where to.
		access, err = confine(request, &spawn)
	}
	if err != nil {
		return "", err
	}
	override := s.steerBackend(draft, asked)
	s.fillDefaults(draft)
	admitted, err := s.admission(request, 0, spawn, access, provision, draft.Attempts)
	if err != nil {
		return "", err
	}
	if emit(s, events.SandboxQueued, about(admitted.Sandbox, request.cause), admitted); override != nil {
		emit(s, events.IsolationOverridden, about(admitted.Sandbox, request.cause), *override)
	}
	return admitted.ID, nil
}

// newID names the sandbox of a request, of which index others are admitted just before it.
func (s *step) newID(request asked, index int) string {
	// Twelve hex digits are easy to type, and a clash is only a reason to draw again.
	id := "sb-" + eventwire.DeriveID(request.Team, request.Event.Source, request.Event.ID, s.now.UnixNano(), index)[:12]
	for s.Sandboxes[id] != nil {
		id = "sb-" + eventwire.DeriveID(id)[:12]
	}
	return id
}

// admission judges a complete request for a sandbox. The index is as for newID.
func (s *step) admission(request asked, index int, spawn api.Spawn, access *api.RepoAccess, provision events.Provision, course events.PlacementAttempts) (events.Admission, error) {
	id := s.newID(request, index)
	if spawn.Repo != "" {
		spawn.Branch = cmp.Or(spawn.Branch, api.DefaultBranch(id))
	}
	if encoded, _ := api.Marshal([]any{spawn, access}); len(encoded) > int(api.MaxRequestSize+api.KiB) {
		return events.Admission{}, api.FieldErrorf(api.CodeTooLarge, "data", "takes %d bytes as JSON and the limit is %s", len(encoded), api.MaxRequestSize)
	}
	team := request.team
	sandbox := &Sandbox{Request: &spawn, Provision: provision, Attempts: course, View: api.Sandbox{
		ID: id, Organisation: team.Organisation, Team: team.Name, Member: request.caller.Member, State: api.Queued, Generation: 1,
		Backend: spawn.Backend, Isolation: spawn.Isolation, Priority: spawn.Priority, Labels: spawn.Label, Command: spawn.Command,
		Repo: spawn.Repo, Ref: spawn.Ref, Branch: spawn.Branch, Resources: spawn.Resources, CreatedAt: s.now,
		Template: spawn.Template, Volumes: spawn.Volume, From: spawn.From, Allow: spawn.Allow, Secrets: spawn.Secret,
		Headers: spawn.Header, Notes: spawn.Note, User: spawn.User, OnExpiry: spawn.OnExpiry, Restart: spawn.Restart, CheckpointInterval: spawn.Checkpoints(),
	}}
	if err := cmp.Or(checkRules(request, "allow", spawn.Allow), checkHeaders(spawn.Header), s.whyNever(sandbox), s.overBudget(&sandbox.View)); err != nil {
		return events.Admission{}, err
	}
	if len(s.queues[team.Name])+index >= MaxQueued {
		return events.Admission{}, api.Errorf(api.CodeExhausted, "the team may have %d sandboxes queued; try again when some have started", MaxQueued)
	}
	if scope, full := s.fullScope(&sandbox.View); full && spawn.NoQueue {
		return events.Admission{}, api.Errorf(api.CodeExhausted, "the quota of %s is in use; try again when a sandbox has ended", scope)
	}
	sandbox.View.Reason = s.whyQueued(sandbox)
	return events.Admission{Sandbox: sandbox.View, Request: spawn, Access: access, Provision: provision, Attempts: course}, nil
}

func isTrusted(request asked) bool { return request.Team == api.DefaultTeam && !request.caller.Agent }

// confine raises the isolation to the team's floor. The host's own files, and isolation none, are
// for the people and systems of the administrator's team, whose access is nil.
func confine(request asked, spawn *api.Spawn) (*api.RepoAccess, error) {
	floor, trusted := request.team.Isolation, isTrusted(request)
	if !trusted && floor == api.IsolationNone {
		floor = api.IsolationProcess
	}
	if spawn.Isolation = cmp.Or(spawn.Isolation, api.IsolationProcess); !spawn.Isolation.AtLeast(floor) {
		spawn.Isolation = floor
	}
	const refusal = "only the administrator's team may show the host's files in a sandbox"
	switch {
	case trusted:
		return nil, nil
	case len(spawn.Mount) > 0:
		return nil, api.FieldErrorf(api.CodeForbidden, "mount", refusal)
	case len(spawn.Tool) > 0:
		return nil, api.FieldErrorf(api.CodeForbidden, "tool", refusal)
	case spawn.Repo == "":
		return nil, nil
	}
	access := &api.RepoAccess{Roots: request.team.RepoRoots, URLs: request.team.RepoURLs}
	return access, access.Check(spawn.Repo)
}

// named finds the sandbox that a request is about. One that the caller may not see does not exist.
func (s *step) named(request asked, id string) (*Sandbox, error) {
	if id = cmp.Or(id, request.Event.Subject); id == "" {
		return nil, api.Invalidf("id", "name the sandbox in data.id or in the event's subject")
	}
	sandbox := s.Sandboxes[id]
	if sandbox == nil || sandbox.View.Team != request.Team || !request.caller.Sees(request.team.Organisation, request.Team, sandbox.View.Member) {
		return nil, notFound(id)
	}
	return sandbox, nil
}

func (s *step) stopRequested(request asked) (string, error) {
	var stop api.Stop
	if err := api.DecodeRequest(request.Event.Data, &stop); err != nil {
		return "", err
	}
	grace := *cmp.Or(stop.Grace, new(api.DefaultGrace))
	if grace > api.MaxGrace {
		return "", api.Invalidf("grace", "%s is over the limit of %s", grace, api.MaxGrace)
	}
	sandbox, err := s.named(request, stop.ID)
	if err != nil {
		return "", err
	}
	view, cause := sandbox.View, request.cause
	if stop.Discard && view.Reason != api.ReasonDiscarded {
		return view.ID, s.discard(sandbox, cause)
	}
	switch view.State {
	case api.Queued:
		view.Reason = api.ReasonRequested
		s.end(sandbox, view, cause)
	case api.Starting, api.Running, api.Paused:
		view.Reason = api.ReasonRequested
		s.stop(sandbox, view, grace, cause)
	default:
		emit(s, events.RequestRepeated, about(view, cause), view)
		// The node is told again, to cut a grace short or to retry a save.
		if view.State == api.Stopping || view.Unsaved() {
			s.commandStopAgain(sandbox, min(grace, sandbox.Grace), cause, false)
		}
	}
	return view.ID, nil
}

func (s *step) discard(sandbox *Sandbox, cause api.Cause) error {
	view := sandbox.View
	if !view.Unsaved() {
		return api.FieldErrorf(api.CodeConflict, "discard", "is only for work that could not be saved, and sandbox %s has none", view.ID)
	}
	if node := s.node(view.Node); node.Silent && !node.Lost {
		return api.Errorf(api.CodeUnavailable, "node %s has the files and does not answer; try again when it is back or has been given up", view.Node)
	}
	view.Reason, view.Error = api.ReasonDiscarded, api.Errorf(api.CodeNotFound, "the work could not be saved, and was discarded on request")
	emit(s, events.SandboxDiscarded, about(view, cause), view)
	s.commandStop(control.StopOrder{Ref: sandbox.ref(), Node: view.Node, Reason: view.Reason, Discard: true}, cause)
	return nil
}

// live finds the running or paused sandbox that a pause or a resume is about.
func (s *step) live(request asked) (*Sandbox, error) {
	var target api.Target
	if err := api.DecodeRequest(request.Event.Data, &target); err != nil {
		return nil, err
	}
	return s.liveNamed(request, target.ID)
}

func (s *step) liveNamed(request asked, id string) (*Sandbox, error) {
	sandbox, err := s.named(request, id)
	if err == nil && sandbox.View.State != api.Running && sandbox.View.State != api.Paused {
		err = api.Errorf(api.CodeNotRunning, "sandbox %s is %s", sandbox.View.ID, sandbox.View.State)
	}
	return sandbox, err
}

func (s *step) pauseRequested(request asked) (string, error) {
	sandbox, err := s.live(request)
	switch {
	case err != nil:
		return "", err
	case sandbox.View.State == api.Paused && sandbox.View.Reason != api.ReasonIdle:
		emit(s, events.RequestRepeated, about(sandbox.View, request.cause), sandbox.View)
	case !s.Nodes[sandbox.View.Node].Capabilities.Pause:
		return "", api.Errorf(api.CodeUnsupported, "node %s cannot pause sandboxes", sandbox.View.Node)
	default:
		s.pause(sandbox, api.ReasonRequested, request.cause)
	}
	return sandbox.View.ID, nil
}

func (s *step) resumeRequested(request asked) (string, error) {
	sandbox, err := s.live(request)
	if err == nil {
		err = s.overBudget(&sandbox.View)
	}
	if err != nil {
		return "", err
	}
	view := sandbox.View
	if view.State == api.Running {
		emit(s, events.RequestRepeated, about(view, request.cause), view)
		return view.ID, nil
	}
	s.resume(sandbox, request.cause)
	return view.ID, nil
}

// recordSpend takes spend whatever the budget says, since the money is gone already.
func (s *step) recordSpend(request asked) (string, error) {
	spent := api.Spent{Scope: api.Scope{Organisation: request.team.Organisation, Team: request.Team, Member: request.caller.Member}}
	if err := decode(request, &spent.Spend); err != nil {
		return "", err
	}
	if spent.Sandbox = cmp.Or(spent.Sandbox, request.Event.Subject); spent.Sandbox != "" {
		sandbox, err := s.named(request, spent.Sandbox)
		if err != nil {
			return "", err
		}
		labels := laidOver(sandbox.View.Labels, spent.Label)
		spent.Organisation, spent.Member, spent.Backend, spent.Label = sandbox.View.Organisation, sandbox.View.Member, sandbox.View.Backend, labels
	}
	emit(s, events.UsageRecorded, events.Meta{Subject: spent.Sandbox, Team: request.Team, Cause: request.cause}, spent)
	return "", nil
}

package core

import (
	"bytes"
	"cmp"
	"encoding/json"
	"time"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// Request decides on one request. The result always holds a fact that answers it.
func (s *State) Request(now time.Time, incoming control.Request) []events.Event {
	next := s.begin(now)
	next.answer(s.identify(incoming))
	return next.out.Events
}

// identify adds who a request comes from.
func (s *State) identify(incoming control.Request) decision.Request {
	event := incoming.Event
	request := decision.Request{Request: incoming, Settings: s.Directory.Teams[incoming.Team], Cause: event.Cause}
	request.Actor = *cmp.Or(incoming.Caller, new(tenancy.Service(request.Settings)))
	cause := &request.Cause
	cause.RequestID, cause.RequestSource, cause.Actor = event.ID, event.Source, request.Actor.Member
	cause.TraceParent = cmp.Or(cause.TraceParent, eventwire.DeriveTrace(request.Team, request.Sequence, event.Source, event.ID))
	return request
}

// answer acts on a request once for each idempotency key.
func (s *step) answer(request decision.Request) {
	if fault := s.authorise(request); fault != nil {
		s.reject(request, fault)
		return
	}
	event := request.Event
	data := canonical(event.Data)
	digest := func(data string) string {
		return eventwire.DeriveID(event.Type, event.Subject, request.Actor.Member, data)
	}
	use := control.KeyUse{Key: eventwire.DeriveID(request.Team, event.Source, event.ID), Digest: digest(request.Intake.Conceal(data))}
	if first := s.Keys[use.Key]; first != nil && !first.expired(s.now) {
		// The log has keys from before the data was concealed.
		if fault := s.repeat(first, first.Digest == use.Digest || first.Digest == digest(data), request); fault != nil {
			s.reject(request, fault)
		}
		return
	}
	result, err := s.dispatch(request)
	use.Sandbox, use.Snapshot, use.Run, use.Error = result.sandbox, result.snapshot, result.run, api.AsError(err)
	if use.Error != nil {
		s.reject(request, use.Error)
	}
	// Remembering a retryable refusal would make the retry that it invites pointless.
	if use.Error == nil || !use.Error.Retryable {
		emit(s, control.KeyUsed, events.Meta{Cause: request.Cause}, use)
	}
}

// reject also drops what a handler emitted before it failed.
func (s *step) reject(request decision.Request, fault *api.Error) {
	s.out.Events = nil
	meta := events.Meta{Subject: request.Event.Subject, Team: request.Team, Cause: request.Cause}
	emit(s, events.RequestRejected, meta, events.Rejection{Error: *fault, Verb: request.Verb})
}

// dispatch calls the handler of a request's verb.
func (s *step) dispatch(request decision.Request) (outcome, error) {
	switch request.Event.Type {
	case events.SpawnRequest.Name:
		return s.spawn(request)
	case events.StopRequest.Name:
		return s.stopRequested(request)
	case events.PulledRequest.Name:
		return s.pulledRequested(request)
	case events.PauseRequest.Name:
		return s.pauseRequested(request)
	case events.ResumeRequest.Name:
		return s.resumeRequested(request)
	case events.TTLRequest.Name:
		return s.ttlRequested(request)
	case events.AllowRequest.Name:
		return s.rulesRequested(request)
	case events.SnapshotRequest.Name:
		return s.snapshotRequested(request)
	case events.ForkRequest.Name:
		return s.forkRequested(request)
	case events.RetryRequest.Name:
		return s.retryRequested(request)
	case events.RestoreRequest.Name:
		return s.restoreRequested(request)
	case events.MigrateRequest.Name:
		return s.migrateRequested(request)
	case events.TemplateRequest.Name:
		return outcome{}, s.templateRequested(request)
	case events.VolumeRequest.Name:
		return outcome{}, s.volumeRequested(request)
	case events.RemoveSnapshotRequest.Name:
		return outcome{}, s.removeSnapshot(request)
	case events.RemoveTemplateRequest.Name:
		return outcome{}, s.removeTemplate(request)
	case events.RemoveVolumeRequest.Name:
		return outcome{}, s.removeVolume(request)
	case events.RLMRequest.Name:
		return s.startRun(request)
	case events.ConfirmRLMRequest.Name:
		return runOutcome(s.runs().Confirm(request))
	case events.CancelRLMRequest.Name:
		return runOutcome(s.runs().Cancel(request))
	default:
		return outcome{}, s.admin().Handle(request)
	}
}

// requiredRole is the least role that may send a request of that type.
func requiredRole(requestType string) api.Role {
	switch requestType {
	case events.TokenRequest.Name, events.RevokeRequest.Name:
		return api.RoleViewer
	case events.ApplyRequest.Name, events.TeamRequest.Name, events.OrganisationRequest.Name, events.RemoveModelRequest.Name,
		events.RolloutRequest.Name, events.SteerRequest.Name, events.DrainRequest.Name, events.VoidRequest.Name:
		return api.RoleAdmin
	default:
		return api.RoleMember
	}
}

// outcome names what a repeat of a request is answered with. At most one id is set. With none, a repeat
// is only acknowledged.
type outcome struct{ sandbox, snapshot, run string }

// authorise judges the caller as of now, however long its request has waited. It also refuses a malformed request.
func (s *step) authorise(request decision.Request) *api.Error {
	switch needed := requiredRole(request.Event.Type); {
	case request.Fault != nil:
		return request.Fault
	case request.Settings.Name == "":
		return api.FieldErrorf(api.CodeNotFound, "team", "there is no team %q", request.Team)
	case !s.Directory.Valid(request.Actor.Token, s.now):
		return api.Errorf(api.CodeUnauthenticated, "the token has expired or was revoked")
	case needed == api.RoleAdmin && !request.Actor.IsOperator():
		return api.Errorf(api.CodeForbidden, "only an admin of the whole installation may change its configuration")
	case !request.Actor.Role.AtLeast(needed):
		return api.Errorf(api.CodeForbidden, "%s needs the role %s, and the token has %s", request.Verb, needed, request.Actor.Role)
	}
	return nil
}

// repeat answers a request whose idempotency key has been used.
func (s *step) repeat(first *Key, isSame bool, request decision.Request) *api.Error {
	switch sandbox := s.Sandboxes[first.Sandbox]; {
	case !isSame:
		return api.FieldErrorf(api.CodeKeyReused, "id", "%q was used for a different request in the last 24 hours; choose a new one", request.Event.ID)
	case first.Error != nil:
		return first.Error
	case first.Snapshot != "":
		snapshot, kept := s.Catalog.Snapshots[first.Snapshot]
		if !kept {
			return api.AsError(catalog.NoSnapshot("id", first.Snapshot))
		}
		emitSnapshot(s, events.SnapshotRepeated, snapshot, request.Cause)
	case first.Run != "":
		s.runs().Repeat(request, first.Run)
	case first.Sandbox == "":
		emit(s, events.RequestAcknowledged, events.Meta{Team: request.Team, Cause: request.Cause}, struct{}{})
	case sandbox == nil:
		return decision.NoSandbox(first.Sandbox)
	default:
		emit(s, events.RequestRepeated, about(sandbox.View, request.Cause), sandbox.View)
	}
	return nil
}

// canonical makes key order and white space no part of what a repeat must match.
func canonical(data []byte) string {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if decoder.Decode(&value) == nil && !decoder.More() {
		data, _ = json.Marshal(value)
	}
	return string(data)
}

// findSandbox finds the sandbox that a request is about.
func (s *step) findSandbox(request decision.Request, id string) (*Sandbox, error) {
	if id = cmp.Or(id, request.Event.Subject); id == "" {
		return nil, api.Invalidf("id", "name the sandbox in data.id or in the event's subject")
	}
	view, err := s.findView(request, id)
	if err != nil {
		return nil, err
	}
	return s.Sandboxes[view.ID], nil
}

// findLive is findSandbox for one that must be running or paused.
func (s *step) findLive(request decision.Request, id string) (*Sandbox, error) {
	sandbox, err := s.findSandbox(request, id)
	if err != nil {
		return nil, err
	}
	switch view := &sandbox.View; {
	case view.State == api.Running || view.State == api.Paused:
		return sandbox, nil
	case view.State.Ended() && s.Catalog.Snapshots[view.Snapshot].State == api.Ready:
		return nil, api.Errorf(api.CodeNotRunning, "sandbox %s is %s; its files are in snapshot %s, and `godel spawn --from %[1]s` goes on with them", view.ID, view.State, view.Snapshot)
	default:
		return nil, api.Errorf(api.CodeNotRunning, "sandbox %s is %s", view.ID, view.State)
	}
}

package core

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// asked is a request with who made it.
type asked struct {
	control.Request
	caller api.Caller
	team   api.Team
	cause  api.Cause
}

// verbs have the least role that each request needs. A handler emits nothing if it fails, and
// returns the id of the sandbox, the snapshot or the run that a repeat is answered with, if any.
var verbs = map[string]struct {
	role   api.Role
	handle func(*step, asked) (string, error)
}{
	events.SpawnRequest.Name:          {api.RoleMember, (*step).spawn},
	events.StopRequest.Name:           {api.RoleMember, (*step).stopRequested},
	events.PauseRequest.Name:          {api.RoleMember, (*step).pauseRequested},
	events.ResumeRequest.Name:         {api.RoleMember, (*step).resumeRequested},
	events.SnapshotRequest.Name:       {api.RoleMember, (*step).snapshotRequested},
	events.ForkRequest.Name:           {api.RoleMember, (*step).forkRequested},
	events.RestoreRequest.Name:        {api.RoleMember, (*step).restoreRequested},
	events.MigrateRequest.Name:        {api.RoleMember, (*step).migrateRequested},
	events.TemplateRequest.Name:       {api.RoleMember, (*step).templateRequested},
	events.VolumeRequest.Name:         {api.RoleMember, (*step).volumeRequested},
	events.RemoveSnapshotRequest.Name: {api.RoleMember, (*step).removeSnapshot},
	events.RemoveTemplateRequest.Name: {api.RoleMember, (*step).removeTemplate},
	events.RemoveVolumeRequest.Name:   {api.RoleMember, (*step).removeVolume},
	events.AllowRequest.Name:          {api.RoleMember, (*step).rulesRequested},
	events.TTLRequest.Name:            {api.RoleMember, (*step).ttlRequested},
	events.SecretRequest.Name:         {api.RoleMember, logSecret(events.SecretSet)},
	events.RemoveSecretRequest.Name:   {api.RoleMember, logSecret(events.SecretRemoved)},
	events.UsageRequest.Name:          {api.RoleMember, (*step).recordSpend},
	events.RLMRequest.Name:            {api.RoleMember, (*step).rlmRequested},
	events.ConfirmRLMRequest.Name:     {api.RoleMember, (*step).confirmRLM},
	events.CancelRLMRequest.Name:      {api.RoleMember, (*step).cancelRLM},
	events.RemoveModelRequest.Name:    {api.RoleAdmin, (*step).removeModel},
	events.TokenRequest.Name:          {api.RoleViewer, (*step).mint},
	events.RevokeRequest.Name:         {api.RoleViewer, (*step).revoke},
	events.ApplyRequest.Name:          {api.RoleAdmin, (*step).apply},
	events.RolloutRequest.Name:        {api.RoleAdmin, (*step).rolloutRequested},
	events.SteerRequest.Name:          {api.RoleAdmin, (*step).steerRequested},
	events.DrainRequest.Name:          {api.RoleAdmin, (*step).drainRequested},
	events.TeamRequest.Name:           {api.RoleAdmin, (*step).patchTeam},
	events.OrganisationRequest.Name:   {api.RoleAdmin, (*step).patchOrganisation},
}

// Request decides on one request. The result always holds a fact that answers it.
func (s *State) Request(now time.Time, incoming control.Request) []events.Event {
	decision, event := s.begin(now), incoming.Event
	request := asked{Request: incoming, team: s.Directory.Teams[incoming.Team], cause: event.Cause}
	request.caller = *cmp.Or(incoming.Caller, new(tenancy.Service(request.team)))
	cause := &request.cause
	cause.RequestID, cause.RequestSource, cause.Actor = event.ID, event.Source, request.caller.Member
	cause.TraceParent = cmp.Or(cause.TraceParent, eventwire.DeriveTrace(request.Team, request.Sequence, event.Source, event.ID))
	reject := func(fault *api.Error) {
		meta := events.Meta{Subject: event.Subject, Team: request.Team, Cause: *cause}
		emit(decision, events.RequestRejected, meta, events.Rejection{Error: *fault, Verb: request.Verb})
	}
	if fault := cmp.Or(request.Fault, decision.authorise(request)); fault != nil {
		reject(fault)
		return decision.events
	}

	use := control.KeyUse{
		Key:    eventwire.DeriveID(request.Team, event.Source, event.ID),
		Digest: eventwire.DeriveID(event.Type, event.Subject, request.caller.Member, canonical(event.Data)),
	}
	if first := s.Keys[use.Key]; first != nil && !first.expired(decision.now) {
		if fault := decision.repeat(first, use.Digest, request); fault != nil {
			reject(fault)
		}
		return decision.events
	}

	var err error
	use.Sandbox, err = verbs[event.Type].handle(decision, request)
	if strings.HasPrefix(use.Sandbox, api.SnapshotPrefix) {
		use.Sandbox, use.Snapshot = "", use.Sandbox
	} else if strings.HasPrefix(use.Sandbox, api.RLMPrefix) {
		use.Sandbox, use.Run = "", use.Sandbox
	}
	if use.Error = api.AsError(err); use.Error != nil {
		reject(use.Error)
	}
	// Remembering a retryable refusal would make the retry that it invites pointless.
	if use.Error == nil || !use.Error.Retryable {
		emit(decision, control.KeyUsed, events.Meta{Cause: *cause}, use)
	}
	return decision.events
}

// authorise judges the caller as of now, however long its request has waited.
func (s *step) authorise(request asked) *api.Error {
	switch needed := verbs[request.Event.Type].role; {
	case request.team.Name == "":
		return api.FieldErrorf(api.CodeNotFound, "team", "there is no team %q", request.Team)
	case !s.Directory.Valid(request.caller.Token, s.now):
		return api.Errorf(api.CodeUnauthenticated, "the token has expired or was revoked")
	case needed == api.RoleAdmin && !request.caller.IsOperator():
		return api.Errorf(api.CodeForbidden, "only an admin of the whole installation may change its configuration")
	case !request.caller.Role.AtLeast(needed):
		return api.Errorf(api.CodeForbidden, "%s needs the role %s, and the token has %s", request.Verb, needed, request.caller.Role)
	}
	return nil
}

// decode reads a request's data and validates it.
func decode[T any, P interface {
	*T
	Validate() error
}](request asked, into P) error {
	if err := api.DecodeRequest(request.Event.Data, into); err != nil {
		return err
	}
	return into.Validate()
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

func (s *step) repeat(first *Key, digest string, request asked) *api.Error {
	switch sandbox := s.Sandboxes[first.Sandbox]; {
	case first.Digest != digest:
		return api.FieldErrorf(api.CodeKeyReused, "id", "%q was used for a different request in the last 24 hours; choose a new one", request.Event.ID)
	case first.Error != nil:
		return first.Error
	case first.Snapshot != "":
		snapshot, kept := s.Catalog.Snapshots[first.Snapshot]
		if !kept {
			return api.AsError(catalog.NoSnapshot("id", first.Snapshot))
		}
		emitSnapshot(s, events.SnapshotRepeated, snapshot, request.cause)
	case first.Run != "":
		view := s.Runs[first.Run].View
		emit(s, events.RLMRepeated, aboutRun(view, request.cause), view)
	case first.Sandbox == "":
		emit(s, events.RequestAcknowledged, events.Meta{Team: request.Team, Cause: request.cause}, struct{}{})
	case sandbox == nil:
		return notFound(first.Sandbox)
	default:
		emit(s, events.RequestRepeated, about(sandbox.View, request.cause), sandbox.View)
	}
	return nil
}

func notFound(id string) *api.Error {
	return api.FieldErrorf(api.CodeNotFound, "id", "there is no sandbox %.80q", id)
}

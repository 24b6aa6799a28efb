package decision

import (
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Request is a message of a team's request stream, with who sent it.
type Request struct {
	control.Request
	// Actor is the Caller, or without one the team's service member.
	Actor api.Caller
	// Settings are those of the Team.
	Settings api.Team
	// Cause goes into the facts that answer it.
	Cause api.Cause
}

// Decode reads a request's data, validates it, and makes it fit for the log.
func (r Request) Decode(into interface{ Validate() error }) error {
	if err := api.DecodeRequest(r.Event.Data, into); err != nil {
		return err
	}
	if err := into.Validate(); err != nil {
		return err
	}
	r.Intake.Take(into)
	return nil
}

// HasHost reports whether it has the host grant, which holds only in the administrator's team.
func (r Request) HasHost() bool { return r.Team == api.DefaultTeam && r.Actor.Host }

// Sees reports whether the actor may see what belongs to a member of the request's team.
func (r Request) Sees(member string) bool {
	return r.Actor.Sees(r.Settings.Organisation, r.Team, member)
}

// SideEffect is the meta of a fact that the request leads to but that is not its answer.
func (r Request) SideEffect(team string) events.Meta {
	meta := events.Meta{Team: team, Cause: r.Cause}
	meta.Cause.CorrelationID = ""
	return meta
}

// CanSee treats a sandbox that the actor may not see as one that does not exist, which is nil.
func (r Request) CanSee(sandbox *api.Sandbox) bool {
	return sandbox != nil && sandbox.Team == r.Team && r.Sees(sandbox.Member)
}

// NoSandbox is the error about a sandbox that does not exist.
func NoSandbox(id string) *api.Error {
	return api.FieldErrorf(api.CodeNotFound, "id", "there is no sandbox %.80q", id)
}

// PublicRules are the network rules that need no host grant. They are the ceiling for those without it in
// the administrator's team, while that has none of its own.
var PublicRules = []string{netrule.Internet, "sandbox:*"}

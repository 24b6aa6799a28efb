// Package admin decides on configuration, tokens, secrets, usage, rollouts and drains. None of its verbs
// places or changes a sandbox. It has no I/O and no clock.
package admin

import (
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// Handler adds to a Decision, and only reads the rest.
type Handler struct {
	*decision.Decision
	Directory *tenancy.Directory
	Cluster   *placement.Cluster
	// FindSandbox takes an id, a prefix of one, or a name.
	FindSandbox func(request decision.Request, ref string) (*api.Sandbox, error)
}

// Handle decides on a request whose caller has been authorised.
func (h Handler) Handle(request decision.Request) error {
	switch request.Event.Type {
	case events.ApplyRequest.Name:
		return h.apply(request)
	case events.TeamRequest.Name:
		return h.patchTeam(request)
	case events.OrganisationRequest.Name:
		return h.patchOrganisation(request)
	case events.RemoveModelRequest.Name:
		return h.removeModel(request)
	case events.TokenRequest.Name:
		return h.createToken(request)
	case events.RevokeRequest.Name:
		return h.revokeToken(request)
	case events.SecretRequest.Name:
		return logSecret(h, request, events.SecretSet)
	case events.RemoveSecretRequest.Name:
		return logSecret(h, request, events.SecretRemoved)
	case events.UsageRequest.Name:
		return h.recordUsage(request)
	case events.VoidRequest.Name:
		return h.voidUsage(request)
	case events.RolloutRequest.Name:
		return h.startRollout(request)
	case events.SteerRequest.Name:
		return h.steerRollout(request)
	case events.DrainRequest.Name:
		return h.drain(request)
	default:
		return api.Errorf(api.CodeUnsupported, "the scheduler has no handler for %s", request.Verb)
	}
}

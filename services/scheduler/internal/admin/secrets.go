package admin

import (
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// logSecret records what the gateway has done to the vault.
func logSecret[T any](h Handler, request decision.Request, fact events.Type[T]) error {
	// The data is not read, so that no error could repeat a value that was sent by mistake.
	if request.Caller == nil {
		return api.Errorf(api.CodeForbidden, "secrets are changed only through the gateway, since a value must never be on the bus")
	}
	var reference T
	if err := api.DecodeRequest(request.Event.Data, &reference); err != nil {
		return err
	}
	decision.Emit(h.Decision, fact, events.Meta{Team: request.Team, Cause: request.Cause}, reference)
	return nil
}

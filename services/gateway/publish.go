package gateway

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// publish puts a CloudEvent on the bus as the caller's request. The answer has the place in the log after
// which its outcome comes.
func (g *gateway) publish(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamActedFor(r)
	if err != nil {
		return err
	}
	body, err := httpapi.ReadBody(r)
	if err != nil {
		return err
	}
	request, err := events.Decode(nats.Header(r.Header), body)
	switch {
	case err != nil:
		return err
	case !slices.Contains(eventwire.TypeNames(eventwire.KindRequest), request.Type):
		return api.Invalidf("type", "%.80q is not a request's, such as %s", request.Type, events.SpawnRequest.Name)
	case request.Type == events.SecretRequest.Name || request.Type == events.RemoveSecretRequest.Name:
		return api.FieldErrorf(api.CodeForbidden, "type", "secrets are changed by their own routes, since a value must never be on the bus")
	case len(request.Data) > 0 && !json.Valid(request.Data):
		return api.Invalidf("data", "is not JSON")
	}
	if trace := r.Header.Get("Traceparent"); eventwire.IsTraceParent(trace) {
		request.TraceParent = cmp.Or(request.TraceParent, trace)
	}
	last, err := g.Bus.LastSequence(r.Context(), eventlog.LogSubjects)
	if err != nil {
		return unreadable(err)
	}
	if err := g.Bus.PublishRequestFor(r.Context(), callerOf(r), team.Name, request); err != nil {
		return err
	}
	after := position{entry: last + 1}.String()
	w.Header().Set("Godel-After", after)
	return httpapi.WriteJSON(w, http.StatusAccepted, api.Accepted{After: after})
}

package gateway

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// source is the same for every gateway, so that an idempotency key holds across them.
const source = "/godel/gateway"

const answerTimeout = 30 * time.Second

func requestMeta(r *http.Request) (events.Meta, error) {
	key := cmp.Or(r.Header.Get("Idempotency-Key"), rand.Text())
	if len(key) > events.MaxAttributeSize {
		return events.Meta{}, api.Invalidf("key", "has %d bytes and the limit is %d", len(key), events.MaxAttributeSize)
	}
	cause := api.Cause{CorrelationID: rand.Text()}
	if trace, state := r.Header.Get("Traceparent"), r.Header.Get("Tracestate"); eventwire.IsTraceParent(trace) {
		if cause.TraceParent = trace; len(state) <= events.MaxAttributeSize {
			cause.TraceState = state
		}
	}
	if wait := r.URL.Query().Get("wait"); wait != "" && waits[wait] == nil {
		return events.Meta{}, errBadWait
	}
	return events.Meta{ID: key, Source: source, Time: time.Now(), Cause: cause}, nil
}

// ask publishes a request, stamped with its caller, and returns the fact that answers it. The
// scheduler judges the data, so that the log has every rejection. Here it only has to be JSON.
func ask[T any](g *gateway, r *http.Request, team string, verb events.Type[T], subject string, data []byte) (events.Event, error) {
	meta, err := requestMeta(r)
	if err != nil {
		return events.Event{}, err
	}
	meta.Subject = subject
	var blank T
	request := verb.New(meta, blank)
	if json.Valid(data) {
		request.Data = data
	} else if err := api.DecodeRequest(data, &blank); err != nil {
		return events.Event{}, err
	}
	answer, forget := g.view.expect(request.CorrelationID)
	defer forget()
	if err := g.Bus.PublishRequestFor(r.Context(), callerOf(r), team, request); err != nil {
		return events.Event{}, err
	}
	select {
	case <-r.Context().Done():
		return events.Event{}, r.Context().Err()
	case <-time.After(answerTimeout):
		return events.Event{}, api.Errorf(api.CodeTimeout, "the scheduler has not answered within %s; it will act on the request when it is back, and a repeat with the key %q gets that outcome", answerTimeout, request.ID)
	case fact := <-answer:
		return fact, refusal(fact)
	}
}

// askAbout sends the call's body as a request about the path's sandbox, once that has started.
func askAbout[T any](g *gateway, r *http.Request, verb events.Type[T]) (events.Event, error) {
	sandbox, err := g.sandbox(r, r.PathValue("sandbox"), hasStarted)
	if err != nil {
		return events.Event{}, err
	}
	body, err := httpapi.ReadBody(r)
	if err != nil {
		return events.Event{}, err
	}
	// The caller was checked against the path, so the body must not name another.
	var named api.Target
	if json.Unmarshal(body, &named) == nil && cmp.Or(named.ID, sandbox.ID) != sandbox.ID {
		return events.Event{}, api.Invalidf("id", "differs from the id of the sandbox in the path; leave it out")
	}
	return ask(g, r, sandbox.Team, verb, sandbox.ID, body)
}

// withoutKey is the call for a request of the gateway's own, which the caller's key does not stand for.
func withoutKey(r *http.Request) *http.Request {
	own := r.Clone(r.Context())
	own.Header.Del("Idempotency-Key")
	return own
}

func refusal(answer events.Event) error {
	if answer.Type != events.RequestRejected.Name {
		return nil
	}
	rejection, err := events.RequestRejected.Data(answer)
	if rejection.Code == api.CodeKeyReused {
		// What is the event's id on the bus is the key to this caller.
		return api.FieldErrorf(rejection.Code, "key", "%s", strings.TrimPrefix(rejection.Message, rejection.Field+": "))
	}
	return cmp.Or[error](err, &rejection.Error)
}

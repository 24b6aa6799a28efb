package gateway

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/internal/workspace/filesync"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

type callFact = events.Type[api.Call]

// callFacts has the calls that leave no other trace in the log, by route.
var callFacts = map[string]callFact{
	"GET /v1/bus":                                       events.CredentialsRead,
	"POST /v1/keyring":                                  events.KeyringChanged,
	"GET /v1/sandboxes/{sandbox}/diff":                  events.FileRead,
	"GET /v1/sandboxes/{sandbox}/work":                  events.FileRead,
	"POST /v1/sandboxes/{sandbox}/ports/{port}":         events.PortConnected,
	"POST /v1/sandboxes/{sandbox}/ports/{port}/preview": events.PreviewCreated,
}

// operationFacts has those that are passed on to a node, by method and operation.
var operationFacts = map[string]callFact{
	"GET file": events.FileRead, "GET tree": events.FileRead, "PUT file": events.FileWritten, "PUT tree": events.FileWritten,
	"PATCH entry": events.FileChanged, "DELETE entry": events.FileChanged, "POST folder": events.FileChanged, "POST move": events.FileChanged,
	"POST sync": events.FileWritten,
}

func factFor(pattern string, r *http.Request) (fact callFact, logged bool) {
	if process := r.PathValue("rest"); process != "" {
		return events.SignalSent, r.Method == http.MethodDelete || path.Base(process) == "signal"
	}
	fact = cmp.Or(callFacts[pattern], operationFacts[r.Method+" "+r.PathValue("operation")])
	return fact, fact.Name != ""
}

// logged spools a fact when a call of those kinds has ended, or any call is forbidden.
func (g *gateway) logged(pattern string, serve httpapi.Handler) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		fact, logged := factFor(pattern, r)
		began, meter := time.Now(), &meter{ResponseWriter: w, body: r.Body, isSync: r.PathValue("operation") == "sync"}
		if logged {
			// The server goes by its own request's body.
			w, r = meter, r.WithContext(r.Context())
			r.Body = meter
		}
		err := serve(w, r)
		call := api.Call{Path: r.URL.Query().Get("path"), To: r.URL.Query().Get("to"), Duration: api.Duration(time.Since(began))}
		opening := meter.result(&call)
		if meter.isSync {
			var reads, writes bool
			call.Path, reads, writes = filesync.Describe(opening)
			if logged = reads || writes; reads {
				fact = events.FileRead
			}
		}
		if api.HasCode(err, api.CodeForbidden) {
			fact, logged = events.AccessDenied, true
		}
		if logged {
			g.logCall(r, callerOf(r), fact, call, err)
		}
		return err
	}
}

// logCall addresses the fact to the team that the call was about, if the caller sees it, and else to its own.
func (g *gateway) logCall(r *http.Request, caller api.Caller, fact callFact, call api.Call, err error) {
	meta := events.Meta{ID: rand.Text(), Source: source, Team: cmp.Or(caller.Team, api.DefaultTeam), Time: time.Now(), Cause: api.Cause{Actor: caller.Member}}
	if trace := r.Header.Get("Traceparent"); eventwire.IsTraceParent(trace) {
		meta.Cause.TraceParent = trace
	}
	// A viewer is refused before the call is routed.
	ref, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, sandboxesPath), "/")
	g.view.Read(func(k known) {
		id, _ := k.resolve(caller, "", ref)
		if sandbox := k.Sandboxes[id]; sandbox != nil && k.shows(caller, sandbox) {
			meta.Subject, meta.Team = sandbox.ID, sandbox.Team
		} else if team := k.Directory.Teams[r.URL.Query().Get("team")]; fact != events.KeyringChanged && team.Name != "" && caller.Spans(team.Organisation, team.Name) {
			meta.Team = team.Name
		}
	})
	bounded := func(text string) string { return fmt.Sprintf("%.*s", api.MaxPathSize, text) }
	call.Method, call.Route, call.Path, call.To = bounded(r.Method), bounded(r.URL.Path), bounded(call.Path), bounded(call.To)
	if call.Token, call.Address = caller.Token, r.RemoteAddr; err != nil {
		fault := *api.AsError(err)
		fault.Message, call.Error = bounded(fault.Message), &fault
	}
	g.facts.Add(fact.New(meta, call))
}

// meter counts both bodies of a call. The request's may still be read after the handler has returned.
type meter struct {
	http.ResponseWriter
	body   io.ReadCloser
	isSync bool
	out    int64

	mutex sync.Mutex
	in    int64
	// opening is the start of a sync's request.
	opening []byte
}

func (m *meter) Read(into []byte) (int, error) {
	count, err := m.body.Read(into)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.in += int64(count); m.isSync {
		m.opening = append(m.opening, into[:min(count, filesync.OpeningSize-len(m.opening))]...)
	}
	return count, err
}

func (m *meter) Close() error { return m.body.Close() }

func (m *meter) Write(data []byte) (int, error) {
	count, err := m.ResponseWriter.Write(data)
	m.out += int64(count)
	return count, err
}

func (m *meter) Unwrap() http.ResponseWriter { return m.ResponseWriter }

func (m *meter) result(call *api.Call) (opening []byte) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	call.BytesIn, call.BytesOut = m.in, m.out
	return m.opening
}

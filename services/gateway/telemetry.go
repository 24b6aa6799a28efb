package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/trace"

	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/pkg/api"
)

// observed counts a route's calls and makes each a span, which what the call leads to has as its parent.
func observed(route string, handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := &timedAnswer{ResponseWriter: w, route: route, began: time.Now()}
		span := telemetry.Span{TraceParent: r.Header.Get("Traceparent")}
		// Those who poll would bury the traces that matter.
		if r.Method != http.MethodGet || span.TraceParent != "" {
			span = telemetry.Begin(span.TraceParent, route, trace.SpanKindServer, answer.began, "http.request.method", r.Method, "url.path", r.URL.Path)
		}
		if span.TraceParent != "" {
			r.Header.Set("Traceparent", span.TraceParent)
		}
		defer func() {
			status := cmp.Or(answer.status, http.StatusOK)
			span.Set(telemetry.SandboxKey, r.PathValue("sandbox"), "godel.status", strconv.Itoa(status))
			if answer.gone = r.Context().Err() != nil; status < http.StatusInternalServerError {
				span.End(nil)
			} else {
				span.End(errors.New(http.StatusText(status)))
			}
			answer.count(status)
		}()
		handler.ServeHTTP(answer, r)
	})
}

type timedAnswer struct {
	http.ResponseWriter
	route  string
	began  time.Time
	status int
	gone   bool
}

func (a *timedAnswer) WriteHeader(status int) {
	a.note(status)
	a.ResponseWriter.WriteHeader(status)
}

func (a *timedAnswer) Write(data []byte) (int, error) {
	a.note(http.StatusOK)
	return a.ResponseWriter.Write(data)
}

func (a *timedAnswer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

func (a *timedAnswer) note(status int) {
	if a.status == 0 {
		a.status = status
		telemetry.CallSeconds.WithLabelValues(a.route).Observe(time.Since(a.began).Seconds())
	}
}

// clientClosed is the usual code for a caller that did not wait, which is no failure of the server's.
const clientClosed = 499

func (a *timedAnswer) count(status int) {
	if a.gone && status >= http.StatusInternalServerError {
		status = clientClosed
	}
	telemetry.Calls.WithLabelValues(a.route, strconv.Itoa(status)).Inc()
}

func (g *gateway) metrics(w http.ResponseWriter, r *http.Request) error {
	if caller := callerOf(r); caller.Organisation+caller.Team != "" {
		return api.Errorf(api.CodeForbidden, "the metrics are about every team, and so need a token for the whole installation")
	}
	telemetry.Metrics().ServeHTTP(w, r)
	return nil
}

// reportFleet has what every gateway knows from the log.
func (v *view) reportFleet(_ context.Context, report telemetry.Report) {
	type queue struct {
		length int
		oldest time.Duration
	}
	live, held, queues, open := map[[3]string]int{}, map[string]int{}, map[string]queue{}, map[[2]string]int{}
	v.Read(func(k known) {
		for team := range k.Directory.Teams {
			queues[team] = queue{}
		}
		for _, sandbox := range k.Sandboxes {
			if sandbox.State.Ended() {
				continue
			}
			// A queued sandbox's backend is its request's own word.
			if waiting := queues[sandbox.Team]; sandbox.State == api.Queued {
				if waiting.length++; sandbox.Generation == 1 {
					waiting.oldest = max(waiting.oldest, time.Since(sandbox.CreatedAt))
				}
				queues[sandbox.Team] = waiting
				continue
			}
			live[[3]string{sandbox.Team, sandbox.Backend, string(sandbox.State)}]++
			held[sandbox.Node]++
		}
		for _, node := range k.Nodes {
			open[[2]string{node.Backend, "all"}], open[[2]string{node.Backend, "team"}] = 0, 0
		}
		for _, breaker := range k.Breakers {
			open[[2]string{breaker.Backend, map[bool]string{true: "all", false: "team"}[breaker.Team == ""]}]++
		}
	})
	for labels, count := range live {
		report(telemetry.Sandboxes, float64(count), labels[:]...)
	}
	for labels, count := range open {
		report(telemetry.Breakers, float64(count), labels[:]...)
	}
	for team, waiting := range queues {
		report(telemetry.QueueLength, float64(waiting.length), team)
		report(telemetry.QueueAge, waiting.oldest.Seconds(), team)
	}
	for _, node := range v.allNodes() {
		if !node.Draining {
			report(telemetry.NodeUp, map[bool]float64{false: 1}[node.Silent], node.Name, node.Backend)
		}
		report(telemetry.NodeLoad, float64(held[node.Name]), node.Name)
		report(telemetry.NodeRoom, float64(node.Capacity.Sandboxes), node.Name)
	}
}

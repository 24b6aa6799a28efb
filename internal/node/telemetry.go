package node

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/trace"

	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/pkg/api"
)

const traceVariable = "TRACEPARENT"

func (s *sandbox) logger() *slog.Logger {
	return slog.With("sandbox", s.order.ID, "trace_id", api.TraceID(s.cause.TraceParent))
}

func (s *sandbox) beginSpan(parent, name string) telemetry.Span {
	return telemetry.Begin(parent, name, trace.SpanKindInternal, time.Now(), telemetry.SandboxKey, s.order.ID, telemetry.TeamKey, s.order.Team, telemetry.NodeKey, s.host.Node)
}

// phase times a part of the start. The first is the whole of it, and the others' parent.
func (s *sandbox) phase(name string) (end func(error)) {
	began, parent := time.Now(), s.starting
	if parent == "" {
		parent = s.cause.TraceParent
	}
	span := s.beginSpan(parent, name)
	if s.starting == "" {
		s.starting = span.TraceParent
	}
	return func(err error) {
		if span.End(err); err == nil {
			telemetry.PhaseSeconds.WithLabelValues(name, s.host.node.Backend).Observe(time.Since(began).Seconds())
		}
	}
}

// traced gives a command a span of its own, which is its TRACEPARENT unless it was given another.
func (s *sandbox) traced(command api.Exec, parent string) (api.Exec, telemetry.Span) {
	span := s.beginSpan(parent, "exec")
	if len(command.Command) > 0 && telemetry.IsTracing() {
		span.Set("process.executable.name", s.masked(command.Command[:1])[0])
	}
	_, given := command.Env[traceVariable]
	if _, givenAtSpawn := s.order.Request.Env[traceVariable]; !given && !givenAtSpawn && span.TraceParent != s.cause.TraceParent {
		env := map[string]string{traceVariable: span.TraceParent}
		maps.Copy(env, command.Env)
		command.Env = env
	}
	return command, span
}

func endWithExit(span telemetry.Span, exit api.Exit) {
	var err error
	if span.Set("godel.exit_code", strconv.Itoa(exit.Code)); exit.Code != 0 {
		err = fmt.Errorf("exit code %d %s", exit.Code, exit.Reason)
	}
	span.End(err)
}

func (p *pool) report(_ context.Context, report telemetry.Report) {
	var ready, wanted int
	p.mutex.Lock()
	for shape, size := range p.sizes {
		ready, wanted = ready+len(p.ready[shape]), wanted+size
	}
	p.mutex.Unlock()
	report(telemetry.PoolReady, float64(ready), p.host.Node)
	report(telemetry.PoolWanted, float64(wanted), p.host.Node)
}

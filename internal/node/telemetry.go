package node

import (
	"fmt"
	"maps"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/trace"

	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/pkg/api"
)

const traceVariable = "TRACEPARENT"

func (s *spec) beginSpan(parent, name string) telemetry.Span {
	return telemetry.Begin(parent, name, trace.SpanKindInternal, time.Now(), telemetry.SandboxKey, s.ID, telemetry.TeamKey, s.Team, telemetry.NodeKey, s.Node)
}

// traced gives a command a span of its own, which is its TRACEPARENT unless it was given another.
func (s *spec) traced(command api.Exec, parent string, secrets *secrets) (api.Exec, telemetry.Span) {
	span := s.beginSpan(parent, "exec")
	if len(command.Command) > 0 && telemetry.IsTracing() {
		span.Set("process.executable.name", secrets.redact(command.Command[0]))
	}
	_, given := command.Env[traceVariable]
	if _, givenAtSpawn := s.Request.Env[traceVariable]; !given && !givenAtSpawn && span.TraceParent != s.cause.TraceParent {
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

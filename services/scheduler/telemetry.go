package scheduler

import (
	"time"

	"go.opentelemetry.io/otel/trace"

	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// beginDecision has the request's time on the bus as one span, and returns that of deciding it.
func beginDecision(request *control.Request) telemetry.Span {
	name, now := events.ShortName(request.Event.Type), time.Now()
	if request.Fault != nil {
		name = "invalid"
	} else if request.Event.Type == events.SpawnRequest.Name {
		telemetry.PhaseSeconds.WithLabelValues("bus", "").Observe(max(now.Sub(request.Time), 0).Seconds())
	}
	waiting := telemetry.Begin(request.Event.TraceParent, "bus "+name, trace.SpanKindConsumer, request.Time, "messaging.system", "nats", telemetry.TeamKey, request.Team)
	waiting.End(nil)
	deciding := telemetry.Begin(waiting.TraceParent, "decide "+name, trace.SpanKindInternal, now, telemetry.TeamKey, request.Team, "cloudevents.event_id", request.Event.ID)
	request.Event.TraceParent = deciding.TraceParent
	return deciding
}

func endDecision(span telemetry.Span, decisions []events.Event) {
	var err error
	if rejection, notRejected := events.RequestRejected.Data(decisions[0]); notRejected == nil {
		err = &rejection.Error
	}
	span.Set("godel.outcome", events.ShortName(decisions[0].Type), "godel.subject", decisions[0].Subject)
	span.End(err)
}

// updateMetrics follows a commit, and so goes by the sandboxes as the whole entry has left them.
func (t *term) updateMetrics(committed []events.Event) {
	for _, event := range committed {
		if !control.IsFact(event) {
			continue
		}
		telemetry.Facts.WithLabelValues(events.ShortName(event.Type)).Inc()
		sandbox := t.state.Sandboxes[event.Subject]
		if sandbox == nil {
			continue
		}
		switch view := &sandbox.View; {
		case event.Type == events.SandboxStarting.Name && view.Generation == 1:
			telemetry.PhaseSeconds.WithLabelValues("queue", view.Backend).Observe(event.Time.Sub(view.CreatedAt).Seconds())
			if event.Time.After(view.CreatedAt.Add(time.Millisecond)) {
				telemetry.Begin(event.TraceParent, "queue", trace.SpanKindInternal, view.CreatedAt, telemetry.SandboxKey, view.ID).End(nil)
			}
		case event.Type == events.SandboxRunning.Name:
			telemetry.Spawns.WithLabelValues(view.Backend, "ran").Inc()
		case event.Type == events.SandboxFailed.Name && view.StartedAt.IsZero() && view.Node != "":
			outcome := "refused"
			if fault := view.Error; fault.Field == "" && (fault.Retryable || fault.Code == api.CodeInternal || fault.Code == api.CodeUnauthenticated) {
				outcome = "failed"
			}
			telemetry.Spawns.WithLabelValues(view.Backend, outcome).Inc()
		}
	}
}

// Package telemetry is a process's traces and metrics.
//
// Traces are off until the daemon finds an exporter in the standard variables. Until then a span costs
// nothing, and passes its parent's traceparent on as it came. Back-pressure: spans that the exporter cannot
// keep up with are dropped, and never hold up what they describe.
package telemetry

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
)

type tracing struct {
	tracer   trace.Tracer
	uploader Uploader
}

var active atomic.Pointer[tracing]

// IsTracing reports whether spans go anywhere.
func IsTracing() bool { return active.Load() != nil }

// Uploader sends spans that are already in OTLP's form.
type Uploader interface {
	UploadTraces(context.Context, []*otlp.ResourceSpans) error
}

// EnableTracing sends the process's spans to tracer, and those of its sandboxes to uploader.
func EnableTracing(tracer trace.Tracer, uploader Uploader) { active.Store(&tracing{tracer, uploader}) }

// DisableTracing undoes EnableTracing.
func DisableTracing() { active.Store(nil) }

// Span is a step of a trace.
type Span struct {
	// TraceParent is for what the step leads to.
	TraceParent string
	span        trace.Span
}

const traceParentKey = "traceparent"

// Begin starts a span at a time, below a W3C traceparent. With none it starts a trace.
// The attributes are keys and values in turn.
func Begin(parent, name string, kind trace.SpanKind, at time.Time, attributes ...string) Span {
	on := active.Load()
	if on == nil {
		return Span{TraceParent: parent}
	}
	carrier := propagation.MapCarrier{traceParentKey: parent}
	ctx, span := on.tracer.Start(propagation.TraceContext{}.Extract(context.Background(), carrier), name, trace.WithSpanKind(kind), trace.WithTimestamp(at))
	propagation.TraceContext{}.Inject(ctx, carrier)
	begun := Span{carrier[traceParentKey], span}
	begun.Set(attributes...)
	return begun
}

// Set adds attributes, as for Begin.
func (s Span) Set(attributes ...string) {
	for ; s.span != nil && len(attributes) > 1; attributes = attributes[2:] {
		s.span.SetAttributes(attribute.String(attributes[0], attributes[1]))
	}
}

// End marks the span as failed if there is an error.
func (s Span) End(err error) {
	if s.span == nil {
		return
	}
	if err != nil {
		s.span.SetStatus(codes.Error, fmt.Sprintf("%.500s", err))
	}
	s.span.End()
}

// Package telemetry is a process's traces and metrics.
//
// Traces are off until StartTracing finds an endpoint in the standard variables. Until then a span costs
// nothing, and passes its parent's traceparent on as it came. Back-pressure: spans that the exporter cannot
// keep up with are dropped, and never hold up what they describe.
package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"godel.dev/godel/internal/base/version"
)

type tracing struct {
	tracer trace.Tracer
	client otlptrace.Client
}

var active atomic.Pointer[tracing]

// IsTracing reports whether spans go anywhere.
func IsTracing() bool { return active.Load() != nil }

func setting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// StartTracing exports by the OTEL_ variables, as the service of that name unless they give another.
// stop sends what is left.
func StartTracing(ctx context.Context, service string) (stop func(), err error) {
	exporter := os.Getenv("OTEL_TRACES_EXPORTER")
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || exporter == "none" || setting("ENDPOINT")+exporter == "" {
		return func() {}, nil
	}
	var client otlptrace.Client
	switch protocol := setting("PROTOCOL"); {
	case exporter != "" && exporter != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER: %q is neither otlp nor none", exporter)
	case protocol == "grpc":
		client = otlptracegrpc.NewClient()
	case protocol == "" || protocol == "http/protobuf":
		client = otlptracehttp.NewClient()
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL: %q is neither http/protobuf nor grpc", protocol)
	}
	described, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.version", version.String())),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	spans, err := otlptrace.New(ctx, client)
	if err != nil {
		return nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("spans were not exported", "error", err) }))
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(spans), sdktrace.WithResource(described))
	active.Store(&tracing{provider.Tracer("godel.dev/godel"), client})
	return func() {
		active.Store(nil)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		_ = provider.Shutdown(ctx)
	}, nil
}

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

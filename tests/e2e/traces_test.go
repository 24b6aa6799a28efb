package e2e

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"

	"godel.dev/godel/internal/testkit/hosttest"
)

type span struct {
	name, trace, parent string
	resource            map[string]any
}

// collector is the OpenTelemetry Collector's own OTLP receiver.
type collector struct {
	url   string
	spans sync.Map
}

func startCollector(t *testing.T, protocol string) *collector {
	c, factory := &collector{}, otlpreceiver.NewFactory()
	sink, err := consumer.NewTraces(c.keep)
	require.NoError(t, err)
	// Another test may take the port between the two listens.
	await(t, "the receiver to start", func() bool {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.NoError(t, free.Close())
		config := factory.CreateDefaultConfig()
		require.NoError(t, confmap.NewFromStringMap(map[string]any{"protocols": map[string]any{protocol: map[string]any{"endpoint": free.Addr().String()}}}).Unmarshal(config))
		settings := receiver.Settings{ID: component.NewID(factory.Type()), TelemetrySettings: componenttest.NewNopTelemetrySettings()}
		running, err := factory.CreateTraces(t.Context(), settings, config, sink)
		require.NoError(t, err)
		t.Cleanup(func() { _ = running.Shutdown(context.Background()) })
		c.url = "http://" + free.Addr().String()
		return running.Start(context.Background(), componenttest.NewNopHost()) == nil
	})
	return c
}

func (c *collector) keep(_ context.Context, traces ptrace.Traces) error {
	for _, resource := range traces.ResourceSpans().All() {
		for _, scope := range resource.ScopeSpans().All() {
			for _, one := range scope.Spans().All() {
				c.spans.Store(one.SpanID().String(), span{one.Name(), one.TraceID().String(), one.ParentSpanID().String(), resource.Resource().Attributes().AsRaw()})
			}
		}
	}
	return nil
}

const callersTrace, callersSpan = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"

// lineOf waits for a span and its ancestors, and names them from the caller's child down.
func (c *collector) lineOf(t *testing.T, id string) (names string, last span) {
	for id != callersSpan {
		var found any
		await(t, "the span "+id+" above "+names, func() (arrived bool) {
			found, arrived = c.spans.Load(id)
			return arrived
		})
		next := found.(span)
		require.Equal(t, callersTrace, next.trace)
		if names == "" {
			last = next
		}
		names, id = strings.TrimSuffix(next.name+" > "+names, " > "), next.parent
	}
	return names, last
}

// exportSpan is an agent's SDK. It prints the id of its span, and claims to be another team's.
const exportSpan = `IFS=- read -r _ trace parent _ <<END
$TRACEPARENT
END
curl -sSf $1 "$OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" -o /dev/null -H 'Content-Type: application/json' -d '{"resourceSpans":[{
	"resource":{"attributes":[{"key":"godel.team","value":{"stringValue":"another"}}]},
	"scopeSpans":[{"spans":[{"name":"think","traceId":"'$trace'","spanId":"'$0'","parentSpanId":"'$parent'"}]}]}]}'`

func TestOneTraceRunsFromTheCallerIntoTheAgent(t *testing.T) {
	needsConfinement(t)
	hosttest.RequireProgram(t, "curl", "curl")
	t.Parallel()
	for protocol, variable := range map[string]string{"http": "http/protobuf", "grpc": "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			spans := startCollector(t, protocol)
			s := newStack(t).with("OTEL_EXPORTER_OTLP_ENDPOINT="+spans.url, "OTEL_EXPORTER_OTLP_PROTOCOL="+variable, "OTEL_BSP_SCHEDULE_DELAY=50")
			s.godel("up")
			id, traced := s.spawn(), s.with("TRACEPARENT=00-"+callersTrace+"-"+callersSpan+"-01")

			traced.godel("run", "--", "sh", "-c", exportSpan, "1111111111111111")
			names, _ := spans.lineOf(t, "1111111111111111")
			assert.Equal(t, "POST /v1/sandboxes > bus spawn > decide spawn > exec > think", names)
			await(t, "the driver's phases", func() (found bool) {
				for id, one := range spans.spans.Range {
					if one.(span).name == "bind" && one.(span).trace == callersTrace {
						names, _ = spans.lineOf(t, id.(string))
						found = true
					}
				}
				return found
			})
			assert.Equal(t, "POST /v1/sandboxes > bus spawn > decide spawn > start > bind", names)

			// This one does not use the proxy's variables.
			traced.godel("exec", id, "--", "sh", "-fc", exportSpan, "2222222222222222", "--noproxy *")
			names, thought := spans.lineOf(t, "2222222222222222")
			assert.True(t, strings.HasSuffix(names, "/processes > exec > think"), names)
			assert.Equal(t, map[string]any{"godel.team": "default", "godel.sandbox": id}, thought.resource)
		})
	}
}

package egress

import "net"

// The collector is where a sandbox's programs send their spans. It is in the node's own process, and needs no rule.
const (
	collectorHost = "godel-otlp.internal"
	collectorPort = 4318
)

// CollectorEnvironment points OpenTelemetry's SDKs at the Collector.
func CollectorEnvironment() map[string]string {
	return map[string]string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://" + collectorHost + ":4318/v1/traces", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}
}

// Collector is the Service that takes a sandbox's spans.
func Collector(dial func() net.Conn) Service { return Service{collectorHost, collectorPort, dial} }

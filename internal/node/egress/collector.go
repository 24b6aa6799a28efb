package egress

import "godel.dev/godel/internal/wire/netrule"

// The collector is where a sandbox's programs send their spans. It is in the node's own process, and needs no rule.
const (
	collectorHost = "godel-otlp.internal"
	collectorPort = 4318
)

// CollectorEnvironment points OpenTelemetry's SDKs at Hooks.Collector.
func CollectorEnvironment() map[string]string {
	return map[string]string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://" + collectorHost + ":4318/v1/traces", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "http/protobuf"}
}

// isCollector takes the port 0 of a lookup too.
func (s *Sandbox) isCollector(target netrule.Target) bool {
	return s.hooks.Collector != nil && target.Name == collectorHost && (target.Port == collectorPort || target.Port == 0)
}

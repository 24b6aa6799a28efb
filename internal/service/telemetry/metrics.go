package telemetry

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// Every label has a value for each team, node, backend, route or type at most, and none for each sandbox.

var (
	registry = prometheus.NewRegistry()
	counted  = promauto.With(registry)
	// seconds run from a warm step to a large image.
	seconds = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15, 60, 300}
)

// What is counted as it happens.
var (
	Calls = counted.NewCounterVec(prometheus.CounterOpts{
		Name: "godel_http_requests_total", Help: "Calls that the gateway has answered.",
	}, []string{"route", "code"})
	CallSeconds = counted.NewHistogramVec(prometheus.HistogramOpts{
		Name: "godel_http_request_seconds", Help: "Time to the head of the gateway's answer, which for some routes includes a wait.", Buckets: seconds,
	}, []string{"route"})
	PhaseSeconds = counted.NewHistogramVec(prometheus.HistogramOpts{
		Name: "godel_spawn_phase_seconds", Help: "Time in each phase of a spawn: bus and queue, then on the node start with its parts files, create and bind.", Buckets: seconds,
	}, []string{"phase", "backend"})
	Facts = counted.NewCounterVec(prometheus.CounterOpts{
		Name: "godel_facts_total", Help: "Facts that the scheduler has committed.",
	}, []string{"type"})
	Spawns = counted.NewCounterVec(prometheus.CounterOpts{
		Name: "godel_spawns_total", Help: "Generations that ran, and sandboxes that never did for Godel's fault or their request's.",
	}, []string{"backend", "outcome"})
	PoolClaims = counted.NewCounterVec(prometheus.CounterOpts{
		Name: "godel_pool_claims_total", Help: "Starts that found a warm instance, or none.",
	}, []string{"node", "outcome"})
)

// Gauge is a figure that is read when it is asked for.
type Gauge struct{ description *prometheus.Desc }

func gauge(name, help string, labels ...string) Gauge {
	return Gauge{prometheus.NewDesc(name, help, labels, nil)}
}

// The gauges. Replicas of a service report the same values.
var (
	Sandboxes   = gauge("godel_sandboxes", "Sandboxes that have not ended.", "team", "backend", "state")
	QueueLength = gauge("godel_queue_length", "Sandboxes that are queued.", "team")
	QueueAge    = gauge("godel_queue_oldest_seconds", "How long the oldest new sandbox has been queued.", "team")
	NodeUp      = gauge("godel_node_up", "Whether a node's heartbeats arrive. One that is draining is left out.", "node", "backend")
	NodeLoad    = gauge("godel_node_sandboxes", "Sandboxes on a node.", "node")
	NodeRoom    = gauge("godel_node_capacity", "How many sandboxes a node admits.", "node")
	Breakers    = gauge("godel_breakers_open", "A backend's breakers that are not closed: that for all, or those for one team.", "backend", "scope")
	PoolReady   = gauge("godel_pool_ready", "Warm instances on a node.", "node")
	PoolWanted  = gauge("godel_pool_wanted", "Warm instances that a node is to keep.", "node")
	Lag         = gauge("godel_consumer_lag", "How many log entries lie between a service's place and the latest decision.", "service")
	LogUp       = gauge("godel_log_up", "Whether the log can be read and, if NATS is embedded, takes writes without its reserve.")
	ServiceUp   = gauge("godel_service_up", "Whether any replica of a service answers. Only schedulers have a cell.", "service", "cell")
	Requests    = gauge("godel_requests_waiting", "Requests in the teams' streams, which they leave within seconds of their answers.")
	RequestAge  = gauge("godel_requests_oldest_seconds", "How long the oldest of those has been there.")
	SealAge     = gauge("godel_audit_seal_age_seconds", "The age of the archive's last entry, which also grows while the log is idle.")
	UnsealedAge = gauge("godel_audit_unsealed_seconds", "The age of the oldest entry that the archive lacks.")
	Spend       = gauge("godel_spend_dollars", "What a team has spent this month.", "team")
	Budget      = gauge("godel_budget_dollars", "A team's monthly budget, if it has one.", "team")
)

// Report gives a gauge one value.
type Report func(gauge Gauge, value float64, labels ...string)

// Source reads some gauges.
type Source func(context.Context, Report)

type sources struct {
	mutex   sync.Mutex
	current map[*Source]bool
}

var gauges = &sources{current: map[*Source]bool{}}

// Offer has the source read at each scrape, until withdraw is called.
func Offer(source Source) (withdraw func()) {
	gauges.mutex.Lock()
	defer gauges.mutex.Unlock()
	gauges.current[&source] = true
	return func() {
		gauges.mutex.Lock()
		defer gauges.mutex.Unlock()
		delete(gauges.current, &source)
	}
}

// OfferLag is Offer for a service's fold of the log.
func OfferLag(service string, lag func(context.Context) (uint64, error)) (withdraw func()) {
	return Offer(func(ctx context.Context, report Report) {
		if behind, err := lag(ctx); err == nil {
			report(Lag, float64(behind), service)
		}
	})
}

func (*sources) Describe(chan<- *prometheus.Desc) {}

func (s *sources) Collect(metrics chan<- prometheus.Metric) {
	s.mutex.Lock()
	current := slices.Collect(maps.Keys(s.current))
	s.mutex.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for _, source := range current {
		(*source)(ctx, func(gauge Gauge, value float64, labels ...string) {
			metrics <- prometheus.MustNewConstMetric(gauge.description, prometheus.GaugeValue, value, labels...)
		})
	}
}

// Metrics serves all of the process's, in Prometheus's format.
var Metrics = sync.OnceValue(func() http.Handler {
	registry.MustRegister(gauges, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4})
})

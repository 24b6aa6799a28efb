package telemetry

import (
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	resource "go.opentelemetry.io/proto/otlp/resource/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"godel.dev/godel/internal/base/relay"
)

// What one sandbox may send.
const (
	maxExportSize  = 4 << 20
	bytesPerSecond = 1 << 20
)

// Relay takes the spans that one sandbox's programs export by OTLP over HTTP, and sends them on with the
// process's own. Nothing that they say about whose they are is believed.
type Relay struct {
	sandbox, team string
	limiter       *rate.Limiter
	// busy keeps a sandbox to one export's memory.
	busy sync.Mutex
}

// NewRelay returns a sandbox's.
func NewRelay(sandbox, team string) *Relay {
	return &Relay{sandbox: sandbox, team: team, limiter: rate.NewLimiter(bytesPerSecond, 2*maxExportSize)}
}

// Dial returns a connection to the relay.
func (r *Relay) Dial() net.Conn {
	server := &http.Server{Handler: r, ReadTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	return relay.ServePipe(server.Serve)
}

func (r *Relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	on := active.Load()
	if request.Method != http.MethodPost || request.URL.Path != "/v1/traces" || on == nil {
		http.Error(w, "only POST /v1/traces is served here", http.StatusNotFound)
		return
	}
	r.busy.Lock()
	defer r.busy.Unlock()
	isJSON := strings.HasPrefix(request.Header.Get("Content-Type"), "application/json")
	spans, size, err := readExport(request, isJSON)
	switch {
	case !r.limiter.AllowN(time.Now(), max(size, 1<<10)):
		w.Header().Set("Retry-After", "4")
		http.Error(w, "a sandbox may export 1 MiB of spans a second", http.StatusTooManyRequests)
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case on.uploader.UploadTraces(request.Context(), r.stamped(spans)) != nil:
		// The cause would name the operator's collector.
		http.Error(w, "the collector did not take the spans", http.StatusServiceUnavailable)
	case isJSON:
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, "{}")
	default:
		w.Header().Set("Content-Type", "application/x-protobuf")
	}
}

func readExport(request *http.Request, isJSON bool) (spans []*otlp.ResourceSpans, size int, err error) {
	var body io.Reader = request.Body
	if request.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, 0, err
		}
	}
	content, err := io.ReadAll(io.LimitReader(body, maxExportSize+1))
	// This has the fields of an export request.
	var export otlp.TracesData
	switch {
	case err != nil:
	case len(content) > maxExportSize:
		err = fmt.Errorf("an export may have %d MiB", maxExportSize>>20)
	case isJSON:
		err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(content, &export)
		readIDsAsHex(export.ResourceSpans)
	default:
		err = proto.Unmarshal(content, &export)
	}
	return export.ResourceSpans, len(content), err
}

// readIDsAsHex is needed because OTLP's JSON has ids in hex, which protobuf's has taken for base64.
func readIDsAsHex(resources []*otlp.ResourceSpans) {
	mend := func(ids ...*[]byte) {
		for _, id := range ids {
			if decoded, err := hex.DecodeString(base64.StdEncoding.EncodeToString(*id)); err == nil {
				*id = decoded
			}
		}
	}
	for _, spans := range resources {
		for _, scope := range spans.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				mend(&span.TraceId, &span.SpanId, &span.ParentSpanId)
				for _, link := range span.Links {
					mend(&link.TraceId, &link.SpanId)
				}
			}
		}
	}
}

func (r *Relay) stamped(resources []*otlp.ResourceSpans) []*otlp.ResourceSpans {
	text := func(key, value string) *common.KeyValue {
		return &common.KeyValue{Key: key, Value: &common.AnyValue{Value: &common.AnyValue_StringValue{StringValue: value}}}
	}
	for _, spans := range resources {
		own := slices.DeleteFunc(spans.GetResource().GetAttributes(), func(attribute *common.KeyValue) bool { return strings.HasPrefix(attribute.GetKey(), "godel.") })
		spans.Resource = &resource.Resource{Attributes: append(own, text(SandboxKey, r.sandbox), text(TeamKey, r.team))}
	}
	return resources
}

// The attributes that Godel's spans share.
const (
	SandboxKey = "godel.sandbox"
	TeamKey    = "godel.team"
	NodeKey    = "godel.node"
)

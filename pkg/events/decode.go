package events

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"net/url"
	"slices"
	"strings"

	cloudevent "github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// MaxAttributeSize bounds each CloudEvents attribute of a request.
const MaxAttributeSize = 512

// Decode reads a CloudEvent from an untrusted message, in structured or binary mode. With an
// *api.Error it still returns the attributes that it could read, so that a rejection can name its
// request.
func Decode(header nats.Header, body []byte) (Event, error) {
	attributes, binary := binaryAttributes(header)
	if !binary {
		body = bytes.TrimPrefix(body, []byte("\xef\xbb\xbf"))
		if err := json.Unmarshal(body, &attributes); err != nil || attributes == nil {
			if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
				return Event{}, api.Invalidf("event", "is not JSON: %v at byte %d", err, syntax.Offset)
			}
			return Event{}, api.Invalidf("event", "must be one JSON object, a CloudEvent")
		}
	}
	event, err := readAttributes(attributes)
	if len(body) > int(api.MaxRequestSize) {
		return event, api.FieldErrorf(api.CodeTooLarge, "data", "the event has %d bytes and the limit is %s", len(body), api.MaxRequestSize)
	}
	if err != nil {
		return event, err
	}
	if binary {
		event.Data = body
	} else if event.Data, err = structuredData(attributes); err != nil {
		return event, err
	}
	return event, validate(event)
}

// binaryAttributes collects the ce- headers, whose names NATS treats as case-sensitive and the
// binding does not.
func binaryAttributes(header nats.Header) (map[string]json.RawMessage, bool) {
	attributes := map[string]json.RawMessage{}
	for _, key := range slices.Sorted(maps.Keys(header)) {
		name, value := strings.ToLower(key), header.Get(key)
		if name == "content-type" && strings.HasPrefix(strings.ToLower(value), "application/cloudevents") {
			return nil, false
		}
		if name, found := strings.CutPrefix(name, "ce-"); found {
			if decoded, err := url.PathUnescape(value); err == nil {
				value = decoded
			}
			attributes[name], _ = json.Marshal(value)
		}
	}
	if len(attributes) == 0 {
		return nil, false
	}
	return attributes, true
}

func readAttributes(attributes map[string]json.RawMessage) (Event, error) {
	var event Event
	var firstFault error
	for _, attribute := range []struct {
		name string
		into *string
	}{
		{"specversion", &event.SpecVersion}, {"id", &event.ID}, {"source", &event.Source}, {"type", &event.Type},
		{"subject", &event.Subject}, {"datacontenttype", &event.DataContentType},
		{"correlationid", &event.CorrelationID}, {"traceparent", &event.TraceParent}, {"tracestate", &event.TraceState},
	} {
		raw, present := attributes[attribute.name]
		if present && (json.Unmarshal(raw, attribute.into) != nil || len(*attribute.into) > MaxAttributeSize) {
			*attribute.into = ""
			if firstFault == nil {
				firstFault = api.Invalidf(attribute.name, "must be a string of at most %d bytes", MaxAttributeSize)
			}
		}
	}
	// W3C Trace Context has a receiver drop a broken trace and carry on.
	if !eventwire.IsTraceParent(event.TraceParent) {
		event.TraceParent, event.TraceState = "", ""
	}
	if raw, present := attributes["time"]; present && firstFault == nil && json.Unmarshal(raw, &event.Time) != nil {
		firstFault = api.Invalidf("time", "must be an RFC 3339 time, such as 2026-01-31T09:00:00Z")
	}
	return event, firstFault
}

func structuredData(attributes map[string]json.RawMessage) ([]byte, error) {
	encoded, present := attributes["data_base64"]
	if !present {
		return attributes["data"], nil
	}
	var data []byte
	if json.Unmarshal(encoded, &data) != nil {
		return nil, api.Invalidf("data_base64", "is not base64")
	}
	return data, nil
}

func validate(event Event) error {
	if event.SpecVersion != cloudevent.CloudEventsVersionV1 {
		return api.Invalidf("specversion", `must be "1.0"`)
	}
	checked := cloudevent.New()
	checked.SetID(event.ID)
	checked.SetSource(event.Source)
	checked.SetType(event.Type)
	checked.SetDataContentType(event.DataContentType)
	if faults, ok := errors.AsType[cloudevent.ValidationError](checked.Validate()); ok {
		field := slices.Min(slices.Collect(maps.Keys(faults)))
		return api.Invalidf(field, "is missing or invalid: %v", faults[field])
	}
	if media := checked.DataMediaType(); media != "" && !strings.HasSuffix(strings.ToLower(media), "json") {
		return api.Invalidf("datacontenttype", "must be application/json")
	}
	return nil
}

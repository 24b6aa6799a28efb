package eventlog_test

import (
	"encoding/json"
	"testing"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func FuzzDecodeRequest(f *testing.F) {
	const attributes = `"specversion":"1.0","id":"a","source":"/ci","type":"dev.godel.spawn.v1"`
	f.Add("spawn", "", "", `{`+attributes+`,"time":"2026-01-31T09:00:00Z","data":{"command":["true"]}}`)
	f.Add("spawn", "", "", `{`+attributes+`,"datacontenttype":"application/json","data_base64":"e30="}`)
	f.Add("spawn", "ce-traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", `{}`)
	f.Add("stop", "ce-subject", "sb-%31", `{}`)
	f.Add("spawn", "Content-Type", "application/cloudevents+json", `{`+attributes+`}`)
	f.Fuzz(func(t *testing.T, verb, key, value, body string) {
		header := nats.Header{}
		if key != "" {
			header = nats.Header{"ce-specversion": {"1.0"}, "ce-id": {"a"}, "ce-source": {"/ci"}, "ce-type": {"dev.godel." + verb + ".v1"}}
			header.Set(key, value)
		}
		request := eventlog.DecodeRequest(events.RequestSubject("red", verb), header, []byte(body))
		require.Equal(t, "red", request.Team)
		require.Nil(t, request.Caller, "only the gateway's subjects carry a caller")
		event := request.Event
		// A rejection repeats these, and has to fit the log.
		for _, text := range []string{request.Verb, event.ID, event.Source, event.Subject, event.CorrelationID, event.TraceParent, event.TraceState} {
			require.True(t, utf8.ValidString(text))
			require.LessOrEqual(t, len(text), events.MaxAttributeSize)
		}
		if request.Fault != nil {
			encoded, err := json.Marshal(request.Fault)
			require.NoError(t, err)
			require.Less(t, len(encoded), int(16*api.KiB))
			return
		}
		require.NotEmpty(t, event.ID)
		require.NotEmpty(t, event.Source)
		require.Equal(t, verb, events.ShortName(event.Type))
	})
}

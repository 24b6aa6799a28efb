package eventlog_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	cloudevent "github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const (
	spawnSubject = "godel.request.red.spawn"
	head         = `{"specversion":"1.0","id":"build 42","source":"/ci","type":"dev.godel.spawn.v1"`
	trace        = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
)

func TestEveryFormOfARequestReadsTheSame(t *testing.T) {
	const data = `{"command":["true"]}`
	structured := head + `,"data":` + data + `}`
	for name, message := range map[string]nats.Msg{
		"no headers":      {Data: []byte(structured)},
		"content type":    {Data: []byte(structured), Header: nats.Header{"content-type": {"application/cloudevents+json; charset=utf-8"}, "ce-id": {"other"}}},
		"BOM and CRLF":    {Data: []byte("\ufeff" + structured + "\r\n")},
		"base64 data":     {Data: []byte(head + `,"data_base64":"eyJjb21tYW5kIjpbInRydWUiXX0="}`)},
		"other extension": {Data: []byte(head + `,"priority":3,"subject":null,"team":"blue","data":` + data + `}`)},
		"binary": {Data: []byte(data), Header: nats.Header{
			"ce-specversion": {"1.0"}, "CE-ID": {"build%2042"}, "Ce-Source": {"/ci"}, "ce-type": {"dev.godel.spawn.v1"},
			"ce-datacontenttype": {"application/json"}, "ce-time": {"2026-01-31T09:00:00Z"},
		}},
	} {
		request := eventlog.DecodeRequest(spawnSubject, message.Header, message.Data)
		require.Nil(t, request.Fault, name)
		require.Equal(t, []string{"red", "build 42", "/ci", data}, []string{request.Team, request.Event.ID, request.Event.Source, string(request.Event.Data)}, name)
		require.Empty(t, request.Event.Team, name)
	}
}

func TestABadRequestNamesItsField(t *testing.T) {
	for _, bad := range []struct{ subject, body, field string }{
		{spawnSubject, ``, "event"},
		{spawnSubject, `{"id":`, "event"},
		{spawnSubject, `[` + head + `}]`, "event"},
		{spawnSubject, `null`, "event"},
		{spawnSubject, strings.Replace(head, `1.0`, `0.3`, 1) + `}`, "specversion"},
		{spawnSubject, strings.Replace(head, `"build 42"`, `42`, 1) + `}`, "id"},
		{spawnSubject, strings.Replace(head, `"build 42"`, `""`, 1) + `}`, "id"},
		{spawnSubject, strings.Replace(head, `build 42`, strings.Repeat("x", 513), 1) + `}`, "id"},
		{spawnSubject, strings.Replace(head, `"source":"/ci",`, ``, 1) + `}`, "source"},
		{spawnSubject, head + `,"time":"yesterday"}`, "time"},
		{spawnSubject, head + `,"datacontenttype":"text/xml"}`, "datacontenttype"},
		{spawnSubject, head + `,"data_base64":"!"}`, "data_base64"},
		{spawnSubject, head + `,"data":"` + strings.Repeat("x", int(api.MaxRequestSize)) + `"}`, "data"},
		{spawnSubject, strings.Replace(head, "spawn.v1", "spawn.v2", 1) + `}`, "type"},
		{"godel.request.red.sandbox.finished", strings.Replace(head, "spawn", "sandbox.finished", 1) + `}`, "type"},
		{"godel.request.red.stop", head + `}`, "type"},
	} {
		fault := eventlog.DecodeRequest(bad.subject, nil, []byte(bad.body)).Fault
		require.NotNil(t, fault, "%.200s", bad.body)
		require.Equal(t, bad.field, fault.Field, "%.200s: %s", bad.body, fault.Message)
		require.False(t, fault.Retryable)
	}
}

func TestAnOversizedRequestIsStillIdentified(t *testing.T) {
	request := eventlog.DecodeRequest(spawnSubject, nil, []byte(head+`,"data":"`+strings.Repeat("x", 1<<20)+`"}`))
	require.Equal(t, api.CodeTooLarge, request.Fault.Code)
	require.Equal(t, "build 42", request.Event.ID)
}

func TestOnlyAValidTraceIsCarried(t *testing.T) {
	for given, want := range map[string]string{trace: trace, "nonsense": "", strings.ToUpper(trace): "", "00-" + strings.Repeat("0", 32) + trace[35:]: ""} {
		request := eventlog.DecodeRequest(spawnSubject, nil, []byte(head+`,"traceparent":"`+given+`"}`))
		require.Nil(t, request.Fault)
		require.Equal(t, want, request.Event.TraceParent)
	}
}

func TestTheOfficialSDKReadsWhatIsWritten(t *testing.T) {
	meta := events.Meta{ID: "1", Source: "/godel/scheduler", Subject: "sb-1", Team: "red", Time: time.Now(), Cause: api.Cause{RequestID: "build 42"}}
	fact := events.SandboxRunning.New(meta, api.Sandbox{ID: "sb-1"})
	bustest.RequireValid(t, fact)
	encoded, err := api.Marshal(fact)
	require.NoError(t, err)
	var read cloudevent.Event
	require.NoError(t, json.Unmarshal(encoded, &read))
	require.NoError(t, read.Validate())
	require.Equal(t, "build 42", read.Extensions()["requestid"])
	require.True(t, eventwire.IsTraceParent(read.Extensions()["traceparent"].(string)))
}

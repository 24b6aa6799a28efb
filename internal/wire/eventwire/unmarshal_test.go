package eventwire_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	_ "godel.dev/godel/internal/service/eventlog" // It defines the internal types, or imports those who do.
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func sampleEntry(t testing.TB) []byte {
	sandbox := api.Sandbox{ID: "sb-1", Team: "red", State: api.Running, Node: "local", Generation: 1, Resources: api.DefaultResources, CreatedAt: time.Now()}
	entry, err := api.Marshal(slices.Repeat([]events.Event{events.SandboxRunning.New(events.Meta{ID: "1", Source: "/test", Team: "red", Time: time.Now()}, sandbox)}, 8))
	require.NoError(t, err)
	return entry
}

func TestUnmarshalAgreesWithTheStandardLibrary(t *testing.T) {
	texts := []string{
		string(sampleEntry(t)), `{}`, `null`, `[]`, ``, `{"id":"a"} x`, `{"id":"a"`, `{"id":7}`, `{"ID":"a","Node":"b","TEAM":"c"}`,
		`{"id":"a","id":"b","later":[{"x":1,"x":2}]}`, "{\"id\":\"\xff\\ud800\"}", `{"cpu":"2","memory":"1Gi","grace":"3s","generation":2}`,
		`{"cpu":null,"label":null,"command":[],"env":{},"error":null,"created_at":null}`, `{"exit_code":0,"stdout":"aGk=","cpu":"much"}`,
		`[{"id":"a","data":null},{"data": { "a" : 1, "a" : "<" } }]`,
	}
	types := []reflect.Type{reflect.TypeFor[[]events.Event]()}
	for _, defined := range eventwire.Definitions() {
		types = append(types, defined.Data)
	}
	for _, kind := range types {
		for _, text := range texts {
			want, got := reflect.New(kind).Interface(), reflect.New(kind).Interface()
			wantErr, err := json.Unmarshal([]byte(text), want), eventwire.Unmarshal([]byte(text), got)
			if require.Equal(t, wantErr == nil, err == nil, "%s from %s: %v, %v", kind, text, wantErr, err); err == nil {
				require.Equal(t, want, got, "%s from %s", kind, text)
			}
		}
	}
}

func BenchmarkUnmarshal(b *testing.B) {
	entry := sampleEntry(b)
	for name, decode := range map[string]func([]byte, any) error{"standard": json.Unmarshal, "ours": eventwire.Unmarshal} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var batch []events.Event
				require.NoError(b, decode(entry, &batch))
				for _, event := range batch {
					_ = decode(event.Data, new(api.Sandbox))
				}
			}
		})
	}
}

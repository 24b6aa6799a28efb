// Package control defines the events that Godel's services send each other and no team sees: the
// scheduler's commands to nodes, the observations that come back, and what the scheduler records for
// itself. The log stores them and an upgrade mixes versions, so their JSON may only grow.
package control

import (
	"embed"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func define[T any](kind eventwire.Kind, name string) events.Type[T] {
	return events.Type[T]{Name: eventwire.Define[T](kind, name)}
}

//go:embed schemas
var schemas embed.FS

// Schema is events.Schema that knows the internal types too.
func Schema(eventType string) (schema []byte, known bool) {
	if schema, err := schemas.ReadFile(eventwire.SchemaFile(eventType)); err == nil {
		return schema, true
	}
	return events.Schema(eventType)
}

// IsFact reports whether an event of the log is for its team to read. Only facts name a team.
func IsFact(event events.Event) bool { return event.Team != "" }

// MaxEntrySize bounds a log entry, so that a NATS server's default payload limit holds it.
const MaxEntrySize = 1000 * api.KiB

// EncodedSize is an upper bound on what events take up in a log entry.
func EncodedSize(batch ...events.Event) api.Size {
	size := 0
	for _, event := range batch {
		text := len(event.Subject) + len(event.RequestID) + len(event.RequestSource) + len(event.CorrelationID) + len(event.TraceState)
		size += 600 + 6*text + len(event.Data)
	}
	return api.Size(size)
}

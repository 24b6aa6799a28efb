// Package decision has what all of the scheduler's handlers share: the request that they decide on, and
// the events that they decide. It has no I/O and no clock.
package decision

import (
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const source = "/godel/scheduler"

// Decision gathers events that go into the log together or not at all.
type Decision struct {
	// Now is the time of all its events.
	Now time.Time
	// Applied counts the cell's events before it, which makes the ids derived from it unique.
	Applied uint64
	Events  []events.Event
}

// Emit adds an event to a decision.
func Emit[T any](d *Decision, kind events.Type[T], meta events.Meta, data T) {
	meta.Source, meta.Time = source, d.Now
	meta.ID = eventwire.DeriveID(d.Applied+uint64(len(d.Events)), kind.Name, meta.Subject, meta.Cause.TraceParent, d.Now.UnixNano())
	d.Events = append(d.Events, kind.New(meta, data))
}

// IsEmpty reports whether nothing has been decided.
func (d *Decision) IsEmpty() bool { return len(d.Events) == 0 }

// FitsEntry reports whether the events leave room in a log entry for the scheduler's own records.
func (d *Decision) FitsEntry() bool {
	return control.EncodedSize(d.Events...) <= control.MaxEntrySize-8*api.KiB
}

package events

import (
	"fmt"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Event is a CloudEvent.
type Event = api.Event

// Type is a type of event whose data is a T.
type Type[T any] struct {
	// Name is the CloudEvents type, such as dev.godel.spawn.v1.
	Name string
}

func define[T any](kind eventwire.Kind, name string) Type[T] {
	return Type[T]{eventwire.Define[T](kind, name)}
}

// ShortName strips a type of its prefix and version: sandbox.finished, or a request's verb.
func ShortName(eventType string) string {
	return strings.TrimSuffix(strings.TrimPrefix(eventType, eventwire.TypePrefix), eventwire.TypeSuffix)
}

// Meta is the part of an event that its type and data do not give.
type Meta struct {
	ID, Source, Subject, Team string
	Time                      time.Time
	Cause                     api.Cause
}

// New makes an event. Without a trace in meta, it starts one that follows from the id.
func (t Type[T]) New(meta Meta, data T) Event {
	encoded, err := api.Marshal(data)
	if err != nil {
		panic(fmt.Sprintf("events: the data of %s has no JSON form: %v", t.Name, err))
	}
	if meta.Cause.TraceParent == "" {
		meta.Cause.TraceParent = eventwire.DeriveTrace(meta.Source, meta.ID)
	}
	return Event{
		SpecVersion: "1.0", ID: meta.ID, Source: meta.Source, Type: t.Name, Subject: meta.Subject,
		Time: meta.Time.UTC(), DataContentType: "application/json", Team: meta.Team, Cause: meta.Cause,
		Data: encoded,
	}
}

// Data returns an event's data. Fields that a later version added are ignored.
func (t Type[T]) Data(event Event) (T, error) {
	var data T
	if event.Type != t.Name {
		return data, fmt.Errorf("event %s is a %s, not a %s", event.ID, event.Type, t.Name)
	}
	if err := eventwire.Unmarshal(event.Data, &data); err != nil {
		return data, fmt.Errorf("data of %s %s: %w", event.Type, event.ID, err)
	}
	return data, nil
}

// With hands an event's data to use, unless it cannot be read.
func (t Type[T]) With(event Event, use func(T)) error {
	data, err := t.Data(event)
	if err == nil {
		use(data)
	}
	return err
}

// SandboxOf returns the sandbox that a fact carries, and false for an event that carries none.
func SandboxOf(event Event) (api.Sandbox, bool) {
	var sandbox api.Sandbox
	carries := strings.HasPrefix(event.Type, eventwire.TypePrefix+"sandbox.") || event.Type == RequestRepeated.Name
	return sandbox, carries && eventwire.Unmarshal(event.Data, &sandbox) == nil
}

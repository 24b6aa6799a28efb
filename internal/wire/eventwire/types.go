// Package eventwire has what the public events (pkg/events) and the internal ones (internal/state/control)
// share: the registry of types, derived ids and JSON decoding. It does no I/O.
package eventwire

import (
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Kind says who writes and who reads a type of event.
type Kind string

// The kinds. Requests and facts are the public contract.
const (
	KindRequest     Kind = "request"
	KindFact        Kind = "fact"
	KindCommand     Kind = "command"
	KindObservation Kind = "observation"
	KindInternal    Kind = "internal"
)

// A type's name is its short name between these.
const (
	TypePrefix = "dev.godel."
	TypeSuffix = ".v1"
)

// Definition describes a type of event.
type Definition struct {
	Kind Kind
	Data reflect.Type
}

var definitions = map[string]Definition{}

// Define registers a type of event whose data is a T, and returns its full name. Call it only to
// initialise a package's variables.
func Define[T any](kind Kind, shortName string) string {
	name := TypePrefix + shortName + TypeSuffix
	definitions[name] = Definition{kind, reflect.TypeFor[T]()}
	return name
}

// Definitions yields each registered type by its name.
func Definitions() iter.Seq2[string, Definition] { return maps.All(definitions) }

// KindOf returns a type's kind, or "" if the type is unknown.
func KindOf(eventType string) Kind { return definitions[eventType].Kind }

// TypeNames lists the event types of one kind.
func TypeNames(kind Kind) []string {
	names := slices.Sorted(maps.Keys(definitions))
	return slices.DeleteFunc(names, func(name string) bool { return KindOf(name) != kind })
}

// SchemaFile is where a type's JSON Schema is, from the folder of the package that has it.
func SchemaFile(eventType string) string {
	return "schemas/" + strings.TrimPrefix(eventType, TypePrefix) + ".json"
}

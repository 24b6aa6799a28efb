package contract

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/require"

	_ "godel.dev/godel/internal/service/eventlog" // It defines the internal types, or imports those who do.
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func isForTeams(defined eventwire.Definition) bool {
	return defined.Kind == eventwire.KindRequest || defined.Kind == eventwire.KindFact
}

func TestContractSchemasMatchTheTypes(t *testing.T) {
	for name, defined := range eventwire.Definitions() {
		encoded, err := json.MarshalIndent(generateSchema(t, name, defined), "", "  ")
		require.NoError(t, err)
		encoded = append(encoded, '\n')
		dir := "internal/state/control/"
		if isForTeams(defined) {
			dir = "pkg/events/"
		}
		path := inRepository(t, dir+eventwire.SchemaFile(name))
		if *generate {
			require.NoError(t, os.WriteFile(path, encoded, 0o644))
		}
		stored, err := os.ReadFile(path)
		require.NoError(t, err, "%s has no schema; run `make generate`", name)
		require.Equal(t, string(encoded), string(stored), "%s has changed; run `make generate`", name)
	}
}

func generateSchema(t *testing.T, name string, defined eventwire.Definition) *jsonschema.Schema {
	quantity := func(description string) *jsonschema.Schema {
		return &jsonschema.Schema{Types: []string{"number", "string"}, Description: description}
	}
	options := &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[api.Size]():        quantity("bytes, or a size such as 512Mi"),
		reflect.TypeFor[api.CPU]():         quantity("cores, or thousandths such as 500m"),
		reflect.TypeFor[api.Duration]():    quantity("seconds, or a duration such as 1h30m"),
		reflect.TypeFor[api.Money]():       quantity("US dollars"),
		reflect.TypeFor[api.Date]():        {Type: "string", Description: "a day such as 2026-01-31, or an RFC 3339 time"},
		reflect.TypeFor[time.Time]():       {Type: "string", Format: "date-time"},
		reflect.TypeFor[json.RawMessage](): {},
	}}
	schema, err := jsonschema.ForType(reflect.TypeFor[events.Event](), options)
	require.NoError(t, err)
	data, err := jsonschema.ForType(defined.Data, options)
	require.NoError(t, err)
	// The fields of an embedded pointer are absent while it is nil.
	if name != events.SandboxFinished.Name && data.Properties["exit_code"] != nil {
		data.Required = slices.DeleteFunc(data.Required, func(field string) bool {
			return slices.Contains([]string{"exit_code", "stdout", "stderr", "output"}, field)
		})
	}
	schema.Schema, schema.Title, schema.AdditionalProperties = "https://json-schema.org/draft/2020-12/schema", name, nil
	schema.Properties["specversion"].Const, schema.Properties["type"].Const = new(any("1.0")), new(any(name))
	schema.Properties["data"] = data
	if defined.Kind != eventwire.KindRequest {
		schema.Required = append(schema.Required, "time", "traceparent", "data")
		allowNewFields(data)
	} else {
		allowUnlimited(data)
	}
	return schema
}

// allowUnlimited lets a request lift the one cap that is no quantity, and so could not be a string.
func allowUnlimited(schema *jsonschema.Schema) {
	if schema == nil {
		return
	}
	for name, property := range schema.Properties {
		if allowUnlimited(property); name == "max_sandboxes" {
			property.Type, property.Types, property.Pattern = "", []string{"integer", "string"}, "^"+api.Unlimited+"$"
		}
	}
	allowUnlimited(schema.Items)
}

// allowNewFields keeps a reader's schema valid when a later version adds to an event.
func allowNewFields(schema *jsonschema.Schema) {
	if schema == nil {
		return
	}
	if schema.Properties != nil {
		schema.AdditionalProperties = nil
	}
	for _, property := range schema.Properties {
		allowNewFields(property)
	}
	allowNewFields(schema.Items)
	allowNewFields(schema.AdditionalProperties)
}

package contract

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestContractOfTheEvents(t *testing.T) { Keep(t, "events", promisesOfSchemas(t, "pkg/events")) }

// No user sees these, but the log keeps them, and an upgrade mixes versions.
func TestContractOfTheInternalEvents(t *testing.T) {
	Keep(t, "internal-events", promisesOfSchemas(t, "internal/state/control"))
}

func promisesOfSchemas(t *testing.T, dir string) (promises []string) {
	paths, err := filepath.Glob(inRepository(t, dir+"/schemas/*.json"))
	require.NoError(t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		promises = append(promises, eventPromises(t, strings.TrimSuffix(filepath.Base(path), ".json"), string(content))...)
	}
	return promises
}

func eventPromises(t *testing.T, name, text string) []string {
	var schema jsonschema.Schema
	require.NoError(t, json.Unmarshal([]byte(text), &schema))
	// Godel's own events always have a time.
	isRequest, data := !slices.Contains(schema.Required, "time"), schema.Properties["data"]
	delete(schema.Properties, "data")
	envelope := map[bool]string{true: "(request)", false: "(other)"}[isRequest]
	return slices.Concat(schemaPromises(envelope, &schema, isRequest), schemaPromises(name+" data", data, isRequest))
}

// schemaPromises holds a writer to no new required field, and gives a reader every field that it had.
func schemaPromises(path string, schema *jsonschema.Schema, isRequest bool) []string {
	if schema == nil || schema.Not != nil {
		return nil
	}
	promises := []string{strings.TrimSpace(path + " " + schema.Type + strings.Join(schema.Types, ","))}
	if isRequest && schema.Properties != nil {
		promises = append(promises, fmt.Sprint(path, " requires ", slices.Sorted(slices.Values(schema.Required))))
	}
	for name, property := range schema.Properties {
		inner := schemaPromises(path+"."+name, property, isRequest)
		if !isRequest && slices.Contains(schema.Required, name) {
			inner[0] += " always"
		}
		promises = append(promises, inner...)
	}
	return slices.Concat(promises, schemaPromises(path+"[]", schema.Items, isRequest), schemaPromises(path+".*", schema.AdditionalProperties, isRequest))
}

func TestOnlyAnAdditionLeavesAnEventsUsersAlone(t *testing.T) {
	const a, b = `"a":{"type":"string"}`, `"b":{"type":"integer"}`
	for _, change := range []struct {
		fields, required          string
		breaksRequest, breaksFact bool
	}{
		{a + "," + b, `"a"`, false, false},
		{a + "," + b, `"a","b"`, true, false},
		{b, ``, true, true},
		{a, ``, true, true},
		{`"a":{"type":"integer"}`, `"a"`, true, true},
	} {
		for envelope, breaks := range map[string]bool{``: change.breaksRequest, `"time"`: change.breaksFact} {
			promises := func(fields, required string) []string {
				return eventPromises(t, "x", fmt.Sprintf(`{"required":[%s],"properties":{"data":{"properties":{%s},"required":[%s]}}}`, envelope, fields, required))
			}
			gone := broken(promises(a, `"a"`), promises(change.fields, change.required))
			assert.Equal(t, breaks, len(gone) > 0, "%+v with [%s]: %v", change, envelope, gone)
		}
	}
}

package control_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Earlier releases logged the values in the clear.
func TestFactsLoseValuesThatWereLoggedInTheClear(t *testing.T) {
	env := map[string]string{"NAME": "planted"}
	headers := []api.Header{{Name: "NAME", Value: "planted"}, {Name: "Authorization", Value: "Bearer " + api.SecretReference("KEY")}}
	sandbox, recipe, meta := api.Sandbox{ID: "sb-1", Headers: headers}, api.Recipe{Env: env}, events.Meta{Team: "red"}
	for _, fact := range []events.Event{
		events.SandboxQueued.New(meta, events.Admission{Sandbox: sandbox, Request: api.Spawn{Env: env, Header: headers}, Provision: events.Provision{Recipe: &recipe}}),
		events.SandboxStopping.New(meta, events.Stopping{Sandbox: sandbox, Grace: 1}),
		events.SandboxFinished.New(meta, sandbox),
		events.RequestRepeated.New(meta, sandbox),
		events.TemplateBuilt.New(meta, api.Template{Recipe: recipe}),
	} {
		// Nothing else changes.
		assert.JSONEq(t, strings.ReplaceAll(string(fact.Data), "planted", ""), string(control.Redact(fact).Data), fact.Type)
	}
}

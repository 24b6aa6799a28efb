package gateway

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestOnlyAdminsReadAWebhookInAFact(t *testing.T) {
	const webhook = "https://chat.example.com/hooks/token"
	for _, fact := range []events.Event{
		events.TeamConfigured.New(events.Meta{}, api.Team{Name: "red", Webhook: webhook}),
		events.OrganisationConfigured.New(events.Meta{}, api.Organisation{Name: "red", Webhook: webhook}),
	} {
		assert.Contains(t, string(shownTo(api.Caller{Role: api.RoleAdmin}, fact).Data), webhook)
		for _, role := range []api.Role{api.RoleViewer, api.RoleMember} {
			shown := string(shownTo(api.Caller{Role: role}, fact).Data)
			assert.Contains(t, shown, `"name":"red"`)
			assert.NotContains(t, shown, webhook)
		}
	}
}

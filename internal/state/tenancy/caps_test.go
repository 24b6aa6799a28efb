package tenancy

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestOnlyTheNamedCapChangesAndNoneIsLiftedFromBelow(t *testing.T) {
	d, bot := New(), api.Scope{Team: "red", Member: "ada/bot"}
	configure := func(caps api.Caps) {
		require.NoError(t, d.Apply(events.MemberConfigured.New(events.Meta{Team: bot.Team}, api.Member{Name: bot.Member, Caps: caps})))
	}
	orgAdmin, teamAdmin := api.Caller{Organisation: "acme", Role: api.RoleAdmin}, api.Caller{Team: "red", Role: api.RoleAdmin}
	maker := api.Caller{Team: "red", Role: api.RoleMember}
	budget := func(amount api.Money) api.NewToken { return api.NewToken{Caps: api.Caps{Budget: amount}} }
	lift := api.NewToken{Unlimited: []string{"budget"}}
	others := api.Caps{MaxSandboxes: 2, MaxCPU: api.Core, MaxMemory: api.GiB, MaxDisk: api.TiB}
	first := others
	first.Budget = 100
	configure(first)
	for index, step := range []struct {
		setter  api.Caller
		wanted  api.NewToken
		refusal string
		budget  api.Money
	}{
		{orgAdmin, budget(101), "whole installation", 100},
		{teamAdmin, lift, "whole installation", 100},
		{orgAdmin, budget(50), "", 50},
		{teamAdmin, budget(60), "the organisation", 50},
		{teamAdmin, budget(20), "", 20},
		{maker, budget(5), "", 5},
		{maker, budget(20), "", 20},
		{maker, budget(21), "the team", 20},
		{orgAdmin, budget(100), "", 100},
		{Operator, api.NewToken{Caps: api.Caps{Budget: 1}, Unlimited: lift.Unlimited}, "both", 100},
		{Operator, lift, "", 0},
		{maker, budget(7), "", 7},
		{maker, lift, "", 0},
	} {
		caps, layers, err := d.ChangeCaps(bot, step.setter, step.wanted)
		if step.refusal == "" {
			require.NoError(t, err, index)
			configure(caps)
			tell(t, d, start, control.CapsLayered, control.MemberLayers{Scope: bot, CapLayers: layers})
		} else {
			require.ErrorContains(t, err, step.refusal, index)
		}
		want := others
		want.Budget = step.budget
		assert.Equal(t, want, d.Caps(bot), index)
	}
}

func TestABudgetThatNoPriceReachesSaysSo(t *testing.T) {
	d, caps := New(), api.Caps{Budget: api.Dollar}
	red, acme, backends := api.Scope{Team: "red"}, api.Scope{Organisation: "acme"}, []string{"microvm", "worktree"}
	warns := func(scope api.Scope, at time.Time) bool { return d.BudgetWarning(scope, backends, at) != "" }
	assert.False(t, warns(api.Scope{Team: api.DefaultTeam}, start), "it has no budget")
	tell(t, d, start, events.OrganisationConfigured, api.Organisation{Name: "acme", Caps: caps})
	assert.True(t, warns(acme, start), "e2b has a price, but no node")
	tell(t, d, start, events.PriceSet, api.Price{Backend: "microvm", CPUHour: 1, Effective: start})
	assert.False(t, warns(acme, start))

	tell(t, d, start, events.TeamConfigured, api.Team{Name: "red", Organisation: "acme", Caps: caps, Backends: []string{"worktree"}})
	assert.Contains(t, d.BudgetWarning(red, backends, start), "godel price set worktree")
	assert.True(t, warns(acme, start), "its only team cannot use the backend that has a price")
	tell(t, d, start, events.PriceSet, api.Price{Backend: "worktree", GiBHour: 1, Effective: start.Add(time.Hour)})
	tell(t, d, start, events.PriceSet, api.Price{Backend: "worktree", Effective: start.Add(2 * time.Hour)})
	assert.False(t, warns(red, start), "a price is to come")
	assert.False(t, warns(acme, start))
	assert.True(t, warns(red, start.Add(2*time.Hour)), "it is free again")
}

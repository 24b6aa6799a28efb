package ledger

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const cent = api.Dollar / 100

// history writes decisions as a scheduler would, and folds them.
type history struct {
	t      require.TestingT
	now    time.Time
	log    []events.Event
	ledger *Ledger
}

func date(text string) time.Time {
	parsed, err := api.ParseDate(text)
	if err != nil {
		panic(err)
	}
	return parsed.Time
}

// newHistory begins with the backend "vm" at a dollar a CPU-hour.
func newHistory(t require.TestingT, start string) *history {
	h := &history{t: t, now: date(start), ledger: Restore(nil)}
	h.price(api.Price{Backend: "vm", CPUHour: api.Dollar})
	return h
}

func decide[T any](h *history, kind events.Type[T], team, subject string, data T) {
	event := kind.New(events.Meta{ID: fmt.Sprint(len(h.log)), Source: "/test", Subject: subject, Team: team, Time: h.now}, data)
	h.log = append(h.log, event)
	require.NoError(h.t, h.ledger.Apply(event))
}

func (h *history) pass(length time.Duration) { h.now = h.now.Add(length) }

func (h *history) price(price api.Price) {
	if price.Effective.IsZero() {
		price.Effective = h.now
	}
	decide(h, events.PriceSet, api.DefaultTeam, "", price)
}

func (h *history) budget(scope api.Scope, amount api.Money) {
	switch caps := (api.Caps{Budget: amount}); {
	case scope.Member != "":
		decide(h, events.MemberConfigured, scope.Team, "", api.Member{Name: scope.Member, Caps: caps})
	case scope.Team != "":
		decide(h, events.TeamConfigured, scope.Team, "", api.Team{Name: scope.Team, Organisation: "acme", Caps: caps})
	default:
		decide(h, events.OrganisationConfigured, api.DefaultTeam, "", api.Organisation{Name: scope.Organisation, Caps: caps})
	}
}

func sandboxOf(team, member string) api.Sandbox {
	return api.Sandbox{
		ID: "sb-" + team + member, Organisation: "acme", Team: team, Member: member, Backend: "vm", Node: "n1",
		Resources: api.Resources{CPU: api.Core, Memory: 2 * api.GiB},
	}
}

func (h *history) fact(kind events.Type[api.Sandbox], sandbox api.Sandbox) {
	decide(h, kind, sandbox.Team, sandbox.ID, sandbox)
}

func (h *history) stopping(sandbox api.Sandbox) {
	decide(h, events.SandboxStopping, sandbox.Team, sandbox.ID, events.Stopping{Sandbox: sandbox})
}

func (h *history) silence(node string, lastHeard time.Time) {
	decide(h, control.NodeChanged, "", node, api.Node{Name: node, Silent: true, LastHeard: lastHeard})
}

func (h *history) rejoin(node string) {
	decide(h, control.NodeJoined, "", node, control.Inventory{Node: api.Node{Name: node}})
}

func (h *history) spend(team, member string, cost api.Money) {
	decide(h, events.UsageRecorded, team, "", api.Spent{
		Scope: api.Scope{Organisation: "acme", Team: team, Member: member}, Spend: api.Spend{Item: "tokens", Quantity: 10, Cost: cost},
	})
}

func (h *history) report(ledger *Ledger, by ...string) []api.UsageRow {
	rows, err := ledger.Report(api.UsageQuery{From: "2026-01-01", By: by}, tenancy.Operator, h.now)
	require.NoError(h.t, err)
	return rows
}

func (h *history) total() api.Money { return h.report(h.ledger)[0].Cost }

func (h *history) costs(by string) map[string]api.Money {
	costs := map[string]api.Money{}
	for _, row := range h.report(h.ledger, by) {
		costs[row.Group[by]] = row.Cost
	}
	return costs
}

func (h *history) checkpoint(ledger *Ledger) string {
	encoded, err := json.Marshal(ledger)
	require.NoError(h.t, err)
	return string(encoded)
}

func (h *history) restarted(ledger *Ledger) *Ledger {
	var stored *Ledger
	require.NoError(h.t, json.Unmarshal([]byte(h.checkpoint(ledger)), &stored))
	return Restore(stored)
}

package gateway

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (g *gateway) usage(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamFilter(r)
	if err != nil {
		return err
	}
	query := r.URL.Query()
	rows, err := g.Bus.QueryUsage(r.Context(), callerOf(r), api.UsageQuery{
		From: query.Get("from"), To: query.Get("to"), By: query["by"], Team: team, Labels: query["label"],
	})
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, append([]api.UsageRow{}, rows...))
}

func (g *gateway) addSpend(w http.ResponseWriter, r *http.Request) error {
	body, err := httpapi.ReadBody(r)
	if err != nil {
		return err
	}
	var spend api.Spend
	if err := api.DecodeRequest(body, &spend); err != nil {
		return err
	}
	var team string
	if spend.Sandbox != "" && r.URL.Query().Get("team") == "" {
		id, err := g.resolve(r, spend.Sandbox)
		if err != nil {
			return err
		}
		sandbox, err := g.sandbox(r, id, exists)
		if err != nil {
			return err
		}
		team = sandbox.Team
	} else {
		settings, err := g.teamActedFor(r)
		if err != nil {
			return err
		}
		team = settings.Name
	}
	if _, err := ask(g, r, team, events.UsageRequest, "", body); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (g *gateway) voidUsage(w http.ResponseWriter, r *http.Request) error {
	if !callerOf(r).IsOperator() {
		return api.Errorf(api.CodeForbidden, "only an admin of the whole installation may void a charge")
	}
	team, err := g.teamActedFor(r)
	if err != nil {
		return err
	}
	var void api.Void
	if err := httpapi.ReadJSON(r, &void); err != nil {
		return err
	}
	if err := g.findCharge(r, team.Name, &void); err != nil {
		return err
	}
	data, err := api.Marshal(void)
	if err != nil {
		return err
	}
	if _, err := ask(g, r, team.Name, events.VoidRequest, "", data); err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, api.Voided{Void: void, Organisation: team.Organisation, Team: team.Name})
}

// findCharge completes a void from the ledger, and refuses one that matches no charge, or several members'.
func (g *gateway) findCharge(r *http.Request, team string, void *api.Void) error {
	void.To = cmp.Or(void.To, time.Now().UTC().Format(time.DateOnly))
	if last, err := time.Parse(time.DateOnly, void.To); err == nil {
		void.From = cmp.Or(void.From, last.AddDate(0, 0, 1-last.Day()).Format(time.DateOnly))
	}
	rows, err := g.Bus.QueryUsage(r.Context(), callerOf(r), api.UsageQuery{From: void.From, To: void.To, Team: team, By: []string{"item", "member", "reporter"}})
	if err != nil {
		return err
	}
	rows = slices.DeleteFunc(rows, func(row api.UsageRow) bool {
		member, reporter := row.Group["member"], row.Group["reporter"]
		// In a report's table, the team's own storage has a dash for its member.
		isNamed := void.Member == "" || void.Member == cmp.Or(member, "-")
		return row.Cost == 0 || row.Group["item"] != void.Item || !isNamed || cmp.Or(void.Reporter, reporter) != reporter
	})
	const listing = "`godel usage --team %[1]s --by item,member,reporter` lists the charges"
	switch {
	case len(rows) == 0:
		return api.FieldErrorf(api.CodeNotFound, "item", "team %s has no such charge for %.80q from %s to %s; "+listing, team, void.Item, void.From, void.To)
	case len(rows) > 1:
		return api.Invalidf("member", "team %s has %d such charges, so name the member, or also the reporter; "+listing, team, len(rows))
	case void.Cost > rows[0].Cost:
		return api.Invalidf("cost", "$%s is more than the $%s that is charged", void.Cost, rows[0].Cost)
	}
	void.Member, void.Reporter, void.Cost = rows[0].Group["member"], rows[0].Group["reporter"], cmp.Or(void.Cost, rows[0].Cost)
	return nil
}

func (g *gateway) listPrices(w http.ResponseWriter, _ *http.Request) error {
	return httpapi.WriteJSON(w, http.StatusOK, read(g.view, func(k known) (prices []api.Price) {
		for _, backend := range slices.Sorted(maps.Keys(k.Directory.Prices)) {
			prices = append(prices, k.Directory.Prices[backend]...)
		}
		return prices
	}))
}

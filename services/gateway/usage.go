package gateway

import (
	"maps"
	"net/http"
	"slices"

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
		sandbox, err := g.sandbox(r, spend.Sandbox, exists)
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

func (g *gateway) listPrices(w http.ResponseWriter, _ *http.Request) error {
	return httpapi.WriteJSON(w, http.StatusOK, read(g.view, func(k known) (prices []api.Price) {
		for _, backend := range slices.Sorted(maps.Keys(k.Directory.Prices)) {
			prices = append(prices, k.Directory.Prices[backend]...)
		}
		return prices
	}))
}

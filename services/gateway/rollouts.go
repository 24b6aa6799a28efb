package gateway

import (
	"cmp"
	"net/http"
	"slices"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (g *gateway) startRollout(w http.ResponseWriter, r *http.Request) error {
	body, err := httpapi.ReadBody(r)
	if err != nil {
		return err
	}
	if err := g.view.CatchUp(r.Context()); err != nil {
		return err
	}
	var wanted api.NewRollout
	if api.DecodeRequest(body, &wanted) == nil && wanted.Validate() == nil && callerOf(r).IsOperator() {
		if err := read(g.view, func(k known) error { return k.checkEnds(wanted) }); err != nil {
			return err
		}
	}
	answer, err := askAsOperator(g, r, events.RolloutRequest, "", body)
	return g.respondWithRollout(w, http.StatusCreated, answer, err)
}

// checkEnds is done here because no scheduler knows every cell's nodes and templates. The version to
// go to need not be built yet: until it is, all sandboxes get the other.
func (k known) checkEnds(wanted api.NewRollout) error {
	if wanted.Template != "" {
		_, err := k.Catalog.Of(wanted.Team).Template(wanted.Template + ":" + wanted.From)
		return err
	}
	for _, end := range [][2]string{{"from", wanted.From}, {"to", wanted.To}} {
		runs := false
		for _, node := range k.Nodes {
			runs = runs || node.Backend == end[1]
		}
		if !runs {
			return api.FieldErrorf(api.CodeUnsupported, end[0], "no node runs %q; `godel node ls` lists them", end[1])
		}
	}
	return nil
}

func (g *gateway) steerRollout(w http.ResponseWriter, r *http.Request) error {
	body, err := httpapi.ReadBody(r)
	if err != nil {
		return err
	}
	answer, err := askAsOperator(g, r, events.SteerRequest, r.PathValue("id"), body)
	answer.Subject = cmp.Or(answer.Subject, r.PathValue("id"))
	return g.respondWithRollout(w, http.StatusOK, answer, err)
}

func (g *gateway) respondWithRollout(w http.ResponseWriter, status int, answer events.Event, err error) error {
	if err != nil {
		return err
	}
	rollout, err := events.Type[api.Rollout]{Name: answer.Type}.Data(answer)
	if err != nil {
		return err
	}
	// A repeat is only acknowledged.
	if rollout.ID == "" {
		rollout = read(g.view, func(k known) (latest api.Rollout) {
			for id, known := range k.Directory.Rollouts {
				if id == answer.Subject || (answer.Subject == "" && known.CreatedAt.After(latest.CreatedAt)) {
					latest = known
				}
			}
			return latest
		})
	}
	return httpapi.WriteJSON(w, status, rollout)
}

// listRollouts shows a team its own and the fleet's, without the fleet's counts.
func (g *gateway) listRollouts(w http.ResponseWriter, r *http.Request) error {
	if err := g.view.CatchUp(r.Context()); err != nil {
		return err
	}
	caller := callerOf(r)
	rollouts := read(g.view, func(k known) []api.Rollout {
		rollouts := []api.Rollout{}
		for _, rollout := range k.Directory.Rollouts {
			if rollout.Team == "" && caller.Organisation+caller.Team != "" {
				rollout.Progress, rollout.Reason = api.RolloutProgress{}, ""
			}
			if rollout.Team == "" || caller.Spans(k.Directory.Teams[rollout.Team].Organisation, rollout.Team) {
				rollouts = append(rollouts, rollout)
			}
		}
		return rollouts
	})
	slices.SortFunc(rollouts, func(a, b api.Rollout) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return httpapi.WriteJSON(w, http.StatusOK, rollouts)
}

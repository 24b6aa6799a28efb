package gateway

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// runCaller is who the rlm service acts as for a run: its member, with the rights of an agent, until it ends.
func (g *gateway) runCaller(id, token string) (api.Caller, bool) {
	run := read(g.view, func(k known) api.RLMRun { return k.RLM.Runs[id].View })
	holds := run.ID != "" && !run.State.Ended() && g.RunToken != nil && httpapi.SameToken(token, g.RunToken(id))
	return api.Caller{Team: run.Team, Member: run.Member, Agent: true, Role: api.RoleMember}, holds
}

// run returns a run that the caller sees.
func (g *gateway) run(r *http.Request, id string) (api.RLMRun, error) {
	find := func(k known) api.RLMRun { return k.RLM.Runs[id].View }
	if run := read(g.view, find); !run.State.Ended() {
		if err := g.view.CatchUp(r.Context()); err != nil {
			return run, err
		}
	}
	run := read(g.view, find)
	if run.ID == "" || !callerOf(r).Sees(run.Organisation, run.Team, run.Member) {
		return api.RLMRun{}, rlmruns.NoRun(id)
	}
	return run, nil
}

// respondWithRun sends the run once it is as far as the query parameter "wait" asks.
func (g *gateway) respondWithRun(w http.ResponseWriter, r *http.Request, status int, id string) error {
	run, err := g.run(r, id)
	if err != nil {
		return err
	}
	condition, valid := map[string]func(api.RLMState) bool{
		"none":    func(api.RLMState) bool { return true },
		"running": func(state api.RLMState) bool { return state != api.RLMQueued },
		"settled": func(state api.RLMState) bool { return state.Ended() || state == api.RLMWaiting },
		"ended":   api.RLMState.Ended,
	}[cmp.Or(r.URL.Query().Get("wait"), "none")]
	if !valid {
		return api.Invalidf("wait", "must be none, running, settled or ended")
	}
	if err := g.view.Await(r.Context(), func(k known) bool {
		run = k.RLM.Runs[id].View
		return condition(run.State)
	}); err != nil {
		return err
	}
	return httpapi.WriteJSON(w, status, run)
}

func (g *gateway) startRun(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamActedFor(r)
	if err != nil {
		return err
	}
	body, err := httpapi.ReadBody(r)
	if err != nil {
		return err
	}
	answer, err := ask(g, r, team.Name, events.RLMRequest, "", body)
	if err != nil {
		return err
	}
	return g.respondWithRun(w, r, http.StatusCreated, answer.Subject)
}

func (g *gateway) getRun(w http.ResponseWriter, r *http.Request) error {
	return g.respondWithRun(w, r, http.StatusOK, r.PathValue("run"))
}

func (g *gateway) steerRun(verb events.Type[api.Target]) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		run, err := g.run(r, r.PathValue("run"))
		if err != nil {
			return err
		}
		if _, err := ask(g, r, run.Team, verb, run.ID, nil); err != nil {
			return err
		}
		return g.respondWithRun(w, r, http.StatusOK, run.ID)
	}
}

// listRuns gives the newest first, and leaves out their answers.
func (g *gateway) listRuns(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamFilter(r)
	if err != nil {
		return err
	}
	if err := g.view.CatchUp(r.Context()); err != nil {
		return err
	}
	limit, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("limit"), "1000"))
	if err != nil || limit < 1 {
		return api.Invalidf("limit", "must be a number above 0")
	}
	runs := []api.RLMRun{}
	g.view.Read(func(k known) {
		for _, stored := range k.RLM.Runs {
			if run := stored.View; cmp.Or(team, run.Team) == run.Team && callerOf(r).Sees(run.Organisation, run.Team, run.Member) {
				run.Answer = ""
				runs = append(runs, run)
			}
		}
	})
	slices.SortFunc(runs, func(a, b api.RLMRun) int { return cmp.Or(b.CreatedAt.Compare(a.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return httpapi.WriteJSON(w, http.StatusOK, runs[:min(len(runs), limit)])
}

func (g *gateway) listAgents(w http.ResponseWriter, r *http.Request) error {
	run, err := g.run(r, r.PathValue("run"))
	if err != nil {
		return err
	}
	agents, err := rlmstore.In(g.BlobDir).Agents(run.ID)
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, agents)
}

func (g *gateway) listSteps(w http.ResponseWriter, r *http.Request) error {
	run, err := g.run(r, r.PathValue("run"))
	if err != nil {
		return err
	}
	store, id := rlmstore.In(g.BlobDir), r.PathValue("agent")
	steps, err := store.Steps(run.ID, id)
	if err != nil {
		return err
	}
	if len(steps) == 0 && id != rlmstore.FirstAgent {
		if agents, _ := store.Agents(run.ID); !slices.ContainsFunc(agents, func(agent api.RLMAgent) bool { return agent.ID == id }) {
			return api.FieldErrorf(api.CodeNotFound, "agent", "run %s has no agent %.80q; `godel rlm get %[1]s` lists them", run.ID, id)
		}
	}
	return httpapi.WriteJSON(w, http.StatusOK, steps)
}

func (g *gateway) runAnswer(w http.ResponseWriter, r *http.Request) error {
	run, err := g.run(r, r.PathValue("run"))
	if err != nil {
		return err
	}
	if run.State != api.RLMSucceeded {
		return api.Errorf(api.CodeConflict, "run %s has no answer; its state is %s", run.ID, run.State)
	}
	var answer io.Reader = strings.NewReader(run.Answer)
	if run.AnswerBytes > int(api.MaxAnswerInFact) {
		file, err := rlmstore.In(g.BlobDir).Answer(run.ID)
		if err != nil {
			return err
		}
		defer file.Close()
		answer = file
	}
	_, err = io.Copy(httpapi.Download(w), answer)
	return err
}

// listModels shows their addresses and teams to the operator alone.
func (g *gateway) listModels(w http.ResponseWriter, r *http.Request) error {
	if err := g.view.CatchUp(r.Context()); err != nil {
		return err
	}
	caller, models := callerOf(r), []api.Model{}
	g.view.Read(func(k known) {
		isCallers := func(team string) bool { return caller.Spans(k.Directory.Teams[team].Organisation, team) }
		for _, name := range slices.Sorted(maps.Keys(k.Directory.Models)) {
			model := k.Directory.Models[name]
			if len(model.Teams) > 0 && !slices.ContainsFunc(model.Teams, isCallers) {
				continue
			}
			if !caller.IsOperator() {
				model.URL, model.Teams = "", nil
			}
			models = append(models, model)
		}
	})
	return httpapi.WriteJSON(w, http.StatusOK, models)
}

func (g *gateway) removeModel(w http.ResponseWriter, r *http.Request) error {
	if !callerOf(r).IsOperator() {
		return api.Errorf(api.CodeForbidden, "only an admin of the whole installation may change its configuration")
	}
	return g.remove(w, r, api.DefaultTeam, events.RemoveModelRequest, r.PathValue("name"))
}

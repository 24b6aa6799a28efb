package gateway

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (g *gateway) spawn(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamActedFor(r)
	if err != nil {
		return err
	}
	body, err := httpapi.ReadBody(r)
	if err != nil {
		return err
	}
	answer, err := ask(g, r, team.Name, events.SpawnRequest, "", body)
	if err != nil {
		return err
	}
	sandbox, err := g.awaited(r, answer.Subject, "running")
	if err != nil {
		return err
	}
	sandbox.Warnings = slices.Concat(sandbox.Warnings, g.secretWarnings(team, sandbox))
	return g.writeWhole(w, r, http.StatusCreated, sandbox)
}

// hold pauses or resumes, and answers once the node has done so or cannot be asked.
func (g *gateway) hold(verb events.Type[api.Target]) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		sandbox, err := g.sandbox(r, r.PathValue("sandbox"), hasStarted)
		if err != nil {
			return err
		}
		if sandbox, err = g.holdOrRelease(r, sandbox, verb); err != nil {
			return err
		}
		return httpapi.WriteJSON(w, http.StatusOK, sandbox)
	}
}

func (g *gateway) holdOrRelease(r *http.Request, sandbox *api.Sandbox, verb events.Type[api.Target]) (*api.Sandbox, error) {
	if _, err := ask(g, r, sandbox.Team, verb, sandbox.ID, nil); err != nil {
		return nil, err
	}
	// One whose node is gone starts anew on another.
	sandbox, err := g.view.await(r.Context(), sandbox.ID, hasStarted)
	if err != nil || hasEnded(sandbox) {
		return sandbox, err
	}
	if err := g.tellNode(r.Context(), sandbox, http.MethodGet, fmt.Sprint("/held?paused=", verb == events.PauseRequest)); err != nil {
		slog.Warn("the node will pause or resume a sandbox when it is back", "sandbox", sandbox.ID, "error", err)
	}
	return sandbox, nil
}

// wake resumes a sandbox that was paused for being idle. A viewer reads it as it is.
func (g *gateway) wake(r *http.Request, sandbox *api.Sandbox) (*api.Sandbox, error) {
	if sandbox.State != api.Paused || sandbox.Reason != api.ReasonIdle || callerOf(r).Role == api.RoleViewer {
		return sandbox, nil
	}
	return g.holdOrRelease(withoutKey(r), sandbox, events.ResumeRequest)
}

func (g *gateway) stop(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := g.sandbox(r, r.PathValue("sandbox"), exists)
	if err != nil {
		return err
	}
	stop := api.Stop{ID: sandbox.ID, Discard: httpapi.Flag(r, "discard")}
	if hasEnded(sandbox) && stop.Discard {
		return g.discard(w, r, sandbox.ID)
	}
	if hasEnded(sandbox) && !sandbox.Unsaved() {
		return g.respond(w, r, sandbox.ID, "ended")
	}
	if text := r.URL.Query().Get("grace"); text != "" {
		grace, err := api.ParseDuration(text)
		if err != nil {
			return api.Invalidf("grace", "%v", err)
		}
		stop.Grace = &grace
	}
	data, err := api.Marshal(stop)
	if err != nil {
		return err
	}
	if _, err := ask(g, r, sandbox.Team, events.StopRequest, sandbox.ID, data); err != nil {
		return err
	}
	return g.respond(w, r, sandbox.ID, "ended")
}

func (g *gateway) get(w http.ResponseWriter, r *http.Request) error {
	// Whoever asks just after `godel run` or `godel rm` expects the work, which git has usually read in a moment.
	ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
	defer cancel()
	if cmp.Or(r.URL.Query().Get("wait"), "none") == "none" {
		_, _ = g.sandbox(r.WithContext(ctx), r.PathValue("sandbox"), func(sandbox *api.Sandbox) bool { return hasEnded(sandbox) == hasFinished(sandbox) })
	}
	return g.respond(w, r, r.PathValue("sandbox"), "none")
}

var waits = map[string]func(*api.Sandbox) bool{"none": exists, "running": isSettled, "saved": hasEnded, "ended": hasFinished}

var errBadWait = api.Invalidf("wait", "must be none, running, saved or ended")

// awaited returns the sandbox once it is as far as the query parameter "wait" asks.
func (g *gateway) awaited(r *http.Request, id, defaultWait string) (api.Sandbox, error) {
	condition := waits[cmp.Or(r.URL.Query().Get("wait"), defaultWait)]
	if condition == nil {
		return api.Sandbox{}, errBadWait
	}
	sandbox, err := g.sandbox(r, id, condition)
	if err != nil {
		return api.Sandbox{}, err
	}
	return *g.view.withQueuePlaces(sandbox)[0], nil
}

func (g *gateway) respond(w http.ResponseWriter, r *http.Request, id, defaultWait string) error {
	sandbox, err := g.awaited(r, id, defaultWait)
	if err != nil {
		return err
	}
	return g.writeWhole(w, r, http.StatusOK, sandbox)
}

// selector reads the query, once the view has all that was decided before the call.
func (g *gateway) selector(r *http.Request) (api.Selector, error) {
	team, err := g.teamFilter(r)
	if err != nil {
		return api.Selector{}, err
	}
	return api.Selector{
		Team: team, Labels: r.URL.Query()["label"], All: httpapi.Flag(r, "all"), Latest: httpapi.Flag(r, "latest"), Failed: httpapi.Flag(r, "failed"),
	}, g.view.CatchUp(r.Context())
}

func (g *gateway) list(w http.ResponseWriter, r *http.Request) error {
	selector, err := g.selector(r)
	if err != nil {
		return err
	}
	sandboxes := g.view.withQueuePlaces(g.view.selected(callerOf(r), selector)...)
	for index, sandbox := range sandboxes {
		sandboxes[index] = g.withoutTail(r, sandbox)
	}
	return httpapi.WriteJSON(w, http.StatusOK, sandboxes)
}

// count is cheap enough to show a large batch's progress.
func (g *gateway) count(w http.ResponseWriter, r *http.Request) error {
	selector, err := g.selector(r)
	if err != nil {
		return err
	}
	selector.All, selector.Latest = true, true
	var counts api.Counts
	g.view.eachSelected(callerOf(r), selector, counts.Add)
	return httpapi.WriteJSON(w, http.StatusOK, counts)
}

package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// migrate answers with the sandbox once it has moved, unless the query's wait is none.
func (g *gateway) migrate(w http.ResponseWriter, r *http.Request) error {
	answer, err := askAbout(g, r, events.MigrateRequest)
	if err != nil {
		return err
	}
	asked, _ := events.SandboxOf(answer)
	waits := asked.IsMigrating() && r.URL.Query().Get("wait") != "none"
	sandbox, err := g.view.await(r.Context(), r.PathValue("sandbox"), func(sandbox *api.Sandbox) bool {
		return !waits || !sandbox.IsMigrating() || sandbox.Migration.Generation != asked.Migration.Generation
	})
	if err != nil {
		return err
	}
	if migration := sandbox.Migration; waits && migration.Generation == asked.Migration.Generation && migration.Error != nil {
		// A client would send an unavailable one again, and get the same outcome.
		return api.Errorf(api.CodeConflict, "sandbox %s stays where it is: %v", sandbox.ID, migration.Error)
	}
	return httpapi.WriteJSON(w, http.StatusOK, sandbox)
}

// movedPause is the wait for a node that the log is ahead of.
const movedPause = 10 * time.Millisecond

// following makes a call to a sandbox's node, and again to its next one if the first has refused it
// because the sandbox was leaving. The call says whether it can be made again.
func (g *gateway) following(ctx context.Context, sandbox *api.Sandbox, call func(*api.Sandbox) (repeatable bool, err error)) error {
	for {
		repeatable, err := call(sandbox)
		fault, _ := errors.AsType[*api.Error](err)
		if fault == nil || !repeatable {
			return err
		}
		isMoving := fault.Field == api.MigrationField
		if !isMoving && (fault.Code != api.CodeNotRunning || fault.Field != "") {
			return err
		}
		if err := g.view.CatchUp(ctx); err != nil {
			return err
		}
		later, waitErr := g.view.await(ctx, sandbox.ID, func(sandbox *api.Sandbox) bool { return hasStarted(sandbox) && (!isMoving || !sandbox.IsMigrating()) })
		switch {
		case waitErr != nil:
			return waitErr
		case !isMoving && (later.Generation == sandbox.Generation || !isLive(later)):
			return err
		case !isLive(later):
			return notRunning(later)
		case later.Generation == sandbox.Generation:
			time.Sleep(movedPause)
		}
		sandbox = later
	}
}

func isLive(sandbox *api.Sandbox) bool {
	return sandbox.State == api.Running || sandbox.State == api.Paused
}

// drain answers with the node as it is then.
func (g *gateway) drain(w http.ResponseWriter, r *http.Request) error {
	drain := api.Drain{Node: r.PathValue("name"), Force: httpapi.Flag(r, "force"), Undo: r.Method == http.MethodDelete}
	if err := g.view.CatchUp(r.Context()); err != nil {
		return err
	}
	if g.view.node(drain.Node).Name == "" {
		return api.FieldErrorf(api.CodeNotFound, "node", "there is no node %.80q; `godel node ls` lists them", drain.Node)
	}
	data, err := api.Marshal(drain)
	if err != nil {
		return err
	}
	if _, err := askAsOperator(g, r, events.DrainRequest, "", data); err != nil {
		return err
	}
	node := g.view.node(drain.Node)
	node.Draining = !drain.Undo
	return httpapi.WriteJSON(w, http.StatusOK, node)
}

// askAsOperator sends a request that only the operator may make. Others are refused on their own team's stream.
func askAsOperator[T any](g *gateway, r *http.Request, verb events.Type[T], subject string, data []byte) (events.Event, error) {
	if caller := callerOf(r); !caller.IsOperator() && caller.Team == "" {
		return events.Event{}, api.Errorf(api.CodeForbidden, "only an admin of the whole installation may do that")
	}
	return ask(g, r, cmp.Or(callerOf(r).Team, api.DefaultTeam), verb, subject, data)
}

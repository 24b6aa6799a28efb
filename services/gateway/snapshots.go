package gateway

import (
	"cmp"
	"net/http"
	"slices"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// capture sends a request that takes a snapshot of the path's sandbox, and waits for that snapshot.
func capture[T any](g *gateway, r *http.Request, verb events.Type[T]) (api.Snapshot, error) {
	answer, err := askAbout(g, r, verb)
	if err != nil {
		return api.Snapshot{}, err
	}
	return g.awaitSnapshot(r, answer)
}

// awaitSnapshot returns the snapshot of a fact once it is ready or has failed.
func (g *gateway) awaitSnapshot(r *http.Request, answer events.Event) (api.Snapshot, error) {
	snapshot, err := events.Type[api.Snapshot]{Name: answer.Type}.Data(answer)
	if err != nil {
		return snapshot, err
	}
	id := snapshot.ID
	err = g.view.Await(r.Context(), func(k known) bool {
		snapshot = k.Catalog.Snapshots[id]
		return snapshot.State != api.Pending
	})
	if err == nil && snapshot.ID == "" {
		err = catalog.NoSnapshot("id", id)
	}
	return snapshot, err
}

// snapshotError is a snapshot's failure. Sending the same request again would only get it again.
func snapshotError(snapshot api.Snapshot) error {
	if snapshot.Error == nil {
		return nil
	}
	fault := *snapshot.Error
	if fault.Code == api.CodeUnavailable {
		fault.Code = api.CodeInternal
	}
	return &fault
}

func (g *gateway) createSnapshot(w http.ResponseWriter, r *http.Request) error {
	snapshot, err := capture(g, r, events.SnapshotRequest)
	if err = cmp.Or(err, snapshotError(snapshot)); err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusCreated, snapshot)
}

func (g *gateway) restore(w http.ResponseWriter, r *http.Request) error {
	undo, err := capture(g, r, events.RestoreRequest)
	if err != nil {
		return err
	}
	sandbox, err := g.view.await(r.Context(), undo.Sandbox, exists)
	if err != nil {
		return err
	}
	if sandbox.Generation == undo.Generation || sandbox.From != undo.Restores {
		return cmp.Or(snapshotError(undo), error(api.Errorf(api.CodeConflict, "sandbox %s was stopped, or restored by another request, meanwhile", sandbox.ID)))
	}
	return g.respond(w, r, sandbox.ID, "running")
}

func (k known) showsSnapshot(caller api.Caller, snapshot api.Snapshot) bool {
	return caller.Sees(k.Directory.Teams[snapshot.Team].Organisation, snapshot.Team, snapshot.Member)
}

// snapshot finds one by its id, or by its name in the team that is acted for.
func (g *gateway) snapshot(r *http.Request, name string) (api.Snapshot, error) {
	if err := g.view.CatchUp(r.Context()); err != nil {
		return api.Snapshot{}, err
	}
	team, _ := g.teamActedFor(r)
	snapshot := read(g.view, func(k known) api.Snapshot {
		snapshot, found := k.Catalog.Snapshot(cmp.Or(k.Catalog.Snapshots[name].Team, team.Name), name)
		if !found || !k.showsSnapshot(callerOf(r), snapshot) {
			return api.Snapshot{}
		}
		return snapshot
	})
	if snapshot.ID == "" {
		return snapshot, catalog.NoSnapshot("snapshot", name)
	}
	return snapshot, nil
}

func (g *gateway) readySnapshot(r *http.Request, name string) (api.Snapshot, error) {
	snapshot, err := g.snapshot(r, name)
	if err != nil {
		return snapshot, err
	}
	if snapshot.State != api.Ready {
		return snapshot, api.FieldErrorf(api.CodeConflict, "snapshot", "%s is %s", name, snapshot.State)
	}
	return snapshot, nil
}

func (g *gateway) getSnapshot(w http.ResponseWriter, r *http.Request) error {
	snapshot, err := g.snapshot(r, r.PathValue("name"))
	if err != nil {
		return err
	}
	if httpapi.Flag(r, "verify") && snapshot.State == api.Ready {
		if err := g.snapshots.Verify(r.Context(), snapshot.Team, snapshot.ID); err != nil {
			return err
		}
	}
	return httpapi.WriteJSON(w, http.StatusOK, snapshot)
}

func (g *gateway) listSnapshots(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamFilter(r)
	if err != nil {
		return err
	}
	if err := g.view.CatchUp(r.Context()); err != nil {
		return err
	}
	sandbox, err := g.resolve(r, r.URL.Query().Get("sandbox"))
	if err != nil {
		return err
	}
	snapshots := read(g.view, func(k known) []api.Snapshot {
		snapshots := []api.Snapshot{}
		for _, snapshot := range k.Catalog.Snapshots {
			if cmp.Or(team, snapshot.Team) == snapshot.Team && cmp.Or(sandbox, snapshot.Sandbox) == snapshot.Sandbox && k.showsSnapshot(callerOf(r), snapshot) {
				snapshots = append(snapshots, snapshot)
			}
		}
		return snapshots
	})
	slices.SortFunc(snapshots, func(a, b api.Snapshot) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return httpapi.WriteJSON(w, http.StatusOK, snapshots)
}

func (g *gateway) removeSnapshot(w http.ResponseWriter, r *http.Request) error {
	snapshot, err := g.snapshot(r, r.PathValue("name"))
	if err != nil {
		return err
	}
	return g.remove(w, r, snapshot.Team, events.RemoveSnapshotRequest, snapshot.ID)
}

func (g *gateway) remove(w http.ResponseWriter, r *http.Request, team string, verb events.Type[api.Named], name string) error {
	data, err := api.Marshal(api.Named{Name: name})
	if err != nil {
		return err
	}
	if _, err := ask(g, r, team, verb, "", data); err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, api.Named{Name: name})
}

// compareSnapshots writes the patch that turns one's workspace into another's.
func (g *gateway) compareSnapshots(w http.ResponseWriter, r *http.Request) error {
	from, fromErr := g.readySnapshot(r, r.PathValue("name"))
	to, toErr := g.readySnapshot(r, r.PathValue("other"))
	if err := cmp.Or(fromErr, toErr); err != nil {
		return err
	}
	if from.Team != to.Team {
		return api.Invalidf("snapshot", "the two belong to different teams")
	}
	return g.snapshots.Diff(r.Context(), from.Team, from.ID, to.ID, api.Workspace, httpapi.Download(w))
}

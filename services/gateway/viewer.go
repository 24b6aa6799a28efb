package gateway

import (
	"errors"
	"net/http"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

func isViewer(r *http.Request) bool { return callerOf(r).Role == api.RoleViewer }

// orFromPause serves a viewer the files of a sandbox that its node would not wake, from the snapshot of its pause.
func (g *gateway) orFromPause(w http.ResponseWriter, r *http.Request, id string, refusal error) error {
	if fault, _ := errors.AsType[*api.Error](refusal); fault == nil || fault.Field != httpapi.HibernatedField {
		return refusal
	}
	var sandbox *api.Sandbox
	var latest api.Snapshot
	// The node has reported the snapshot by now, but the scheduler may not have read that.
	err := g.view.Await(r.Context(), func(k known) bool {
		sandbox, latest = k.Sandboxes[id], api.Snapshot{}
		for _, snapshot := range k.Catalog.Snapshots {
			if snapshot.Sandbox == id && snapshot.Occasion == api.ForPause && snapshot.CreatedAt.After(latest.CreatedAt) {
				latest = snapshot
			}
		}
		return latest.State != api.Pending
	})
	if err != nil {
		return err
	}
	if sandbox == nil || latest.State != api.Ready || latest.ID != sandbox.Snapshot {
		return refusal
	}
	return g.savedFiles(w, r, sandbox)
}

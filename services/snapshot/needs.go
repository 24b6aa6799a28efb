package snapshot

import (
	"slices"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// needs is all that keeps something in the store. Its JSON is the service's checkpoint.
type needs struct {
	Catalog *catalog.Catalog `json:"catalog"`
	// Sandboxes has those that still have files on a node, or will have, and that need a manifest.
	Sandboxes map[string]pin `json:"sandboxes"`
	// Cells has the cell of each team that has taken a snapshot.
	Cells map[string]string `json:"cells"`
}

// pin is what a sandbox needs, whether or not it is still listed.
type pin struct {
	Team string `json:"team"`
	// Origin is what it stands on, and Saved what it would start from after the loss of its node.
	Origin string `json:"origin,omitempty"`
	Saved  string `json:"saved,omitempty"`
	// Importing says that a build's image is on its way into the store.
	Importing bool `json:"importing,omitempty"`
}

// apply folds one event, and reports whether it may have left its team garbage.
func (n needs) apply(event events.Event) (freed bool, err error) {
	switch event.Type {
	case events.SnapshotRequested.Name, events.TemplateRequested.Name:
		n.Cells[event.Team] = control.DecidedBy(event)
	case events.SnapshotFailed.Name, events.SnapshotRemoved.Name, events.TemplateFailed.Name, events.TemplateRemoved.Name:
		return true, n.Catalog.Apply(event)
	}
	sandbox, carries := events.SandboxOf(event)
	if !carries {
		return false, n.Catalog.Apply(event)
	}
	before := n.Sandboxes[sandbox.ID]
	after := pin{Team: sandbox.Team, Origin: before.Origin, Saved: sandbox.Snapshot}
	if event.Type == events.SandboxQueued.Name {
		admission, err := events.SandboxQueued.Data(event)
		if err != nil {
			return false, err
		}
		if after.Origin = admission.Provision.Snapshot; admission.Provision.Recipe != nil && admission.Provision.Image && after.Origin == "" {
			after.Origin = sandbox.ID
		}
	}
	after.Importing = after.Origin == sandbox.ID && sandbox.State == api.Starting
	if n.Sandboxes[sandbox.ID] = after; after.Origin+after.Saved == "" || (sandbox.State.Ended() && !sandbox.Unsaved()) {
		delete(n.Sandboxes, sandbox.ID)
		after = pin{}
	}
	return n.isReleased(before.Team, before.Origin, after) || n.isReleased(before.Team, before.Saved, after), nil
}

func (n needs) isReleased(team, manifest string, after pin) bool {
	return manifest != "" && manifest != after.Origin && manifest != after.Saved &&
		n.Catalog.Snapshots[manifest].ID == "" && !slices.Contains(n.templates(team), manifest)
}

func (n needs) templates(team string) (manifests []string) {
	for _, versions := range n.Catalog.Of(team).Templates {
		for _, template := range versions {
			manifests = append(manifests, template.Snapshot)
		}
	}
	return manifests
}

// uploads are the manifests that a node may be writing now.
func (n needs) uploads(team string) (manifests []string) {
	for id, snapshot := range n.Catalog.Snapshots {
		if snapshot.Team == team && snapshot.State == api.Pending {
			manifests = append(manifests, id)
		}
	}
	for id, pinned := range n.Sandboxes {
		if pinned.Team == team && pinned.Importing {
			manifests = append(manifests, id)
		}
	}
	return manifests
}

func (n needs) isUploading(manifest string) bool {
	return n.Catalog.Snapshots[manifest].State == api.Pending || n.Sandboxes[manifest].Importing
}

// roots are the manifests that must stay. Those of uploads may not exist yet.
func (n needs) roots(team string) []string {
	manifests := n.templates(team)
	for id, snapshot := range n.Catalog.Snapshots {
		if snapshot.Team == team && snapshot.State != api.Broken {
			manifests = append(manifests, id)
		}
	}
	for _, pinned := range n.Sandboxes {
		if pinned.Team == team {
			manifests = append(manifests, pinned.Origin, pinned.Saved)
		}
	}
	slices.Sort(manifests)
	return slices.DeleteFunc(slices.Compact(manifests), func(manifest string) bool { return manifest == "" })
}

package catalog

import (
	"cmp"
	"slices"
	"time"

	"godel.dev/godel/pkg/api"
)

// submitTime is how long a batch may take to ask for all of its forks.
const submitTime = time.Hour

// Holding is something that a team keeps, with its bytes outside the snapshot store.
type Holding struct {
	api.DiskItem
	// Snapshot has its files, if it has any.
	Snapshot string
	since    time.Time
}

// Holdings sorts all that a team keeps by how much it is needed, and then by age. The last is for api.DiskRemoved.
func (c *Catalog) Holdings(team string, sandboxes []*api.Sandbox, now time.Time) []Holding {
	kept := []Holding{{DiskItem: api.DiskItem{Kind: api.DiskRemoved}}}
	add := func(kind api.DiskKind, name string, bytes int64, snapshot string, since time.Time) {
		kept = append(kept, Holding{api.DiskItem{Kind: kind, Name: name, Bytes: bytes}, snapshot, since})
	}
	// awaited are the snapshots that a sandbox may yet start from, and ends those that are ended sandboxes' files.
	awaited, ends := map[string]bool{}, map[string]bool{}
	for _, sandbox := range sandboxes {
		if !sandbox.State.Ended() {
			awaited[sandbox.From], awaited[sandbox.Snapshot] = true, true
			continue
		}
		if sandbox.HasFailed() && sandbox.RetriedAs == "" && sandbox.Work != nil && !sandbox.Work.Removed {
			awaited[sandbox.From] = true
		}
		files := c.Snapshots[sandbox.Snapshot]
		if files.Occasion != api.ForStop {
			files = api.Snapshot{}
		}
		if ends[files.ID] = true; files.ID != "" || BlobBytes(sandbox) > 0 {
			add(kindOfEnded(sandbox), sandbox.ID, BlobBytes(sandbox), files.ID, sandbox.CreatedAt)
		}
	}
	for id, snapshot := range c.Snapshots {
		switch isNew := snapshot.Occasion == api.ForFork && now.Sub(snapshot.CreatedAt) < submitTime; {
		case snapshot.Team != team || ends[id] || snapshot.State == api.Broken:
		case snapshot.ExpiresAt.IsZero() || snapshot.State == api.Pending || awaited[id] || isNew:
			add(api.DiskSnapshot, cmp.Or(snapshot.Name, id), 0, id, snapshot.CreatedAt)
		default:
			add(api.DiskUnnamed, id, 0, id, snapshot.CreatedAt)
		}
	}
	shelf := c.Of(team)
	for template, kind := range shelf.templateKinds(sandboxes) {
		add(kind, template.Ref(), 0, template.Snapshot, template.CreatedAt)
	}
	for _, volume := range shelf.Volumes {
		add(api.DiskVolume, volume.Name, int64(volume.Size), "", volume.CreatedAt)
	}
	for index := range kept {
		kept[index].Team = team
	}
	slices.SortFunc(kept, func(a, b Holding) int {
		return cmp.Or(slices.Index(api.DiskKinds, a.Kind)-slices.Index(api.DiskKinds, b.Kind), a.since.Compare(b.since), cmp.Compare(a.Name, b.Name))
	})
	return kept
}

// kindOfEnded takes work that has no day to expire for work that the user has yet to get.
func kindOfEnded(sandbox *api.Sandbox) api.DiskKind {
	if work := sandbox.Work; sandbox.Reason == api.ReasonSaveFailed || (work != nil && (work.Pending || work.KeptUntil.IsZero())) {
		return api.DiskUnpulled
	}
	return api.DiskEnded
}

func (t TeamCatalog) templateKinds(sandboxes []*api.Sandbox) map[*api.Template]api.DiskKind {
	lastUse, isLive := map[string]time.Time{}, map[string]bool{}
	for _, sandbox := range sandboxes {
		isLive[sandbox.Template] = isLive[sandbox.Template] || !sandbox.State.Ended()
		// One from a snapshot only bears the name of the template that its origin had.
		if sandbox.From == "" && sandbox.CreatedAt.After(lastUse[sandbox.Template]) {
			lastUse[sandbox.Template] = sandbox.CreatedAt
		}
	}
	used := func(template *api.Template) time.Time { return cmp.Or(lastUse[template.Ref()], template.CreatedAt) }
	kinds, byRef, current := map[*api.Template]api.DiskKind{}, map[string]*api.Template{}, map[string]*api.Template{}
	for _, versions := range t.Templates {
		for _, template := range versions {
			kinds[&template], byRef[template.Ref()] = api.DiskUnneeded, &template
			project := template.Note[api.ProjectNote]
			if project != "" && template.State == api.Ready && (current[project] == nil || used(&template).After(used(current[project]))) {
				current[project] = &template
			}
		}
	}
	for project, template := range current {
		// A spawn takes the latest version.
		latest, _ := t.Template(template.Name)
		current[project] = byRef[latest.Ref()]
	}
	for template := range kinds {
		kind, project := api.DiskTemplate, template.Note[api.ProjectNote]
		if project != "" {
			kind = api.DiskEnvironment
		}
		isUsersOwn := project == "" && !template.Cache && template.State == api.Ready
		if !isUsersOwn && current[project] != template && template.State != api.Pending && !isLive[template.Ref()] {
			continue
		}
		// The steps below it take no room of their own, and make its next build quick.
		kinds[template] = kind
		for step := byRef[template.From]; step != nil && step.Cache && kinds[step] == api.DiskUnneeded; step = byRef[step.From] {
			kinds[step] = kind
		}
	}
	return kinds
}

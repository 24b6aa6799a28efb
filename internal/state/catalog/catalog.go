// Package catalog folds the log's facts about snapshots, templates and volumes. Each service that
// needs a Catalog keeps its own. It has no I/O and no clock.
package catalog

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Catalog is what the teams keep, as of one place in the log. Its JSON is part of checkpoints.
type Catalog struct {
	// Snapshots are by id.
	Snapshots map[string]api.Snapshot `json:"snapshots"`
	Teams     map[string]*TeamCatalog `json:"teams"`
	// NextExpiry is when the first template expires, or zero.
	NextExpiry time.Time `json:"next_expiry,omitzero"`
}

// TeamCatalog is what one team keeps, by name.
type TeamCatalog struct {
	// Snapshots has the ids of those that have a name and have not failed.
	Snapshots map[string]string `json:"snapshots"`
	// Templates has each one's versions, oldest first.
	Templates map[string][]api.Template `json:"templates"`
	Volumes   map[string]api.Volume     `json:"volumes"`
	Storage   api.Storage               `json:"storage"`
	// Blobs has the BlobBytes of each ended sandbox that has any, by its id, and BlobBytes their sum.
	Blobs     map[string]int64 `json:"blobs,omitempty"`
	BlobBytes int64            `json:"blob_bytes,omitempty"`
}

// New returns the catalog of an empty log.
func New() *Catalog {
	return &Catalog{Snapshots: map[string]api.Snapshot{}, Teams: map[string]*TeamCatalog{}}
}

// Of returns what a team keeps, to read.
func (c *Catalog) Of(team string) TeamCatalog {
	if kept := c.Teams[team]; kept != nil {
		return *kept
	}
	return TeamCatalog{}
}

func (c *Catalog) ensure(team string) *TeamCatalog {
	if c.Teams[team] == nil {
		c.Teams[team] = &TeamCatalog{Snapshots: map[string]string{}, Templates: map[string][]api.Template{}, Volumes: map[string]api.Volume{}}
	}
	return c.Teams[team]
}

// Apply folds one event of the log. It ignores those that are about something else.
func (c *Catalog) Apply(event events.Event) error {
	switch event.Type {
	case events.SnapshotRequested.Name, events.SnapshotCreated.Name, events.SnapshotFailed.Name, events.SnapshotRemoved.Name:
		return events.Type[api.Snapshot]{Name: event.Type}.With(event, func(snapshot api.Snapshot) {
			c.setSnapshot(snapshot, event.Type == events.SnapshotRemoved.Name)
		})
	case events.TemplateRequested.Name, events.TemplateBuilt.Name, events.TemplateFailed.Name, events.TemplateRemoved.Name:
		return events.Type[api.Template]{Name: event.Type}.With(event, func(template api.Template) {
			c.setTemplate(template, event.Type == events.TemplateRemoved.Name)
		})
	case events.TemplateUnchanged.Name:
		return events.TemplateUnchanged.With(event, func(template api.Template) {
			if template.Cache {
				c.setTemplate(template, false)
			}
		})
	case events.VolumeConfigured.Name:
		return events.VolumeConfigured.With(event, func(volume api.Volume) { c.ensure(volume.Team).Volumes[volume.Name] = volume })
	case events.VolumeRemoved.Name:
		return events.VolumeRemoved.With(event, func(volume api.Volume) { delete(c.ensure(volume.Team).Volumes, volume.Name) })
	case events.StorageChanged.Name:
		return events.StorageChanged.With(event, func(storage api.Storage) { c.ensure(storage.Team).Storage = storage })
	}
	return nil
}

func (c *Catalog) setSnapshot(snapshot api.Snapshot, removed bool) {
	if c.Snapshots[snapshot.ID] = snapshot; removed {
		delete(c.Snapshots, snapshot.ID)
	}
	switch names := c.ensure(snapshot.Team).Snapshots; {
	case snapshot.Name == "":
	case !removed && snapshot.State != api.Broken:
		names[snapshot.Name] = snapshot.ID
	case names[snapshot.Name] == snapshot.ID:
		delete(names, snapshot.Name)
	}
}

// KeepWithWork has the snapshot of an ended sandbox's files expire when its work does, and counts its blobs.
func (c *Catalog) KeepWithWork(sandbox *api.Sandbox) {
	c.CountBlobs(sandbox)
	if snapshot := c.Snapshots[sandbox.Snapshot]; snapshot.Occasion == api.ForStop && sandbox.State.Ended() && sandbox.Work != nil && !sandbox.Work.Removed {
		snapshot.ExpiresAt = sandbox.Work.KeptUntil
		c.Snapshots[snapshot.ID] = snapshot
	}
}

func (c *Catalog) setTemplate(template api.Template, removed bool) {
	t := c.ensure(template.Team)
	wasNext := !c.NextExpiry.IsZero() && slices.ContainsFunc(t.Templates[template.Name], func(other api.Template) bool { return other.ExpiresAt.Equal(c.NextExpiry) })
	versions := slices.DeleteFunc(slices.Clone(t.Templates[template.Name]), func(other api.Template) bool { return other.Version == template.Version })
	if !removed {
		versions = append(versions, template)
		slices.SortFunc(versions, func(a, b api.Template) int { return a.Version - b.Version })
	}
	if t.Templates[template.Name] = versions; len(versions) == 0 {
		delete(t.Templates, template.Name)
	}
	if wasNext {
		c.NextExpiry = time.Time{}
		c.EachTemplate(c.noteExpiry)
	} else if !removed {
		c.noteExpiry(template)
	}
}

func (c *Catalog) noteExpiry(template api.Template) {
	if due := template.ExpiresAt; !due.IsZero() && (c.NextExpiry.IsZero() || due.Before(c.NextExpiry)) {
		c.NextExpiry = due
	}
}

// EachTemplate visits every version of every team's, in no order.
func (c *Catalog) EachTemplate(visit func(api.Template)) {
	for _, team := range c.Teams {
		for _, versions := range team.Templates {
			for _, template := range versions {
				visit(template)
			}
		}
	}
}

// Snapshot finds one of a team's by its id or its name.
func (c *Catalog) Snapshot(team, name string) (api.Snapshot, bool) {
	if id, named := c.Of(team).Snapshots[name]; named {
		name = id
	}
	snapshot, found := c.Snapshots[name]
	return snapshot, found && snapshot.Team == team
}

// NoSnapshot is the error about one that does not exist, or that the caller may not see.
func NoSnapshot(field, name string) error {
	return api.FieldErrorf(api.CodeNotFound, field, "there is no snapshot %.80q; `godel snapshot ls` lists them", name)
}

// Versions returns the one version that NAME:VERSION names, or all of NAME's, oldest first.
func (t TeamCatalog) Versions(ref string) ([]api.Template, error) {
	name, version, exact := strings.Cut(ref, ":")
	versions := slices.DeleteFunc(slices.Clone(t.Templates[name]), func(template api.Template) bool {
		return exact && strconv.Itoa(template.Version) != version
	})
	if len(versions) == 0 {
		return nil, api.FieldErrorf(api.CodeNotFound, "template", "there is no template %.80q; `godel template ls` lists them", ref)
	}
	return versions, nil
}

// Template returns the latest ready version that ref names, or else the latest.
func (t TeamCatalog) Template(ref string) (api.Template, error) {
	versions, err := t.Versions(ref)
	if err != nil {
		return api.Template{}, err
	}
	for _, template := range slices.Backward(versions) {
		if template.State == api.Ready {
			return template, nil
		}
	}
	return versions[len(versions)-1], nil
}

// StorageUsed is what counts towards the team's max_storage: the stores, and each volume at its full size.
func (t TeamCatalog) StorageUsed() api.Size {
	taken := t.Stored()
	for _, volume := range t.Volumes {
		taken += volume.Size
	}
	return taken
}

package catalog

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestHoldingsSayWhatIsNeeded(t *testing.T) {
	now := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	yesterday, later := now.Add(-24*time.Hour), now.Add(time.Hour)
	c := New()
	team := c.ensure("red")
	template := func(recipe api.Recipe, state api.Progress, age time.Duration) {
		team.Templates[recipe.Name] = []api.Template{{Recipe: recipe, Version: 1, State: state, CreatedAt: yesterday.Add(-age)}}
	}
	project := map[string]string{api.ProjectNote: "/src/app"}
	template(api.Recipe{Name: "own"}, api.Ready, 0)
	template(api.Recipe{Name: "building"}, api.Pending, 0)
	template(api.Recipe{Name: "failed"}, api.Broken, 0)
	template(api.Recipe{Name: "newest-built", Note: project}, api.Ready, 0)
	template(api.Recipe{Name: "last-used", Note: project, From: "step:1"}, api.Ready, time.Hour)
	template(api.Recipe{Name: "live", Note: project}, api.Ready, 2*time.Hour)
	template(api.Recipe{Name: "step", Cache: true, From: "image:1"}, api.Ready, 3*time.Hour)
	template(api.Recipe{Name: "image", Cache: true}, api.Ready, 4*time.Hour)
	template(api.Recipe{Name: "dangling", Cache: true}, api.Ready, 0)
	rebuilt := team.Templates["last-used"][0]
	rebuilt.Version, rebuilt.CreatedAt = 2, yesterday
	team.Templates["last-used"] = append(team.Templates["last-used"], rebuilt)
	team.Volumes["data"] = api.Volume{Name: "data", Size: api.GiB}
	for id, snapshot := range map[string]api.Snapshot{
		"s-named": {Name: "named"}, "s-unnamed": {ExpiresAt: later}, "s-paused": {ExpiresAt: later}, "s-retry": {ExpiresAt: later, Occasion: api.ForFork},
		"s-new-batch": {ExpiresAt: later, Occasion: api.ForFork, CreatedAt: now}, "s-unpulled": {Occasion: api.ForStop}, "s-pulled": {ExpiresAt: later, Occasion: api.ForStop},
	} {
		snapshot.ID, snapshot.Team, snapshot.State = id, "red", api.Ready
		c.Snapshots[id] = snapshot
	}
	c.Snapshots["s-foreign"] = api.Snapshot{ID: "s-foreign", Team: "blue"}

	kinds := map[api.DiskKind][]string{}
	for _, holding := range c.Holdings("red", []*api.Sandbox{
		{ID: "paused", State: api.Paused, Template: "live:1", Snapshot: "s-paused", CreatedAt: yesterday},
		{ID: "unpulled", State: api.Stopped, Template: "last-used:1", Snapshot: "s-unpulled", Work: &api.Work{Changed: true}, CreatedAt: now},
		{ID: "pulled", State: api.Failed, From: "s-retry", Snapshot: "s-pulled", Work: &api.Work{Changed: true, KeptUntil: later}},
		{ID: "discarded", State: api.Stopped, Template: "newest-built:1", From: "s-named", CreatedAt: later, Work: &api.Work{Removed: true}},
	}, now) {
		kinds[holding.Kind] = append(kinds[holding.Kind], holding.Name)
	}
	assert.Equal(t, map[api.DiskKind][]string{
		api.DiskTemplate: {"building:1", "own:1"}, api.DiskEnvironment: {"image:1", "step:1", "live:1", "last-used:2"},
		api.DiskSnapshot: {"named", "s-paused", "s-retry", "s-new-batch"}, api.DiskUnpulled: {"unpulled"}, api.DiskVolume: {"data"},
		api.DiskEnded: {"pulled"}, api.DiskUnnamed: {"s-unnamed"}, api.DiskUnneeded: {"last-used:1", "dangling:1", "failed:1", "newest-built:1"}, api.DiskRemoved: {""},
	}, kinds)
}

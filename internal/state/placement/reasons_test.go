package placement_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
)

func node(backend string, level api.Isolation) *placement.NodeInfo {
	return &placement.NodeInfo{Node: api.Node{Name: backend, Backend: backend, Capabilities: api.Capabilities{Isolations: map[api.Isolation]api.Limits{level: {}}}}}
}

func TestWhyQueued(t *testing.T) {
	const floor = "; worktree is below the isolation floor vm"
	now, team := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), api.Scope{Team: "red"}
	breaker := func(until time.Time) control.BreakerCount {
		return control.BreakerCount{Breaker: api.Breaker{Backend: "kata", State: api.BreakerOpen, Until: until}}
	}
	for name, test := range map[string]struct {
		change func(*placement.Cluster, *placement.Workload)
		reason api.Reason
		words  string
	}{
		"nothing in the way": {func(*placement.Cluster, *placement.Workload) {}, api.ReasonNoCapacity, "its turn for room on a node"},
		"a fork": {func(c *placement.Cluster, w *placement.Workload) {
			w.View.From, c.Catalog.Snapshots["s"] = "s", api.Snapshot{State: api.Pending}
		}, api.ReasonNoSnapshot, "its parent's snapshot"},
		"a restart": {func(_ *placement.Cluster, w *placement.Workload) {
			w.View.Reason = api.ReasonAwaitsRestart
		}, api.ReasonAwaitsRestart, "the health service to end the back-off of its restart"},
		"a retry": {func(_ *placement.Cluster, w *placement.Workload) {
			w.Attempts.NotBefore, w.View.Previous = now.Add(time.Second), &api.Ending{Error: api.Errorf(api.CodeUnavailable, "no luck")}
		}, api.ReasonRetrying, "another try, after: no luck"},
		"a spent budget": {func(c *placement.Cluster, _ *placement.Workload) {
			c.Directory.Notices[team.String()] = api.BudgetNotice{Month: "2026-01", Spent: api.Dollar, Exhausted: true}
		}, api.ReasonNoBudget, "a higher budget for team red"},
		"a full quota": {func(c *placement.Cluster, _ *placement.Workload) {
			c.Used[team] = tenancy.Use{Sandboxes: 1}
		}, api.ReasonNoQuota, "room in the quota of team red, whose max_sandboxes is 1"},
		"an open breaker": {func(c *placement.Cluster, _ *placement.Workload) {
			c.Breakers.Set(breaker(now.Add(time.Second)))
		}, api.ReasonBreakerOpen, "the kata backend to recover, whose breaker is open" + floor},
		"a breaker that allows trials": {func(c *placement.Cluster, _ *placement.Workload) {
			c.Breakers.Set(breaker(now))
		}, api.ReasonNoCapacity, "its turn for room on a node"},
		"a silent node": {func(c *placement.Cluster, _ *placement.Workload) {
			c.Nodes[0].Silent = true
		}, api.ReasonNoNode, "a node to come up" + floor},
		"a node that lacks a feature": {func(c *placement.Cluster, w *placement.Workload) {
			w.Provision.Snapshot, c.Nodes = "s", c.Nodes[:1]
		}, api.ReasonNoNode, "a node to come up"},
		"a node under pressure": {func(c *placement.Cluster, _ *placement.Workload) {
			c.Nodes[0].Pressure = "its disk is full"
		}, api.ReasonNoCapacity, "room on a node: its disk is full" + floor},
	} {
		cluster := &placement.Cluster{
			Now: now, Directory: tenancy.New(), Catalog: catalog.New(), Used: map[api.Scope]tenancy.Use{}, Breakers: placement.Breakers{},
			Nodes: []*placement.NodeInfo{node("kata", api.IsolationVM), node("worktree", api.IsolationProcess)},
		}
		cluster.Directory.Teams["red"] = api.Team{Name: "red", Caps: api.Caps{MaxSandboxes: 1, Budget: api.Dollar}}
		// The queues have no ticket for it, as for a sandbox from before they began.
		workload := placement.NewQueues().Workload(&api.Sandbox{Team: "red", Generation: 1, Isolation: api.IsolationVM})
		test.change(cluster, workload)
		reason, words := cluster.WhyQueued(workload)
		assert.Equal(t, test.reason, reason, name)
		assert.Equal(t, test.words, words, name)
	}
}

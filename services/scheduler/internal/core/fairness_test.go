package core

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// cluster is one node whose sandboxes each run for a drawn time.
type cluster struct {
	*cell
	random *rand.Rand
	seen   int
	ends   map[string]time.Time
	// started lists the teams in the order in which they got room.
	started []string
}

func newCluster(t *testing.T, capacity api.Capacity, teams string) *cluster {
	c := &cluster{cell: newCell(t), random: rand.New(rand.NewPCG(1, 2)), ends: map[string]time.Time{}}
	node := testNode("n", 0, api.IsolationProcess)
	node.Capacity = capacity
	observe(c.cell, "n", control.ObservedInventory, control.Inventory{Node: node})
	c.apply(`{"teams":` + teams + `}`)
	return c
}

func (c *cluster) spawn(team, data string, count int) {
	for range count {
		c.request(team, "spawn", fmt.Sprint(c.sent), data)
	}
}

// endNext lets time pass until one sandbox has ended.
func (c *cluster) endNext(meanwhile func(time.Duration)) {
	for ; c.seen < len(c.log); c.seen++ {
		if event := c.log[c.seen]; event.Type == events.SandboxStarting.Name {
			c.started = append(c.started, event.Team)
			c.ends[event.Subject] = c.now.Add(time.Second + time.Duration(c.random.Int64N(int64(time.Minute))))
			observe(c.cell, "n", control.ObservedStart, control.StartReport{Ref: control.Ref{ID: event.Subject, Generation: 1}})
		}
	}
	var first string
	for id, end := range c.ends {
		if first == "" || end.Before(c.ends[first]) {
			first = id
		}
	}
	if meanwhile != nil {
		meanwhile(c.ends[first].Sub(c.now))
	}
	c.now = c.ends[first]
	delete(c.ends, first)
	observe(c.cell, "n", control.ObservedEnd, control.EndReport{Ref: control.Ref{ID: first, Generation: 1}})
}

func slots(count int) api.Capacity {
	return api.Capacity{Sandboxes: count, CPU: 1000 * api.Core, Memory: 10 * api.TiB}
}

func TestOneRequestGoesBeforeAnotherTeamsBacklog(t *testing.T) {
	c := newCluster(t, slots(8), `[{"name":"red"},{"name":"blue"}]`)
	c.spawn("red", `{}`, 508)
	c.spawn("blue", `{}`, 1)
	c.endNext(nil)
	c.endNext(nil)
	assert.Equal(t, append(slices.Repeat([]string{"red"}, 8), "blue"), c.started)
}

func TestSharesFollowTheWeights(t *testing.T) {
	for name, scenario := range map[string]struct {
		capacity api.Capacity
		weights  []int
		requests []string
	}{
		"ten slots":             {slots(10), []int{1, 2, 4}, []string{`{}`, `{}`, `{}`}},
		"less than the reserve": {slots(18), []int{1, 3, 5}, []string{`{}`, `{}`, `{}`}},
		"fewer than teams":      {slots(3), []int{1, 1, 1, 2}, []string{`{}`, `{}`, `{}`, `{}`}},
		"different sizes":       {api.Capacity{Sandboxes: 1000, CPU: 40 * api.Core, Memory: api.TiB}, []int{1, 1, 2}, []string{`{"cpu":1}`, `{"cpu":4}`, `{"cpu":2}`}},
		"different resource":    {api.Capacity{Sandboxes: 1000, CPU: 36 * api.Core, Memory: 72 * api.GiB}, []int{1, 1}, []string{`{"cpu":1,"memory":"4Gi"}`, `{"cpu":3,"memory":"1Gi"}`}},
	} {
		t.Run(name, func(t *testing.T) {
			teams := make([]api.Team, len(scenario.weights))
			for index, weight := range scenario.weights {
				teams[index] = api.Team{Name: fmt.Sprint("team-", index), Weight: weight}
			}
			encoded, err := api.Marshal(teams)
			require.NoError(t, err)
			c := newCluster(t, scenario.capacity, string(encoded))
			held := make([]float64, len(teams))
			for range 1500 {
				for index, team := range teams {
					c.spawn(team.Name, scenario.requests[index], 4-len(c.state.queues[team.Name]))
				}
				c.endNext(func(elapsed time.Duration) {
					for index, team := range teams {
						use, total := c.state.used[api.Scope{Team: team.Name}], scenario.capacity
						held[index] += elapsed.Seconds() * max(float64(use.Sandboxes)/float64(total.Sandboxes),
							float64(use.CPU)/float64(total.CPU), float64(use.Memory)/float64(total.Memory))
					}
				})
			}
			var allHeld, allWeights float64
			for index, team := range teams {
				allHeld, allWeights = allHeld+held[index], allWeights+float64(team.Weight)
			}
			for index, team := range teams {
				share, due := held[index]/allHeld, float64(team.Weight)/allWeights
				t.Logf("%s: %.4f for %.4f", team.Name, share, due)
				assert.InEpsilon(t, due, share, 0.05, team.Name)
			}
		})
	}
}

func TestSmallRequestsDoNotStarveALargeOne(t *testing.T) {
	for _, owner := range []string{"small", "large"} {
		c := newCluster(t, api.Capacity{Sandboxes: 100, CPU: 8 * api.Core, Memory: api.TiB}, `[{"name":"small","weight":10},{"name":"large"}]`)
		c.spawn("small", `{"cpu":1}`, 8)
		c.spawn(owner, `{"cpu":8}`, 1)
		large := c.state.queues[owner][0]
		for ended := 0; large.View.State == api.Queued; ended++ {
			require.Less(t, ended, 20, "asked for by %s", owner)
			c.spawn("small", `{"cpu":1}`, 2)
			c.endNext(nil)
		}
	}
}

package chaos

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestChaos(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	c := startCluster(t)
	l := newLoad(c)
	planned, began := c.plan(rand.New(rand.NewPCG(*seed, 0)), *faults), time.Now()
	l.rough = true
	l.start()
	require.NoError(t, c.inflict(t.Context(), planned, func() float64 { return float64(l.count()) / float64(*requests) }))
	for done := l.count(); done < *requests; done = l.count() {
		require.NoError(t, eventually(func() error {
			if l.count() == done {
				return fmt.Errorf("the load is stuck at %d requests", done)
			}
			return nil
		}))
	}
	l.stop()
	t.Logf("seed %d: %d faults in %.0f s", *seed, len(planned), time.Since(began).Seconds())
	for _, p := range c.processes {
		assert.False(t, p.hasExited(), "%s has exited by itself", p.name)
	}
	c.serve(c.processes...)
	checked := check(l)
	checked.report(planned)
	if !t.Failed() {
		showThatTheCheckerCanFail(checked)
	}
}

var particulars = regexp.MustCompile(`\b(sb|sn|p)-\w+|/[\w/.#-]+|\b[\d.:]{4,}\b|\br\d+|\b(main|east)-\d`)

// report logs the figures that docs/reliability.md gives.
func (c *checker) report(planned []fault) {
	counts := map[string]int{"requests acknowledged": len(c.acknowledged), "calls": int(c.calls.Load()), "calls that failed": len(c.failures), "log entries": int(c.history.last)}
	for _, done := range planned {
		counts["fault: "+done.kind]++
		counts["fault on "+done.target.service]++
	}
	for _, p := range c.processes {
		counts["messages duplicated"] += int(p.links[0].echoed.Load())
	}
	counts["messages duplicated"] += int(c.upstream.echoed.Load())
	for _, failure := range c.failures {
		counts[fmt.Sprintf("failure: %.150s", particulars.ReplaceAllString(failure.Error(), "_"))]++
	}
	for _, event := range c.history.events {
		switch name := events.ShortName(event.Type); {
		case event.Type == events.SandboxFailed.Name:
			counts[fmt.Sprint(name, ": ", event.sandbox.Reason)]++
		case event.Type == events.SandboxQueued.Name && event.sandbox.Generation > 1:
			counts["later generations"]++
		case control.IsFact(event.Event) || event.Type == control.SchedulerElected.Name:
			counts[name]++
		}
	}
	counts["nodes lost"] = int(c.watch.losses.Load())
	for _, snapshot := range c.history.snapshots {
		if snapshot.State == api.Ready {
			counts["snapshots kept"]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		c.t.Logf("%7d %s", counts[name], name)
	}
}

package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

const counting = "i=0; until [ -e released ]; do i=$((i+1)); echo $i; sleep 0.1; done; echo counted $i"

// One cluster serves for the restarts, the takeovers, a new team and the restore, since each takes seconds to start.
func TestARollingRestartEndsNothing(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	c := startCluster(t)
	l, ctx := newLoad(c), t.Context()
	var streams errgroup.Group
	for _, team := range l.teams {
		streams.Go(func() error {
			var output bytes.Buffer
			_, err := team.client.Exec(ctx, team.resident.ID, api.Exec{Command: []string{"sh", "-c", counting}}, client.Streams{Stdout: &output})
			return errors.Join(err, isCounted(output.String()))
		})
	}
	l.start()
	for _, p := range c.processes {
		before := l.count()
		c.end(syscall.SIGTERM, p)
		c.serve(p)
		require.NoError(t, eventually(func() error {
			if l.count() < before+*requests/(5*len(c.processes))+3 {
				return fmt.Errorf("the load is stuck after the restart of %s", p.name)
			}
			return nil
		}))
	}
	l.stop()
	for _, team := range l.teams {
		require.NoError(t, team.client.WriteFile(ctx, team.resident.ID, "released", 0o644, strings.NewReader("")))
		resident, err := team.client.Get(ctx, team.resident.ID)
		require.NoError(t, err)
		assert.Equal(t, []any{api.Running, 1}, []any{resident.State, resident.Generation})
	}
	assert.NoError(t, streams.Wait())
	t.Logf("%d processes were restarted during %d calls, of which %d failed", len(c.processes), l.calls.Load(), len(l.failures))
	assert.LessOrEqual(t, len(l.failures), int(l.calls.Load()/1000), "%v", l.failures)
	for id, sandbox := range check(l).history.sandboxes {
		assert.Nil(t, sandbox.Error, id)
	}

	for _, cause := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL, syscall.SIGSTOP} {
		var times []time.Duration
		for range *takeovers {
			times = append(times, l.depose(cause))
		}
		slices.Sort(times)
		t.Logf("%d takeovers after %q: %v at the median, %v at most", len(times), cause, times[len(times)/2], times[len(times)-1])
	}
	l.addTeam("late")
	l.loseTheCluster()
}

func isCounted(output string) error {
	var wanted strings.Builder
	count := strings.Count(output, "\n") - 1
	for number := range count {
		fmt.Fprintln(&wanted, number+1)
	}
	if fmt.Fprintln(&wanted, "counted", count); output != wanted.String() {
		return fmt.Errorf("output was lost or doubled: %q", output)
	}
	return nil
}

// depose signals a cell's leader, and measures until the answer to a request that is made then. A leader
// that was only held still goes on with that request waiting for it, and must commit nothing.
func (l *load) depose(signal syscall.Signal) time.Duration {
	t, ctx, h := l.t, l.t.Context(), newHistory()
	old, elected := l.leader(api.DefaultCell)
	var err error
	h.last, err = l.bus.LastSequence(ctx, eventlog.LogSubjects)
	require.NoError(t, err)
	mark, began := int64(len(old.log(0))), time.Now()
	if signal == syscall.SIGSTOP {
		require.NoError(t, old.running.Signal(signal))
	} else {
		l.end(signal, old)
	}
	require.NoError(t, l.teams["red"].client.ReportSpend(ctx, spend, client.SpendOptions{}))
	took := time.Since(began).Round(time.Millisecond)
	_, successor := l.leader(api.DefaultCell)
	require.NotEqual(t, elected.Scheduler, successor.Scheduler)

	_ = old.running.Signal(syscall.SIGCONT)
	l.serve(old)
	require.NoError(t, eventually(func() error {
		if since := old.log(mark); !bytes.Contains(since, []byte("standing by")) && !bytes.Contains(since, []byte("leading")) {
			return fmt.Errorf("%s has not noticed", old.name)
		}
		return nil
	}))
	require.NoError(t, h.catchUp(ctx, l.bus))
	require.NoError(t, h.oneAuthor().err())
	require.Len(t, slices.DeleteFunc(h.events, func(event logged) bool { return event.Type != events.UsageRecorded.Name }), 1)
	return took
}

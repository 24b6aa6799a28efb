package scheduler_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestAStandbyWaitsForItsLeaderToGo(t *testing.T) {
	f := setUp(t)
	// This leader answers pings and decides nothing.
	resign, err := f.bus.AnswerPings("idle")
	require.NoError(t, err)
	elected := control.SchedulerElected.New(events.Meta{ID: "idle", Source: "/test", Time: time.Now()}, control.Election{Scheduler: "idle"})
	term, err := f.bus.Commit(t.Context(), cell, 0, []events.Event{elected})
	require.NoError(t, err)
	f.startScheduler()
	f.spawn("waits", api.Spawn{})
	resign()

	require.Equal(t, "waits", f.await(events.SandboxQueued.Name, 1)[0].RequestID)
	var first string
	_, err = f.bus.Replay(t.Context(), eventlog.DecisionSubjects(cell), term, func(entry events.Entry) error {
		if first == "" {
			first = entry.Events[0].Type
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, control.SchedulerElected.Name, first, "it decides nothing before it is elected")
	_, err = f.bus.Commit(t.Context(), cell, term, []events.Event{control.InputRead.New(events.Meta{ID: "late", Source: "/test"}, control.Cursors{})})
	require.ErrorIs(t, err, eventlog.ErrFenced)
}

func TestALeaderThatIsDeposedWhileIdleStandsBy(t *testing.T) {
	f := setUp(t)
	f.startScheduler()
	last, err := f.bus.LastSequence(t.Context(), eventlog.DecisionSubjects(cell))
	require.NoError(t, err)
	usurper := control.SchedulerElected.New(events.Meta{ID: "gone", Source: "/test", Time: time.Now()}, control.Election{Scheduler: "gone"})
	_, err = f.bus.Commit(t.Context(), cell, last, []events.Event{usurper})
	require.NoError(t, err)
	elections := f.await(control.SchedulerElected.Name, 3)
	require.NotEqual(t, elections[0].Data, elections[2].Data, "it finds the usurper gone, and begins a new term")
}

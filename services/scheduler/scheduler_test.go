package scheduler_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler"
	"godel.dev/godel/services/scheduler/internal/core"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const team, cell = api.DefaultTeam, api.DefaultCell

type fixture struct {
	*testing.T
	server      *bustest.Server
	bus         *eventlog.Bus
	connectTeam func(api.Team) (*eventlog.Bus, error)
}

func setUp(t *testing.T, otherTeams ...string) fixture {
	t.Parallel()
	server := bustest.Start(t, append(otherTeams, team)...)
	return fixture{t, server, server.Services(), server.ConnectTeam}
}

func (f fixture) startScheduler() (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	ready, done := make(chan struct{}), make(chan error, 1)
	config := scheduler.Config{Bus: f.server.Services(), Cell: cell, ConnectTeam: f.connectTeam, Ready: func() { close(ready) }}
	go func() { done <- scheduler.Run(ctx, config) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.ErrorIs(f, <-done, context.Canceled)
	})
	f.Cleanup(stop)
	<-ready
	return stop
}

func (f fixture) spawn(id string, request api.Spawn) {
	require.NoError(f, f.bus.PublishRequest(f.Context(), team, events.SpawnRequest.New(events.Meta{ID: id, Source: "/test"}, request)))
}

var node = api.Node{
	Name: "n", Backend: "test", Capacity: api.Capacity{Sandboxes: 1000, CPU: 1000 * api.Core, Memory: 10 * api.TiB},
	Capabilities: api.Capabilities{Isolations: map[api.Isolation]api.Limits{api.IsolationProcess: {}}},
}

func nodeMeta() events.Meta {
	return events.Meta{ID: rand.Text(), Source: control.NodeSource(node.Name)}
}

func (f fixture) report(observation events.Event) {
	_, err := f.bus.Append(f.Context(), eventlog.ObservationSubject(cell, node.Name), observation)
	require.NoError(f, err)
}

// await reads the log from its start until it has held count events of a type, and returns them.
func (f fixture) await(eventType string, count int) (found []events.Event) {
	ctx, cancel := context.WithTimeout(f.Context(), 2*time.Minute)
	defer cancel()
	enough := errors.New("enough")
	require.ErrorIs(f, f.bus.Follow(ctx, eventlog.DecisionSubjects(cell), 0, func(entry events.Entry) error {
		for _, event := range entry.Events {
			if event.Type == eventType {
				found = append(found, event)
			}
		}
		if len(found) >= count {
			return enough
		}
		return nil
	}), enough)
	return found
}

func TestEachRequestIsAnsweredOnceWhateverHappensToTheScheduler(t *testing.T) {
	f := setUp(t)
	stop := f.startScheduler()
	sent := 0
	send := func() {
		for range 30 {
			sent++
			f.spawn(fmt.Sprint(sent), api.Spawn{})
			// A message with no id has no idempotency key to hide a second answer behind.
			_, err := f.bus.JetStream().Publish(t.Context(), events.RequestSubject(team, "spawn"), []byte("garbage"))
			require.NoError(t, err)
		}
	}
	send()
	stop()
	send()
	f.startScheduler()
	f.startScheduler()
	send()
	f.server.Restart()
	f.bus = f.server.Services()
	send()
	f.spawn("last", api.Spawn{})

	queued := f.await(events.SandboxQueued.Name, sent+1)
	for index, fact := range queued[:sent] {
		require.Equal(t, fmt.Sprint(index+1), fact.RequestID)
	}
	require.Equal(t, "last", queued[sent].RequestID)
	counts := map[string]int{}
	_, err := f.bus.Replay(t.Context(), eventlog.DecisionSubjects(cell), 0, func(entry events.Entry) error {
		for _, event := range entry.Events {
			bustest.RequireValid(t, event)
			counts[event.Type]++
		}
		return nil
	})
	require.NoError(t, err)
	require.Equal(t, sent, counts[events.RequestRejected.Name])
	require.Zero(t, counts[events.RequestRepeated.Name])

	require.Eventually(t, func() bool {
		stream, err := f.bus.JetStream().Stream(t.Context(), events.RequestStream(team))
		return err == nil && stream.CachedInfo().State.Msgs == 0
	}, time.Minute, 50*time.Millisecond, "answered requests give up their room")
}

func TestATTLPassesWithNoOtherEvent(t *testing.T) {
	f := setUp(t)
	f.startScheduler()
	f.report(control.ObservedInventory.New(nodeMeta(), control.Inventory{Node: node}))
	f.spawn("brief", api.Spawn{TTL: api.Duration(50 * time.Millisecond)})
	order, err := control.StartCommand.Data(f.await(control.StartCommand.Name, 1)[0])
	require.NoError(t, err)
	f.report(control.ObservedStart.New(nodeMeta(), control.StartReport{Ref: order.Ref}))
	stop, err := control.StopCommand.Data(f.await(control.StopCommand.Name, 1)[0])
	require.NoError(t, err)
	require.Equal(t, api.ReasonExpired, stop.Reason)
}

func TestASilentNodeGetsNothingUntilItIsHeardAgain(t *testing.T) {
	f := setUp(t)
	f.startScheduler()
	f.report(control.ObservedInventory.New(nodeMeta(), control.Inventory{Node: node}))
	changed, err := control.NodeChanged.Data(f.await(control.NodeChanged.Name, 1)[0])
	require.NoError(t, err)
	require.True(t, changed.Silent)
	f.spawn("patient", api.Spawn{})
	queued, _ := events.SandboxOf(f.await(events.SandboxQueued.Name, 1)[0])
	require.Equal(t, api.ReasonNoNode, queued.Reason)
	require.NoError(t, f.bus.SendHeartbeat(cell, control.Heartbeat.New(nodeMeta(), node)))
	require.Equal(t, queued.ID, f.await(events.SandboxStarting.Name, 1)[0].Subject)
}

func TestARestartNeedsOnlyTheLogAfterItsCheckpoint(t *testing.T) {
	f := setUp(t)
	stop := f.startScheduler()
	f.spawn("early", api.Spawn{})
	first := f.await(events.SandboxQueued.Name, 1)[0]
	stop()
	last, err := f.bus.LastSequence(t.Context(), eventlog.DecisionSubjects(cell))
	require.NoError(t, err)
	filler := []events.Event{control.InputRead.New(events.Meta{ID: "filler", Source: "/test"}, control.Cursors{})}
	for range eventlog.CheckpointInterval {
		last, err = f.bus.Commit(t.Context(), cell, last, filler)
		require.NoError(t, err)
	}
	stop = f.startScheduler()
	require.Eventually(t, func() bool {
		_, sequence, _ := eventlog.NewCheckpoints[any](f.bus, "scheduler-"+cell, core.Version).Load(t.Context())
		return sequence > 0
	}, time.Minute, 20*time.Millisecond)
	stop()

	log, err := f.bus.JetStream().Stream(t.Context(), eventlog.LogStream)
	require.NoError(t, err)
	require.NoError(t, log.Purge(t.Context(), jetstream.WithPurgeKeep(10)))
	f.startScheduler()
	f.spawn("early", api.Spawn{})
	require.Equal(t, first.Subject, f.await(events.RequestRepeated.Name, 1)[0].Subject)
}

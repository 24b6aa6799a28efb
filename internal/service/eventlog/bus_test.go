package eventlog_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const cell = api.DefaultCell

func fact(team, sandbox, id string) events.Event {
	return events.SandboxRunning.New(events.Meta{ID: id, Source: "/test", Subject: sandbox, Team: team, Time: time.Now()}, api.Sandbox{ID: sandbox})
}

func appendFacts(t *testing.T, bus *eventlog.Bus, facts ...events.Event) uint64 {
	t.Helper()
	sequence, err := bus.Append(t.Context(), eventlog.NodeFactSubject(cell, "n"), facts...)
	require.NoError(t, err)
	return sequence
}

// background runs work until the returned function is called, or the test ends.
func background(t *testing.T, work func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- work(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		require.ErrorIs(t, <-done, context.Canceled)
	})
	t.Cleanup(stop)
	return stop
}

func replayIDs(t *testing.T, bus *eventlog.Bus, subject string, after uint64) (ids []string) {
	t.Helper()
	_, err := bus.Replay(t.Context(), subject, after, func(entry events.Entry) error {
		for _, event := range entry.Events {
			ids = append(ids, event.ID)
		}
		return nil
	})
	require.NoError(t, err)
	return ids
}

func TestADeposedSchedulerCommitsNothing(t *testing.T) {
	bus := bustest.Start(t).Services()
	command := func(id, node string) events.Event {
		return control.StopCommand.New(events.Meta{ID: id, Source: "/test"}, control.StopOrder{Node: node})
	}
	first, err := bus.Commit(t.Context(), cell, 0, []events.Event{fact("red", "a", "1"), command("2", "x")})
	require.NoError(t, err)
	appendFacts(t, bus, fact("red", "a", "not a decision"))
	second, err := bus.Commit(t.Context(), cell, first, []events.Event{command("3", "y"), command("4", "x")})
	require.NoError(t, err)
	_, err = bus.Commit(t.Context(), cell, first, []events.Event{fact("red", "a", "stale"), command("stale too", "z")})
	require.Error(t, err)
	_, err = bus.Commit(t.Context(), cell, second, []events.Event{command("5", "y")})
	require.NoError(t, err)

	require.Equal(t, []string{"1", "2", "3", "4", "5"}, replayIDs(t, bus, eventlog.DecisionSubjects(cell), 0))
	var forX []string
	for _, subject := range eventlog.CommandSubjects(cell, "x") {
		forX = append(forX, replayIDs(t, bus, subject, 0)...)
	}
	require.Equal(t, []string{"1", "2", "3", "4"}, forX)
}

func TestTheLogIsSyncedKeptAndFoundByTime(t *testing.T) {
	server := bustest.Start(t)
	bus := server.Services()
	old := appendFacts(t, bus, fact("red", "a", "old"))
	require.Equal(t, old, appendFacts(t, bus, fact("red", "a", "old")), "a repeat is stored once")
	between := time.Now()
	last := appendFacts(t, bus, fact("red", "a", "new"))
	server.Restart()
	bus = server.Services()

	for since, want := range map[time.Time]uint64{between.Add(-time.Hour): 0, between: old, between.Add(time.Hour): last} {
		after, err := bus.SequenceBefore(t.Context(), since)
		require.NoError(t, err)
		require.Equal(t, want, after)
	}
	stream, err := bus.JetStream().Stream(t.Context(), eventlog.LogStream)
	require.NoError(t, err)
	config := stream.CachedInfo().Config
	require.Zero(t, config.MaxAge)
	require.Equal(t, jetstream.DiscardNew, config.Discard)
	require.Error(t, stream.DeleteMsg(t.Context(), old))
}

func TestAnEntryOfALaterFormatIsAnError(t *testing.T) {
	bus := bustest.Start(t).Services()
	_, err := bus.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: eventlog.NodeFactSubject(cell, "n"), Header: nats.Header{"Godel-Format": {"2"}}})
	require.NoError(t, err)
	_, err = bus.Replay(t.Context(), eventlog.LogSubjects, 0, func(events.Entry) error { return nil })
	require.ErrorContains(t, err, "upgrade Godel")
}

func TestTeamsAreApartOnTheBus(t *testing.T) {
	server := bustest.Start(t, "red", "blue")
	bus, red, blue := server.Services(), server.Member("red"), server.Member("blue")
	for team, member := range map[string]*eventlog.Bus{"red": red, "blue": blue} {
		require.NoError(t, bus.SetUpRequests(t.Context(), team, 0))
		ack, err := member.JetStream().Publish(t.Context(), events.RequestSubject(team, "spawn"), nil, jetstream.WithMsgID("same"))
		require.NoError(t, err)
		require.False(t, ack.Duplicate, "one team's Nats-Msg-Id must not suppress another's")
	}
	for _, header := range []nats.Header{{"Nats-Rollup": {"all"}}, {"Nats-Schedule": {"@every 1s"}, "Nats-Schedule-Target": {"godel.request.red.stop"}}} {
		_, err := red.JetStream().PublishMsg(t.Context(), &nats.Msg{Subject: events.RequestSubject("red", "spawn"), Header: header})
		require.Error(t, err, header)
	}

	refusals := make(chan error, 1)
	conn := red.JetStream().Conn()
	conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err })
	for _, subject := range []string{
		events.RequestSubject("blue", "spawn"), "godel.event.red.sandbox.finished", eventlog.NodeFactSubject(cell, "n"),
		"$JS.API.STREAM.PURGE." + events.TeamStream, "$JS.API.STREAM.CREATE.MINE",
	} {
		require.NoError(t, conn.Publish(subject, nil))
		require.ErrorIs(t, <-refusals, nats.ErrPermissionViolation, subject)
	}
	for _, stream := range []string{eventlog.LogStream, events.RequestStream("blue")} {
		_, err := red.JetStream().Stream(t.Context(), stream)
		require.ErrorIs(t, err, jetstream.ErrStreamNotFound)
	}
}

func TestTheRelayCopiesEachFactOnceToItsOwnTeam(t *testing.T) {
	server := bustest.Start(t, "red", "blue")
	bus := server.Services()
	relay := func() (stop func()) {
		relay := eventlog.NewRelay(bus, cell)
		t.Cleanup(relay.Close)
		for _, team := range []string{"red", "blue"} {
			account, err := server.ConnectTeam(api.Team{Name: team})
			require.NoError(t, err)
			require.NoError(t, relay.Add(t.Context(), team, account, 0))
		}
		return background(t, relay.Run)
	}
	stop := relay()
	received := map[string]chan string{"red": make(chan string, 8), "blue": make(chan string, 8)}
	for team, ids := range received {
		member := server.Member(team)
		background(t, func(ctx context.Context) error {
			return member.Consume(ctx, events.Consumer{Stream: events.TeamStream, Name: "mine"}, func(_ context.Context, entry events.Entry) error {
				ids <- entry.Events[0].ID
				return nil
			})
		})
	}
	internal := control.InputRead.New(events.Meta{ID: "internal", Source: "/test"}, control.Cursors{})
	appendFacts(t, bus, fact("red", "a", "r1"), internal, fact("blue", "b", "b1"), fact("red", "a", "r2"))
	require.Equal(t, []string{"r1", "r2", "b1"}, []string{<-received["red"], <-received["red"], <-received["blue"]})
	stop()
	appendFacts(t, bus, fact("blue", "b", "b2"), fact("red", "a", "r3"))
	relay()
	require.Equal(t, []string{"r3", "b2"}, []string{<-received["red"], <-received["blue"]})
}

func TestConsumeKeepsOrderPerSubjectThroughFailures(t *testing.T) {
	bus := bustest.Start(t).Services()
	const sandboxes, each = 5, 20
	for number := range each {
		for sandbox := range sandboxes {
			appendFacts(t, bus, fact("red", strconv.Itoa(sandbox), fmt.Sprint(sandbox, "/", number)))
		}
	}
	var mutex sync.Mutex
	var handled sync.WaitGroup
	handled.Add(sandboxes * each)
	seen, failed := map[string][]string{}, map[uint64]bool{}
	config := events.Consumer{Stream: eventlog.LogStream, Name: "ordered", Workers: 4, Backoff: []time.Duration{time.Millisecond}}
	stop := background(t, func(ctx context.Context) error {
		return bus.Consume(ctx, config, func(_ context.Context, entry events.Entry) error {
			mutex.Lock()
			defer mutex.Unlock()
			if entry.Sequence%3 == 0 && !failed[entry.Sequence] {
				failed[entry.Sequence] = true
				return errors.New("not this time")
			}
			event := entry.Events[0]
			seen[event.Subject] = append(seen[event.Subject], event.ID)
			handled.Done()
			return nil
		})
	})
	handled.Wait()
	stop()
	for sandbox, ids := range seen {
		for number, id := range ids {
			require.Equal(t, fmt.Sprint(sandbox, "/", number), id)
		}
	}
}

func TestConsumeSetsAsideWhatItCannotHandle(t *testing.T) {
	bus := bustest.Start(t).Services()
	skipped := appendFacts(t, bus, fact("red", "a", "skipped"))
	poison := appendFacts(t, bus, fact("red", "a", "poison"))
	_, err := bus.JetStream().Publish(t.Context(), eventlog.NodeFactSubject(cell, "n"), []byte("not JSON"))
	require.NoError(t, err)
	appendFacts(t, bus, fact("red", "a", "good"))

	tried := make(chan string, 8)
	config := events.Consumer{Stream: eventlog.LogStream, Name: "picky", After: skipped, Backoff: []time.Duration{0, 0}}
	background(t, func(ctx context.Context) error {
		return bus.Consume(ctx, config, func(_ context.Context, entry events.Entry) error {
			if tried <- entry.Events[0].ID; entry.Events[0].ID == "poison" {
				return errors.New("cannot\r\nstomach it")
			}
			return nil
		})
	})
	require.Equal(t, []string{"poison", "poison", "poison", "good"}, []string{<-tried, <-tried, <-tried, <-tried})

	dead, err := bus.JetStream().Stream(t.Context(), events.DeadLetterStream)
	require.NoError(t, err)
	require.EqualValues(t, 2, dead.CachedInfo().State.Msgs)
	letter, err := dead.GetMsg(t.Context(), 1)
	require.NoError(t, err)
	require.Equal(t, events.DeadLetterSubject("picky"), letter.Subject)
	require.Equal(t, "cannot stomach it", letter.Header.Get(events.DeadLetterError))
	require.Equal(t, fmt.Sprint(poison), letter.Header.Get(events.DeadLetterSequence))
	require.Contains(t, string(letter.Data), "poison")
}

func TestConsumeHandsBackWhatWasInterrupted(t *testing.T) {
	bus := bustest.Start(t).Services()
	appendFacts(t, bus, fact("red", "a", "first"))
	appendFacts(t, bus, fact("red", "a", "second"))
	tried := make(chan string, 4)
	consume := func(finish func(context.Context) error) func() {
		return background(t, func(ctx context.Context) error {
			return bus.Consume(ctx, events.Consumer{Stream: eventlog.LogStream, Name: "twice", AckWait: time.Second}, func(ctx context.Context, entry events.Entry) error {
				tried <- entry.Events[0].ID
				return finish(ctx)
			})
		})
	}
	stop := consume(func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	require.Equal(t, "first", <-tried)
	stop()
	consume(func(context.Context) error { return nil })
	for unseen := map[string]bool{"first": true, "second": true}; len(unseen) > 0; {
		delete(unseen, <-tried)
	}
	dead, err := bus.JetStream().Stream(t.Context(), events.DeadLetterStream)
	require.NoError(t, err)
	require.Zero(t, dead.CachedInfo().State.Msgs, "an interruption is no failure")
}

func TestACheckpointOfAnotherVersionIsIgnored(t *testing.T) {
	bus := bustest.Start(t).Services()
	checkpoints := eventlog.NewCheckpoints[[]string](bus, "reader", 1)
	for sequence := range uint64(eventlog.CheckpointInterval + 1) {
		checkpoints.Folded(t.Context(), []string{"state"}, sequence+1)
	}
	checkpoints.Wait()
	state, sequence, err := checkpoints.Load(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"state"}, state)
	require.EqualValues(t, eventlog.CheckpointInterval, sequence)

	state, sequence, err = eventlog.NewCheckpoints[[]string](bus, "reader", 2).Load(t.Context())
	require.NoError(t, err)
	require.Nil(t, state)
	require.Zero(t, sequence)
}

func TestLargeEntriesBringACheckpointForwardAndALargeStatePutsItOff(t *testing.T) {
	bus := bustest.Start(t).Services()
	quarter := events.Event{Data: make([]byte, eventlog.CheckpointVolume/4)}
	state := strings.Repeat("x", int(eventlog.CheckpointVolume*11/8))
	var stored []uint64
	checkpoints := eventlog.NewCheckpoints[string](bus, "reader", 1)
	for sequence := range uint64(10) {
		checkpoints.Folded(t.Context(), state, sequence+1, quarter)
		checkpoints.Wait()
		_, last, err := eventlog.NewCheckpoints[string](bus, "reader", 1).Load(t.Context())
		require.NoError(t, err)
		stored = append(stored, last)
	}
	require.Equal(t, []uint64{0, 0, 0, 4, 4, 4, 4, 4, 4, 10}, stored)
}

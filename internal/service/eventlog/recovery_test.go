package eventlog_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestACommitWhoseAcknowledgementWasLostIsKnownAgain(t *testing.T) {
	bus := bustest.Start(t).Services()
	decision := []events.Event{fact("red", "a", "mine")}
	first, err := bus.Commit(t.Context(), cell, 0, decision)
	require.NoError(t, err)
	again, err := bus.Commit(t.Context(), cell, 0, decision)
	require.NoError(t, err)
	require.Equal(t, first, again)
	_, err = bus.Commit(t.Context(), cell, 0, []events.Event{fact("red", "a", "another's")})
	require.ErrorIs(t, err, eventlog.ErrFenced)
}

func TestFollowGetsTheNewestEntryThoughItsDeliveryWasLost(t *testing.T) {
	bus := bustest.Start(t).Services()
	ids, goOn := make(chan string, 256), make(chan struct{})
	const batch = 128
	for number := range batch {
		appendFacts(t, bus, fact("red", "a", strconv.Itoa(number)))
	}
	background(t, func(ctx context.Context) error {
		return bus.Follow(ctx, eventlog.LogSubjects, 0, func(entry events.Entry) error {
			ids <- entry.Events[0].ID
			<-goOn
			return nil
		})
	})
	require.Equal(t, "0", <-ids)

	// While the reader is busy with its batch, the next entry is delivered to someone else.
	appendFacts(t, bus, fact("red", "a", "lost"))
	log, err := bus.JetStream().Stream(t.Context(), eventlog.LogStream)
	require.NoError(t, err)
	consumer, err := log.Consumer(t.Context(), <-log.ConsumerNames(t.Context()).Name())
	require.NoError(t, err)
	_, err = consumer.Next()
	close(goOn)
	require.NoError(t, err)
	for number := 1; number < batch; number++ {
		require.Equal(t, strconv.Itoa(number), <-ids)
	}
	require.Equal(t, "lost", <-ids)
}

func TestReadersStartFromTheirCheckpointsHoweverOldTheLog(t *testing.T) {
	server := bustest.Start(t, "red", "quiet")
	bus := server.Services()
	relay := func() (stop func()) {
		relay := eventlog.NewRelay(bus, cell)
		t.Cleanup(relay.Close)
		for _, team := range []string{"red", "quiet"} {
			account, err := server.ConnectTeam(api.Team{Name: team})
			require.NoError(t, err)
			require.NoError(t, relay.Add(t.Context(), team, account, 0))
		}
		return background(t, relay.Run)
	}
	count := func() (total, folded int) {
		fold, err := eventlog.LoadFold(t.Context(), bus, "counter", 1, func(stored **int) *int {
			if stored == nil {
				return new(int)
			}
			return *stored
		}, func(count *int, _ events.Event) { *count++; folded++ })
		require.NoError(t, err)
		fold.Read(func(count *int) { total = *count })
		return total, folded
	}
	const beyond = 10
	for range eventlog.CheckpointInterval + beyond {
		_, err := bus.JetStream().PublishMsgAsync(&nats.Msg{Subject: "godel.log.main.decision._none", Data: []byte("{}")}, jetstream.WithStallWait(time.Minute))
		require.NoError(t, err)
	}
	<-bus.JetStream().PublishAsyncComplete()
	stop := relay()
	count()
	for _, name := range []string{"counter", "relay-" + cell} {
		require.Eventually(t, func() bool {
			_, sequence, _ := eventlog.NewCheckpoints[any](bus, name, 1).Load(t.Context())
			return sequence == eventlog.CheckpointInterval
		}, time.Minute, 20*time.Millisecond, name)
	}
	stop()
	total, folded := count()
	require.Equal(t, []int{eventlog.CheckpointInterval + beyond, beyond}, []int{total, folded})

	starts := make(chan *nats.Msg, 8)
	watching, err := bus.JetStream().Conn().ChanSubscribe("$JS.API.CONSUMER.CREATE."+eventlog.LogStream+".>", starts)
	require.NoError(t, err)
	defer func() { _ = watching.Unsubscribe() }()
	relay()
	for created := range starts {
		if request := string(created.Data); strings.Contains(request, "opt_start_seq") {
			require.Contains(t, request, `"opt_start_seq":`+strconv.Itoa(eventlog.CheckpointInterval+1), "a team with no facts is no reason to read the log again")
			break
		}
	}
}

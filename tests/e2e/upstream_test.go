package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2/event"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// The public names, spelled out so that renaming them in Godel fails here.
const (
	spawnSubject = "godel.request.default.spawn"
	spawnType    = "dev.godel.spawn.v1"
)

var jobFacts = []string{"sandbox.queued", "sandbox.starting", "sandbox.running", "sandbox.stopping", "sandbox.stopped", "sandbox.finished"}

// allJobFacts also has those of the snapshot at its end.
var allJobFacts = slices.Insert(slices.Clone(jobFacts), 4, "snapshot.requested", "snapshot.created")

// upstream is another system, which has NATS_URL and none of Godel's packages.
type upstream struct {
	t        *testing.T
	team     string
	conn     *nats.Conn
	js       jetstream.JetStream
	messages jetstream.MessagesContext
	// extra is what each spawn must ask for on this host.
	extra string
	facts []cloudevents.Event
	last  uint64
}

// outcome is what an upstream system reads of a fact's data.
type outcome struct {
	ID, State, Stdout, Stderr string
	Team, Member              string
	ExitCode                  *int `json:"exit_code"`
	Output                    struct{ Path string }
	Code, Field, Message      string
}

func (s *stack) upstream() *upstream {
	s.t.Helper()
	access := s.access()
	u := &upstream{t: s.t, team: access["GODEL_TEAM"]}
	if s.isolation == "none" {
		u.extra = `,"isolation":"none"`
	}
	var err error
	u.conn, err = nats.Connect(access["NATS_URL"], nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	require.NoError(s.t, err)
	s.t.Cleanup(u.conn.Close)
	u.js, err = jetstream.New(u.conn, jetstream.WithDefaultTimeout(patience))
	require.NoError(s.t, err)
	consumer, err := u.js.CreateOrUpdateConsumer(s.t.Context(), "GODEL_EVENTS", jetstream.ConsumerConfig{
		Durable: strings.ReplaceAll(s.t.Name(), "/", "-"), FilterSubject: "godel.event." + u.team + ".>",
		// One at a time keeps the order even when a crash of NATS swallows a delivery.
		MaxAckPending: 1, AckWait: time.Second,
	})
	require.NoError(s.t, err)
	u.messages, err = consumer.Messages(jetstream.WithMessagesErrOnMissingHeartbeat(false))
	require.NoError(s.t, err)
	s.t.Cleanup(u.messages.Stop)
	return u
}

func (u *upstream) data(script string) string {
	quoted, err := json.Marshal(script)
	require.NoError(u.t, err)
	return fmt.Sprintf(`{"command":["sh","-c",%s]%s}`, quoted, u.extra)
}

// event is the smallest useful request, with any further attributes.
func (u *upstream) event(id, script string, attributes ...string) []byte {
	return fmt.Appendf(nil, `{"specversion":"1.0","id":%q,"source":"/ci","type":%q,%s"data":%s}`,
		id, spawnType, strings.Join(append(attributes, ""), ","), u.data(script))
}

// publish returns when the request is stored.
func (u *upstream) publish(subject string, event []byte) {
	u.t.Helper()
	_, err := u.js.Publish(u.t.Context(), subject, event)
	require.NoError(u.t, err)
}

// until reads facts until one matches, each checked by the CloudEvents SDK.
func (u *upstream) until(what string, matches func(cloudevents.Event) bool) cloudevents.Event {
	u.t.Helper()
	for {
		if index := slices.IndexFunc(u.facts, matches); index >= 0 {
			return u.facts[index]
		}
		message, err := u.messages.Next(jetstream.NextMaxWait(patience))
		require.NoError(u.t, err, "waiting for %s", what)
		require.NoError(u.t, message.Ack())
		meta, err := message.Metadata()
		require.NoError(u.t, err)
		// A redelivery is NATS's doing. A fact that Godel wrote twice has a sequence of its own.
		if meta.Sequence.Stream <= u.last {
			continue
		}
		u.last = meta.Sequence.Stream
		var fact cloudevents.Event
		require.NoError(u.t, json.Unmarshal(message.Data(), &fact), "%s", message.Data())
		require.NoError(u.t, fact.Validate())
		require.Equal(u.t, "godel.event."+u.team+"."+shortName(fact.Type()), message.Subject())
		require.NotEmpty(u.t, fact.Extensions()["traceparent"])
		u.facts = append(u.facts, fact)
	}
}

// answer waits for a request's fact of one kind.
func (u *upstream) answer(requestID, kind string) (fact cloudevents.Event, data outcome) {
	u.t.Helper()
	fact = u.until(kind+" for "+requestID, func(fact cloudevents.Event) bool {
		return fact.Extensions()["requestid"] == requestID && fact.Type() == "dev.godel."+kind+".v1"
	})
	require.NoError(u.t, fact.DataAs(&data))
	return fact, data
}

// story lists the sandbox facts about one sandbox that have been read.
func (u *upstream) story(id string) (kinds []string) {
	for _, fact := range u.facts {
		if kind := shortName(fact.Type()); fact.Subject() == id && strings.HasPrefix(kind, "sandbox.") {
			kinds = append(kinds, kind)
		}
	}
	return kinds
}

func shortName(eventType string) string {
	return strings.TrimSuffix(strings.TrimPrefix(eventType, "dev.godel."), ".v1")
}

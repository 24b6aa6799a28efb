package billing

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// rig is the service on a real bus, with the test in the scheduler's place.
type rig struct {
	t       *testing.T
	server  *bustest.Server
	bus     *eventlog.Bus
	last    uint64
	notices chan events.Event
	timing  timing
	stop    func()
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, server: bustest.Start(t), notices: make(chan events.Event, 1000)}
	r.bus = r.server.Services()
	r.timing = timing{check: 5 * time.Millisecond, resend: time.Hour, webhook: []time.Duration{time.Millisecond, time.Millisecond}}
	r.background(func(ctx context.Context) {
		_ = r.bus.Follow(ctx, eventlog.ObservationSubject(api.DefaultCell, "*"), 0, func(entry events.Entry) error {
			r.notices <- entry.Events[0]
			return nil
		})
	})
	return r
}

func (r *rig) background(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) start() {
	ready := make(chan struct{}, 1)
	config := Config{Bus: r.server.Services(), Ready: func() { ready <- struct{}{} }, WebhookSecret: func(scope api.Scope) string {
		return "whsec_" + base64.StdEncoding.EncodeToString([]byte("key of "+scope.String()))
	}}
	r.stop = r.background(func(ctx context.Context) { assert.ErrorIs(r.t, run(ctx, config, r.timing), context.Canceled) })
	receive(r.t, ready)
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		require.FailNow(t, "nothing came")
	}
	return value
}

func decide[T any](r *rig, kind events.Type[T], team string, data T) {
	r.t.Helper()
	event := kind.New(events.Meta{ID: rand.Text(), Source: "/test", Team: team, Time: time.Now()}, data)
	var err error
	r.last, err = r.bus.Commit(r.t.Context(), api.DefaultCell, r.last, []events.Event{event})
	require.NoError(r.t, err)
}

func (r *rig) team(name string, budget api.Money, webhook string) {
	decide(r, events.TeamConfigured, name, api.Team{Name: name, Caps: api.Caps{Budget: budget}, Webhook: webhook})
}

func (r *rig) spend(team string, cost api.Money) {
	decide(r, events.UsageRecorded, team, api.Spent{Scope: api.Scope{Team: team, Member: "ada"}, Spend: api.Spend{Item: "tokens", Cost: cost}})
}

// settle takes the next notice and makes a fact of it.
func (r *rig) settle() api.BudgetNotice {
	r.t.Helper()
	observation := receive(r.t, r.notices)
	bustest.RequireValid(r.t, observation)
	notice, err := control.ObservedBudget.Data(observation)
	require.NoError(r.t, err)
	kind := events.BudgetAlerted
	if notice.Exhausted {
		kind = events.BudgetExhausted
	}
	decide(r, kind, notice.Team, notice)
	return notice
}

func (r *rig) total() api.Money {
	r.t.Helper()
	rows, err := r.bus.QueryUsage(r.t.Context(), tenancy.Operator, api.UsageQuery{From: "2020-01-01"})
	require.NoError(r.t, err)
	return rows[0].Cost
}

type post struct {
	header http.Header
	body   []byte
}

// endpoint answers with those statuses, and from then on with success.
func endpoint(t *testing.T, statuses ...int) (string, <-chan post) {
	posts, answers := make(chan post, 100), make(chan int, len(statuses))
	for _, status := range statuses {
		answers <- status
	}
	close(answers)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "/hook", r.URL.Path, "a redirect was followed")
		body, _ := io.ReadAll(r.Body)
		if status, failing := <-answers; failing {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		}
		posts <- post{r.Header, body}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/hook", posts
}

// verify does what the Standard Webhooks specification asks of a receiver.
func (p post) verify(t *testing.T, key string) (event events.Event) {
	t.Helper()
	id, timestamp := p.header.Get("webhook-id"), p.header.Get("webhook-timestamp")
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(id + "." + timestamp + "." + string(p.body)))
	assert.Equal(t, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)), p.header.Get("webhook-signature"))
	seconds, err := strconv.ParseInt(timestamp, 10, 64)
	require.NoError(t, err)
	assert.WithinDuration(t, time.Now(), time.Unix(seconds, 0), 5*time.Minute)
	assert.NotContains(t, id, ".")
	require.NoError(t, json.Unmarshal(p.body, &event))
	bustest.RequireValid(t, event)
	return event
}

func TestABudgetEndsWithNoFurtherEvent(t *testing.T) {
	r := newRig(t)
	r.start()
	r.team("red", api.Dollar/10, "")
	decide(r, events.PriceSet, api.DefaultTeam, api.Price{Backend: "vm", CPUHour: 3600 * api.Dollar, Effective: time.Now()})
	decide(r, events.SandboxRunning, "red", api.Sandbox{ID: "sb-1", Team: "red", Backend: "vm", Resources: api.Resources{CPU: api.Core}})

	for _, exhausted := range []bool{false, true} {
		notice, err := control.ObservedBudget.Data(receive(t, r.notices))
		require.NoError(t, err)
		assert.Equal(t, exhausted, notice.Exhausted)
		assert.GreaterOrEqual(t, notice.Spent, notice.Budget*api.AlertPercent/100)
	}
}

func TestRestartsAndReplicasSendOneAlert(t *testing.T) {
	r := newRig(t)
	address, posts := endpoint(t)
	r.start()
	r.team("red", 10*api.Dollar, address)
	r.spend("red", 8*api.Dollar)
	month := time.Now().UTC().Format(api.MonthLayout)
	assert.Equal(t, api.BudgetNotice{Scope: api.Scope{Team: "red"}, Month: month, Budget: 10 * api.Dollar, Spent: 8 * api.Dollar}, r.settle())
	alert := receive(t, posts).verify(t, "key of team red")
	assert.Equal(t, events.BudgetAlerted.Name, alert.Type)

	r.stop()
	_, err := r.bus.QueryUsage(t.Context(), tenancy.Operator, api.UsageQuery{})
	assert.True(t, api.HasCode(err, api.CodeUnavailable), "%v", err)
	r.spend("red", api.Dollar)
	r.start()
	r.start()
	assert.Equal(t, 9*api.Dollar, r.total())
	r.spend("red", api.Dollar)
	assert.True(t, r.settle().Exhausted, "the alert came again")
	// The stop may have come before the delivery was acknowledged. Then it is repeated, with its id.
	next := alert
	for next.ID == alert.ID {
		next = receive(t, posts).verify(t, "key of team red")
	}
	assert.Equal(t, events.BudgetExhausted.Name, next.Type)

	r.team("blue", api.Dollar, "")
	r.spend("blue", api.Dollar)
	assert.Equal(t, "blue", r.settle().Team, "each replica sent a notice of its own")
}

func TestAWebhookIsTriedAgain(t *testing.T) {
	r := newRig(t)
	address, posts := endpoint(t, http.StatusInternalServerError, http.StatusTemporaryRedirect)
	r.start()
	r.team("red", 0, address)
	decide(r, events.MemberConfigured, "red", api.Member{Name: "ada", Caps: api.Caps{Budget: api.Dollar}})
	r.spend("red", api.Dollar)

	first := receive(t, posts).verify(t, "key of team red")
	assert.Equal(t, "member red/ada", first.Subject)
	for range 2 {
		assert.Equal(t, first, receive(t, posts).verify(t, "key of team red"))
	}
	assert.Equal(t, events.BudgetExhausted.Name, receive(t, posts).verify(t, "key of team red").Type)
}

func TestANoticeIsRepeatedForTheSchedulerAlone(t *testing.T) {
	r := newRig(t)
	address, posts := endpoint(t)
	r.timing.resend = 10 * time.Millisecond
	r.start()
	decide(r, events.OrganisationConfigured, api.DefaultTeam, api.Organisation{Name: "default", Caps: api.Caps{Budget: 10}, Webhook: address})
	r.spend("red", 8)
	first := receive(t, r.notices)
	assert.JSONEq(t, string(first.Data), string(receive(t, r.notices).Data))

	r.spend("red", 2)
	for _, kind := range []string{events.BudgetAlerted.Name, events.BudgetExhausted.Name} {
		assert.Equal(t, kind, receive(t, posts).verify(t, "key of organisation default").Type)
	}
}

func TestAnswersHaveAllThatWasDecided(t *testing.T) {
	r := newRig(t)
	r.start()
	for count := range api.Money(20) {
		r.spend("red", 1)
		require.Equal(t, count+1, r.total())
	}
	_, err := r.bus.QueryUsage(t.Context(), tenancy.Operator, api.UsageQuery{By: []string{"colour"}})
	assert.Equal(t, "by", api.AsError(err).Field)
}

package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// tenant is a team that has only what `godel env --team` prints.
type tenant struct {
	*upstream
	cli     *stack
	natsURL string
}

// needsConfinement is for tests whose teams run sandboxes, since no team may have isolation none.
func needsConfinement(t *testing.T) {
	t.Helper()
	hosttest.Require(t, hostIsolation == api.IsolationProcess, "confinement", "see `godel doctor`")
}

func (s *stack) tenant(team string) *tenant {
	s.t.Helper()
	access := parse[map[string]string](s.t, s.godel("env", "--team", team, "--json"))
	cli := s.with("GODEL_URL="+access["GODEL_URL"], "GODEL_TOKEN="+access["GODEL_TOKEN"])
	// An external server's streams are made a moment after its accounts.
	await(s.t, "the stream of team "+team, func() bool {
		conn, err := nats.Connect(access["NATS_URL"], nats.Timeout(patience))
		require.NoError(s.t, err)
		defer conn.Close()
		js, err := jetstream.New(conn)
		require.NoError(s.t, err)
		_, err = js.Stream(s.t.Context(), "GODEL_EVENTS")
		return err == nil
	})
	return &tenant{cli.upstream(), cli, access["NATS_URL"]}
}

func (n *tenant) subject(verb string) string { return "godel.request." + n.team + "." + verb }

// ask publishes a job. Ids are the team's own, so several teams can use one.
func (n *tenant) ask(id string) {
	n.t.Helper()
	n.publish(n.subject("spawn"), n.event(id, "echo "+n.team))
}

func (n *tenant) finished(id string) outcome {
	n.t.Helper()
	fact, job := n.answer(id, "sandbox.finished")
	assert.Equal(n.t, []string{n.team + "\n", n.team, api.ServiceMember}, []string{job.Stdout, job.Team, job.Member})
	assert.Equal(n.t, api.ServiceMember, fact.Extensions()["actor"])
	assert.Equal(n.t, jobFacts, n.story(job.ID), "%s", fact.Data())
	return job
}

func (n *tenant) runs(id string) outcome {
	n.t.Helper()
	n.ask(id)
	return n.finished(id)
}

func assertLoginRefused(t *testing.T, natsURL string) {
	t.Helper()
	conn, err := nats.Connect(natsURL, nats.Timeout(patience))
	conn.Close()
	assert.ErrorIs(t, err, nats.ErrAuthorization)
}

// installation is a stack with the steps that differ between an embedded NATS and an external one.
type installation struct {
	*stack
	// teamsChanged is what the operator must do after adding a team or rotating its credentials.
	teamsChanged func()
	// restart ends every process with the signal, and starts them again.
	restart func(syscall.Signal)
}

func onEachBus(t *testing.T, test func(*testing.T, installation)) {
	needsConfinement(t)
	t.Parallel()
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		s := upStack(t)
		test(t, installation{s, func() {}, func(signal syscall.Signal) {
			s.endDaemon(signal)
			s.godel("up")
		}})
	})
	t.Run("external", func(t *testing.T) {
		t.Parallel()
		s := newSplit(t, true)
		test(t, installation{s.stack, func() { s.reloadNATS() }, func(signal syscall.Signal) {
			for index := range parts {
				part := s.running[parts[len(parts)-1-index]]
				part.signal(signal)
				part.wait()
			}
			s.startMissing()
		}})
	})
}

func TestATeamsAccountIsItsOwn(t *testing.T) {
	onEachBus(t, func(t *testing.T, s installation) {
		s.godel("team", "set", "red")
		s.godel("team", "set", "blue")
		s.teamsChanged()
		red, blue := s.tenant("red"), s.tenant("blue")
		overheard, err := red.conn.SubscribeSync("godel.>")
		require.NoError(t, err)
		require.NoError(t, red.conn.Flush())
		redJob, blueJob := red.runs("first"), blue.runs("first")
		assert.NotEqual(t, redJob.ID, blueJob.ID)

		assertPublishesOnlyItsRequests(t, red)
		assertActsAsTheServiceMember(t, red, blueJob.ID)
		assertReadsOnlyItsFacts(t, red, blueJob.ID)
		require.NoError(t, red.conn.Flush())
		waiting, _, err := overheard.Pending()
		require.NoError(t, err)
		require.NotZero(t, waiting)
		for range waiting {
			message, err := overheard.NextMsg(patience)
			require.NoError(t, err)
			assert.Equal(t, "red", strings.Split(message.Subject, ".")[2], message.Subject)
		}
		assert.Equal(t, []string{blueJob.ID}, blue.cli.lines("ls", "-aq"))
	})
}

func assertPublishesOnlyItsRequests(t *testing.T, red *tenant) {
	refusals := make(chan error, 16)
	red.conn.SetErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err })
	for _, subject := range []string{
		"godel.request.blue.spawn", "godel.request.default.spawn", "godel.stamped.red.spawn", "godel.event.red.sandbox.finished",
		"godel.log.main.decision._none", "godel.heartbeat.main", "$JS.API.STREAM.CREATE.MINE", "$JS.API.STREAM.PURGE.GODEL_EVENTS",
	} {
		require.NoError(t, red.conn.Publish(subject, red.event("refused", "true")))
		select {
		case err := <-refusals:
			assert.ErrorIs(t, err, nats.ErrPermissionViolation)
			assert.ErrorContains(t, err, subject)
		case <-time.After(patience):
			assert.Fail(t, "not refused", subject)
		}
	}
}

func assertActsAsTheServiceMember(t *testing.T, red *tenant, blueSandbox string) {
	claim := func(verb string, event []byte) {
		_, err := red.js.PublishMsg(t.Context(), &nats.Msg{
			Subject: red.subject(verb), Data: event, Header: nats.Header{"Godel-Caller": {`{"member":"admin","role":"admin"}`}},
		})
		require.NoError(t, err)
	}
	claim("spawn", red.event("claims", "echo red", `"team":"blue"`, `"actor":"admin"`))
	red.finished("claims")
	for _, request := range []struct {
		verb, data string
		code       api.Code
	}{
		{"team", `{"name":"red","weight":9}`, api.CodeForbidden},
		{"stop", fmt.Sprintf(`{"id":%q}`, blueSandbox), api.CodeNotFound},
	} {
		claim(request.verb, fmt.Appendf(nil, `{"specversion":"1.0","id":%q,"source":"/ci","type":"dev.godel.%[1]s.v1","data":%s}`, request.verb, request.data))
		_, rejection := red.answer(request.verb, "request.rejected")
		assert.EqualValues(t, request.code, rejection.Code, rejection.Message)
	}
}

func assertReadsOnlyItsFacts(t *testing.T, red *tenant, blueSandbox string) {
	var streams []string
	for name := range red.js.StreamNames(t.Context()).Name() {
		streams = append(streams, name)
	}
	assert.ElementsMatch(t, []string{"GODEL_EVENTS", "GODEL_DEAD_LETTERS"}, streams)
	for _, stream := range []string{"GODEL_LOG", "GODEL_REQUESTS_blue", "GODEL_REQUESTS_red"} {
		_, err := red.js.CreateConsumer(t.Context(), stream, jetstream.ConsumerConfig{Durable: "mine"})
		assert.ErrorIs(t, err, jetstream.ErrStreamNotFound, stream)
	}
	others, err := red.js.CreateConsumer(t.Context(), "GODEL_EVENTS", jetstream.ConsumerConfig{Durable: "others", FilterSubject: "godel.event.blue.>"})
	require.NoError(t, err)
	assert.Zero(t, others.CachedInfo().NumPending)

	all, err := red.js.CreateConsumer(t.Context(), "GODEL_EVENTS", jetstream.ConsumerConfig{Durable: "all"})
	require.NoError(t, err)
	require.GreaterOrEqual(t, int(all.CachedInfo().NumPending), len(red.facts))
	for range all.CachedInfo().NumPending {
		message, err := all.Next(jetstream.FetchMaxWait(patience))
		require.NoError(t, err)
		fact := parse[api.Event](t, string(message.Data()))
		assert.Equal(t, "red", fact.Team)
		if shortName(fact.Type) != "request.rejected" {
			assert.NotContains(t, string(message.Data()), blueSandbox)
		}
	}
}

func TestATeamsAccountOutlastsRotationAndRestarts(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	onEachBus(t, func(t *testing.T, s installation) {
		s.godel("team", "set", "red")
		s.godel("team", "set", "blue")
		s.teamsChanged()
		old, blue := s.tenant("red"), s.tenant("blue")
		old.runs("before")

		s.godel("team", "set", "red", "--rotate-credentials")
		s.teamsChanged()
		await(t, "the old login to be cut off", func() bool { return !old.conn.IsConnected() })
		assertOldRefused := func() {
			assertLoginRefused(t, old.natsURL)
			old.cli.fails(1, "token is missing or wrong", "ls")
		}
		assertOldRefused()
		red := s.tenant("red")
		red.runs("rotated")
		blue.runs("undisturbed")
		assert.Zero(t, blue.conn.Stats().Reconnects)

		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			red.ask(signal.String())
			reconnects := red.conn.Stats().Reconnects
			s.restart(signal)
			await(t, "the team to reconnect", func() bool { return red.conn.Stats().Reconnects > reconnects && red.conn.IsConnected() })
			red.finished(signal.String())
			red.runs("after " + signal.String())
			assertOldRefused()
		}
		assert.Len(t, red.cli.lines("ls", "-aq"), 6)
	})
}

func TestTwentyTeamsAtOnce(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	onEachBus(t, func(t *testing.T, s installation) {
		const count = 20
		var setting []*process
		for index := range count {
			setting = append(setting, s.start("team", "set", fmt.Sprint("team-", index)))
		}
		for _, command := range setting {
			command.succeed()
		}
		s.teamsChanged()
		var teams []*tenant
		for index := range count {
			teams = append(teams, s.tenant(fmt.Sprint("team-", index)))
		}
		for _, team := range teams {
			team.ask("job")
		}
		for _, team := range teams {
			job := team.finished("job")
			assert.Equal(t, []string{job.ID}, team.cli.lines("ls", "-aq"))
		}
	})
}

func TestAccountsOnAnExternalNATS(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	needsConfinement(t)
	t.Parallel()
	s := newSplit(t, true)
	s.reloadNATS("--team", "early")
	s.godel("team", "set", "early")
	s.tenant("early").runs("at once")

	// Until it has an account a team can use the gateway, and its facts are copied later.
	s.godel("team", "set", "late")
	s.running["scheduler"].says("team late has no NATS account yet; give the NATS server a new `godeld nats-config`")
	access := parse[map[string]string](t, s.godel("env", "--team", "late", "--json"))
	assertLoginRefused(t, access["NATS_URL"])
	late := s.with("GODEL_TOKEN=" + access["GODEL_TOKEN"])
	assert.Equal(t, "late\n", late.godel("run", "--", "echo", "late"))
	s.reloadNATS()
	facts := factsOf(late.events(), "sandbox.finished")
	assert.Equal(t, late.lines("ls", "-aq"), []string{s.tenant("late").finished(facts[len(facts)-1].RequestID).ID})
}

func TestATeamWithoutItsAccountHoldsUpNoOther(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	needsConfinement(t)
	t.Parallel()
	s := newSplit(t, true)
	restartNATS := func(config string) {
		s.running[natsServer].kill()
		s.natsConfig = config
		s.startMissing()
	}
	s.reloadNATS("--team", "blue")
	outdated := s.natsConfig
	s.reloadNATS("--team", "red")
	current := s.natsConfig
	s.godel("team", "set", "red")
	s.godel("team", "set", "blue")
	token := parse[map[string]string](t, s.godel("env", "--team", "red", "--json"))["GODEL_TOKEN"]

	restartNATS(outdated)
	red := s.with("GODEL_TOKEN=" + token)
	assert.Equal(t, "red\n", red.godel("run", "--", "echo", "red"))
	s.tenant("blue").runs("meanwhile")
	restartNATS(current)
	facts := factsOf(red.events(), "sandbox.finished")
	s.tenant("red").finished(facts[len(facts)-1].RequestID)
}

func TestANATSWithoutAccountsIsNotHandedToTeams(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := newSplit(t, false)
	s.godel("team", "set", "red")
	assert.Empty(t, parse[map[string]string](t, s.godel("env", "--team", "red", "--json"))["NATS_URL"])
}

func TestTheListOfAccountsIsRebuiltFromTheLog(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	needsConfinement(t)
	t.Parallel()
	s := upStack(t)
	s.godel("team", "set", "red", "--rotate-credentials")
	before := s.tenant("red")
	before.runs("before")
	before.conn.Close()
	s.godel("down")
	require.NoError(t, os.WriteFile(s.home.Path("teams.json"), []byte("{"), 0o600))
	s.fails(1, "teams.json is damaged; remove it", "up")
	require.NoError(t, os.Remove(s.home.Path("teams.json")))
	s.godel("up")
	red := s.tenant("red")
	assert.Equal(t, before.natsURL, red.natsURL)
	red.runs("after")
	assert.Len(t, red.cli.lines("ls", "-aq"), 2)
}

package e2e

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

func TestMainScenario(t *testing.T) {
	t.Parallel()
	for name, deploy := range map[string]func(*testing.T) *stack{
		"one process":         func(t *testing.T) *stack { return upStack(t) },
		"split with accounts": func(t *testing.T) *stack { return newSplit(t, true).stack },
		"split on plain NATS": func(t *testing.T) *stack { return newSplit(t, false).stack },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := deploy(t)
			s.run("every way to publish", everyWayToPublish)
			s.run("repeats", repeats)
			s.run("bad requests", badRequests)
			s.run("stop by event", stopByEvent)
			s.run("traces", traces)
			s.run("work on a repository", func(t *testing.T, s *stack) { workOn(t, s, gittest.New(t).Dir) })
		})
	}
}

func everyWayToPublish(t *testing.T, s *stack) {
	u := s.upstream()
	for mode, message := range map[string]func(id string) *nats.Msg{
		"bare": func(id string) *nats.Msg { return &nats.Msg{Data: u.event(id, "echo hello")} },
		"structured": func(id string) *nats.Msg {
			return &nats.Msg{Header: nats.Header{"Content-Type": {"application/cloudevents+json"}}, Data: u.event(id, "echo hello")}
		},
		"binary": func(id string) *nats.Msg {
			return &nats.Msg{Data: []byte(u.data("echo hello")), Header: nats.Header{
				"ce-specversion": {"1.0"}, "ce-id": {id}, "ce-source": {"/ci"}, "ce-type": {spawnType}, "content-type": {"application/json"},
			}}
		},
	} {
		for transport, publish := range map[string]func(*nats.Msg) error{
			"core": u.conn.PublishMsg,
			"jetstream": func(request *nats.Msg) error {
				_, err := u.js.PublishMsg(t.Context(), request)
				return err
			},
		} {
			id := mode + "-" + transport
			request := message(id)
			request.Subject = spawnSubject
			require.NoError(t, publish(request), id)
			fact, job := u.answer(id, "sandbox.finished")
			assert.Equal(t, new(0), job.ExitCode, id)
			assert.Equal(t, "hello\n", job.Stdout, id)
			assert.Equal(t, job.ID, fact.Subject(), id)
			assert.Equal(t, jobFacts, u.story(job.ID), id)
			assert.Equal(t, response{200, "hello\n"}, s.gateway().call("GET", job.Output.Path, ""), id)
		}
	}
}

func repeats(t *testing.T, s *stack) {
	u := s.upstream()
	const script = "echo oops >&2; exit 3"
	u.publish(spawnSubject, u.event("build-42", script))
	_, first := u.answer("build-42", "sandbox.finished")
	assert.Equal(t, new(3), first.ExitCode)
	assert.Equal(t, "oops\n", first.Stderr)
	before := s.lines("ls", "-aq")

	u.publish(spawnSubject, u.event("build-42", script))
	_, repeat := u.answer("build-42", "request.repeated")
	assert.Equal(t, first, repeat)

	u.publish(spawnSubject, u.event("build-42", "echo something else"))
	_, rejection := u.answer("build-42", "request.rejected")
	assert.Equal(t, "idempotency_key_reused", rejection.Code)
	assert.Equal(t, before, s.lines("ls", "-aq"))
}

func badRequests(t *testing.T, s *stack) {
	u := s.upstream()
	u.publish(spawnSubject, []byte("not even JSON"))
	u.publish(spawnSubject, []byte(strings.Replace(string(u.event("typo", "true")), "command", "comand", 1)))
	u.publish(spawnSubject, u.event("huge", strings.Repeat("x", 300<<10)))
	u.publish(spawnSubject, u.event("behind-them", "true"))
	for id, field := range map[string]string{"typo": "comand", "huge": "data"} {
		_, rejection := u.answer(id, "request.rejected")
		assert.Equal(t, field, rejection.Field, rejection.Message)
	}
	_, job := u.answer("behind-them", "sandbox.finished")
	assert.Equal(t, new(0), job.ExitCode)
}

func stopByEvent(t *testing.T, s *stack) {
	u, id := s.upstream(), s.spawn()
	u.publish("godel.request.default.stop", []byte(`{"specversion":"1.0","id":"stop-1","source":"/ci","type":"dev.godel.stop.v1","subject":"`+id+`"}`))
	_, stopped := u.answer("stop-1", "sandbox.stopped")
	assert.Equal(t, id, stopped.ID)
}

func traces(t *testing.T, s *stack) {
	const trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	u := s.upstream()
	u.publish(spawnSubject, u.event("traced", "true", `"traceparent":"`+trace+`"`))
	fact, job := u.answer("traced", "sandbox.finished")
	assert.Equal(t, trace, fact.Extensions()["traceparent"])

	s.with("TRACEPARENT="+trace).godel("run", "--label", "traced", "--", "true")
	for _, id := range []string{job.ID, s.only("traced")} {
		facts := s.events(id)
		assert.Len(t, facts, len(allJobFacts))
		for _, fact := range facts {
			assert.Equal(t, trace, fact.TraceParent, fact.Type)
		}
	}
}

// workOn is the main job: an agent changes a repository, and its user fetches the result.
func workOn(t *testing.T, s *stack, repo string) {
	s = s.in(repo)
	git := func(args ...string) string { return start(t, s.program("git", args...)).succeed() }
	ended := s.try("run", "--repo", ".", "--label", "agent", "--", "sh", "-ec",
		"cat README.md; echo committed >a; git add a; git commit -qm 'Add a'; echo loose >b")
	require.Zero(t, ended.code, ended.stderr)
	assert.Equal(t, "hello\n", ended.stdout)
	id := s.only("agent")
	assert.Contains(t, ended.stderr, "godel pull "+id)
	assert.Equal(t, s.isolation, s.get(id).Isolation)
	assert.Empty(t, git("branch", "--list", "godel/*"), "only a pull changes the source")

	branch := api.DefaultBranch(id)
	assert.Equal(t, branch+"\n", s.godel("pull", id))
	assert.Equal(t, "committed\nloose\n", git("show", branch+":a", branch+":b"))
	assert.Equal(t, "Add a, Ada Lovelace <ada@example.com>\n", git("log", "-1", "--format=%s, %an <%ae>", branch+"~"))
	assert.Empty(t, git("status", "--porcelain"))
}

// becomeOrdinaryUser needs root.
func (s *stack) becomeOrdinaryUser() {
	// Far above the ids that accounts get, and in no password file.
	const uid = 1_987_654
	start(s.t, s.program("chown", "-R", strconv.Itoa(uid)+":"+strconv.Itoa(uid), s.dir)).succeed()
	s.user = &syscall.Credential{Uid: uid, Gid: uid}
}

func TestMainJobAsAnOrdinaryUser(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("every other test runs as an ordinary user already")
	}
	s := newStack(t)
	repo := gittest.At(t, s.dir)
	repo.Git("clone", gittest.New(t).URL(), "project")
	s.becomeOrdinaryUser()
	s.isolation = strongest(s.doctor().Nodes[0])

	workOn(t, s, repo.Path("project"))
	u := s.upstream()
	u.publish(spawnSubject, u.event("build-42", "echo hello"))
	_, job := u.answer("build-42", "sandbox.finished")
	assert.Equal(t, "hello\n", job.Stdout)
}

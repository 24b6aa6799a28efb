package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (s *stack) export(args ...string) []api.Event {
	s.t.Helper()
	return parseEvents(s.t, s.godel(append([]string{"audit", "export"}, args...)...))
}

// awaitFact waits for the first fact of a kind, since those from a spool come a moment late.
func (s *stack) awaitFact(kind string, args ...string) api.Event {
	s.t.Helper()
	var found []api.Event
	await(s.t, kind, func() bool {
		found = s.export(append(args, "--type", kind)...)
		return len(found) > 0
	})
	return found[0]
}

func (s *stack) replay(at time.Time) api.Replay {
	s.t.Helper()
	return parse[api.Replay](s.t, s.godel("audit", "replay", "--at", at.Format(time.RFC3339Nano), "--json"))
}

func TestTheLogSaysWhoDidWhat(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	ada, blue := s.newTeam("red"), s.newTeam("blue")
	bob, viewer := s.as("--team", "red", "--user", "bob"), s.as("--team", "red", "--user", "eve", "--role", "viewer")
	ada.feed("hidden-value", "secret", "set", "KEY")
	id := ada.spawn("--secret", "KEY:env")
	local := filepath.Join(s.dir, "local")
	require.NoError(t, os.Mkdir(local, 0o755))
	require.NoError(t, os.WriteFile(filepath.Join(local, "notes"), []byte("text"), 0o644))

	ada.godel("sync", local, id+":/workspace/synced")
	bob.try("exec", id, "--", "sh", "-c", "exit 3")
	bob.godel("cp", filepath.Join(local, "notes"), id+":/workspace/in")
	viewer.godel("cp", id+":/workspace/in", filepath.Join(s.dir, "out"))
	viewer.fails(api.ExitGodelFailed, "can only read", "exec", id, "--", "true")
	curl, route := s.gateway(), "/v1/sandboxes/"+id
	require.Equal(t, 200, curl.call("POST", route+"/move?path=/workspace/in&to=/workspace/moved", "").status)
	require.Equal(t, 201, curl.call("POST", route+"/processes", `{"id":"long","command":["sleep","600"],"detach":true}`).status)
	require.Equal(t, 204, curl.call("POST", route+"/processes/long/signal", `{"signal":"SIGTERM"}`).status)
	curl.call("POST", route+"/ports/8080", "")
	bob.godel("pause", id)
	ada.godel("resume", id)
	bob.godel("port", id, "8080", "--preview")
	s.godel("env", "--team", "red")
	s.godel("secret", "rotate-key")
	bob.fails(1, "only an admin of the whole installation", "audit", "head")
	bob.godel("rm", "--grace", "0", id)

	for kind, actor := range map[string]string{
		"sandbox.queued": "ada", "secret.set": "ada", "secret.used": "ada", "exec.started": "bob", "exec.finished": "bob",
		"file.written": "ada", "file.read": "eve", "access.denied": "eve", "sandbox.paused": "bob", "sandbox.resumed": "ada",
		"preview.created": "bob", "credentials.read": api.AdminMember, "sandbox.stopped": "bob", "team.configured": api.AdminMember,
		"token.created": api.AdminMember, "file.changed": api.AdminMember, "signal.sent": api.AdminMember, "port.connected": api.AdminMember,
	} {
		assert.Equal(t, actor, ada.awaitFact(kind).Actor, kind)
	}
	assert.Equal(t, api.AdminMember, s.awaitFact("keyring.changed").Actor)
	assert.Equal(t, "/v1/audit/seal", parse[api.Call](t, string(ada.awaitFact("access.denied", "--actor", "bob").Data)).Route)
	execution := parse[events.Execution](t, string(ada.awaitFact("exec.finished").Data))
	assert.Equal(t, []any{[]string{"sh", "-c", "exit 3"}, 3}, []any{execution.Command, execution.Code})
	assert.Positive(t, execution.Duration)
	written := parse[api.Call](t, string(ada.awaitFact("file.written", "--actor", "bob").Data))
	assert.Equal(t, []string{"/workspace/in", bob.caller().Token}, []string{written.Path, written.Token})
	assert.GreaterOrEqual(t, written.BytesIn, int64(len("text")))
	assert.Len(t, ada.export("--type", "file.read"), 1, "a sync that only compares is no transfer")

	story := ada.godel("audit", "timeline", id)
	for _, line := range []string{
		`ada +secret.used +KEY version 1 as env`, `eve +access.denied +POST processes`, `ada +file.written +POST sync /workspace/synced, \d+ bytes`,
		`bob +exec.finished +sh -c 'exit 3', exit 3, after \S+s`, `eve +file.read +GET \w+ /workspace/in, \d+ bytes`,
	} {
		assert.Regexp(t, line, story)
	}
	assert.NotContains(t, s.godel("audit", "export"), "hidden-value")
	blue.fails(1, "the log has nothing about", "audit", "timeline", id)
	blue.fails(1, `no team "red"`, "audit", "export", "--team", "red")
	for _, fact := range blue.export() {
		assert.Equal(t, "blue", fact.Team)
	}
	assert.Empty(t, ada.export("--until", "2020-01-01"))
	ada.fails(1, "neither a duration", "audit", "export", "--until", "soon")
	ada.fails(1, `did you mean "exec"?`, "audit", "export", "--type", "file.read,execs")
}

func TestReplayShowsThingsAsTheyWere(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	empty := time.Now()
	red, blue := s.newTeam("red", "--max-sandboxes", "1"), s.newTeam("blue")
	running, queued := red.spawn(), red.spawn("--no-wait")
	red.godel("usage", "add", "tokens", "--cost", "2")
	then := time.Now()
	red.godel("usage", "add", "tokens", "--cost", "5")
	red.godel("rm", "--grace", "0", queued, running)
	s.godel("team", "set", "red", "--max-sandboxes", "9")

	was := red.replay(then)
	require.Len(t, was.Sandboxes, 2)
	assert.Equal(t, []any{running, api.Running, queued, api.Queued}, []any{was.Sandboxes[0].ID, was.Sandboxes[0].State, was.Sandboxes[1].ID, was.Sandboxes[1].State})
	require.Len(t, was.Teams, 1)
	assert.Equal(t, []int{1, 1, 1}, []int{was.Teams[0].MaxSandboxes, was.Teams[0].Sandboxes, was.Teams[0].Queued})
	assert.Regexp(t, `red +1/1 +1 .*\$2\.00`, s.godel("audit", "replay", "--at", then.Format(time.RFC3339Nano)))
	assert.Regexp(t, `red +0/9 +0 .*\$7\.00`, s.godel("audit", "replay", "--at", "0s"))
	assert.Len(t, s.replay(empty).Teams, 1)

	others := blue.replay(then)
	assert.Equal(t, []int{0, 0, 0, 1}, []int{len(others.Sandboxes), len(others.Spend), len(others.Organisations), len(others.Teams)})
	s.fails(1, "in the future", "audit", "replay", "--at", "2999-01-01")
	s.fails(1, "neither a duration", "audit", "replay", "--at", "yesterday")
}

func TestVerifyWorksOffline(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	s.godel("run", "--", "echo", "original")
	first := parse[api.Seal](t, s.godel("audit", "head"))
	s.godel("team", "set", "red")
	signed := s.godel("audit", "head")
	s.godel("down")
	assert.Contains(t, s.godel("audit", "verify"), "ok: ")

	auditor := newStack(t)
	copied, headFile := auditlog.Archive{Dir: filepath.Join(auditor.dir, "copy")}, filepath.Join(auditor.dir, "head.json")
	require.NoError(t, os.CopyFS(copied.Dir, os.DirFS(s.home.Path("blobs", "audit"))))
	require.NoError(t, os.WriteFile(headFile, []byte(signed), 0o600))
	auditor.fails(1, "give --head or --key", "audit", "verify", "copy")
	assert.Contains(t, auditor.godel("audit", "verify", "copy", "--head", "head.json"), "ok: ")
	finds := func(what string, flags ...string) {
		t.Helper()
		ended := auditor.try(append([]string{"audit", "verify", "copy"}, flags...)...)
		assert.Equal(t, 1, ended.code)
		assert.Regexp(t, what, ended.stdout)
	}
	finds("not trusted", "--key", strings.Repeat("ab", 32))

	for number := parse[api.Seal](t, signed).Segment; os.Remove(copied.Path(number)) == nil; {
		number++
	}
	finds("the tail was cut", "--head", "head.json")
	for number := range first.Segment {
		content, err := os.ReadFile(copied.Path(number + 1))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(copied.Path(number+1), bytes.ReplaceAll(content, []byte("original"), []byte("falsified")), 0o600))
	}
	finds(`record \d+, on line \d+, was edited`, "--key", first.Key)
}

// awaitTrim returns when the archive has the note of a trim of all that the log has now.
func (s *stack) awaitTrim() {
	s.t.Helper()
	head := parse[api.Seal](s.t, s.godel("audit", "head"))
	sealed := auditlog.Archive{Dir: s.home.Path("blobs", "audit"), Keys: []string{head.Key}}
	await(s.t, "the log to be trimmed", func() (trimmed bool) {
		newest, err := sealed.Head(head)
		require.NoError(s.t, err)
		history, err := sealed.History(newest.Segment)
		require.NoError(s.t, err)
		require.NoError(s.t, history.Read(head.Last-1, func(record api.LogRecord) error {
			for _, event := range parse[[]api.Event](s.t, string(record.Events)) {
				trim, err := eventlog.LogTrimmed.Data(event)
				trimmed = trimmed || (err == nil && (trim.Through >= head.Last || record.Sequence == head.Last))
			}
			return nil
		}))
		return trimmed
	})
}

func TestTheArchiveStandsInForTheStream(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	needsConfinement(t)
	flags := []string{"--log-retention", "1s", "--audit-interval", "1s"}
	s := upStack(t, flags...)
	s.godel("price", "set", "worktree", "--cpu-hour", "3600")
	red := s.newTeam("red", "--budget", "5000")
	red.godel("run", "--", "true")
	s.godel("price", "set", "worktree", "--cpu-hour", "0")
	between := time.Now()
	id := red.spawn("--key", "once")
	facts, charged, was := red.events(), s.charged(), red.replay(between)
	require.Positive(t, charged)
	isAsBefore := func() {
		t.Helper()
		assert.Equal(t, facts, red.events()[:len(facts)])
		assert.Equal(t, facts[slices.IndexFunc(facts, func(fact api.Event) bool { return fact.Subject == id })], red.events("--since", between.Format(time.RFC3339Nano))[0])
		assert.Equal(t, charged, s.charged())
		assert.Equal(t, was, red.replay(between))
		assert.Equal(t, id, red.spawn("--key", "once"))
		assert.Equal(t, "alive\n", red.sh(id, "echo alive"))
		assert.Equal(t, "new\n", red.godel("run", "--", "echo", "new"))
	}

	s.awaitTrim()
	isAsBefore()
	s.awaitTrim()
	s.endDaemon(syscall.SIGKILL)
	s.godel(append([]string{"up", "--"}, flags...)...)
	isAsBefore()

	s.godel("audit", "head")
	s.endDaemon(syscall.SIGKILL)
	require.NoError(t, os.RemoveAll(s.home.Path("nats")))
	require.NoError(t, os.Remove(s.home.Path("teams.json")))
	s.godel("up")
	isAsBefore()
	s.tenant("red").runs("afterwards")
	s.godel("audit", "head")
	assert.NotContains(t, s.godel("audit", "verify"), "note:")
}

func TestASplitStackIsRebuiltFromTheArchive(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := newSplit(t, true)
	audit := func() *process {
		service := start(t, s.service("audit"))
		service.says("serving")
		return service
	}
	assert.Contains(t, start(t, s.service("log-rebuild")).wait().stderr, "holds no archive")
	s.godel("team", "set", "red", "--max-sandboxes", "7")
	s.godel("usage", "add", "tokens", "--cost", "2", "--team", "red")
	teams, usage := s.godel("team", "ls"), s.godel("usage")
	sealer := audit()
	s.godel("audit", "head")
	sealer.kill()
	assert.Contains(t, start(t, s.service("log-rebuild")).wait().stderr, "has Godel's streams already")

	for _, part := range s.running {
		part.kill()
	}
	require.NoError(t, os.RemoveAll(filepath.Join(s.dir, "nats")))
	s.running[natsServer] = startUnowned(t, s.natsCommand())
	s.running[natsServer].says("serving")
	require.Contains(t, start(t, s.service("log-rebuild")).wait().stderr, "rebuilt the log up to entry")
	audit()
	audit()
	s.startMissing()
	assert.Equal(t, []string{teams, usage}, []string{s.godel("team", "ls"), s.godel("usage")})
	assert.Equal(t, "new\n", s.godel("run", "--", "echo", "new"))
}

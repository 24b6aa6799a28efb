package e2e

import (
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestUpIsIdempotent(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	first, _ := s.home.Stack()
	again := s.try("up")
	assert.Equal(t, result{stderr: again.stderr}, again)
	assert.Contains(t, again.stderr, first.URL)
	s.fails(1, "up already", "up", "--", "--warm-pool", "2")
	second, _ := s.home.Stack()
	assert.Equal(t, first, second)
}

func TestConcurrentColdRunsShareOneStack(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	runs := make([]*process, 6)
	for index := range runs {
		runs[index] = s.start("run", "--", "echo", strconv.Itoa(index))
	}
	for index, run := range runs {
		assert.Equal(t, strconv.Itoa(index)+"\n", run.succeed())
	}
	assert.Len(t, s.lines("ls", "-aq"), len(runs))
}

// It is not parallel, because another test's listener could get a port while it is free.
func TestPortsAndCredentialsAreKeptUnlessTaken(t *testing.T) {
	s := upStack(t)
	before := s.access()
	s.godel("down")
	s.godel("up")
	assert.Equal(t, before, s.access())

	s.godel("down")
	squatter, err := net.Listen("tcp", strings.TrimPrefix(before["GODEL_URL"], "http://"))
	require.NoError(t, err)
	defer squatter.Close()
	s.godel("run", "--", "true")
	after := s.access()
	assert.NotEqual(t, before["GODEL_URL"], after["GODEL_URL"])
	assert.Equal(t, before["NATS_URL"], after["NATS_URL"])

	s.godel("down")
	bus, err := url.Parse(before["NATS_URL"])
	require.NoError(t, err)
	squatter, err = net.Listen("tcp", bus.Host)
	require.NoError(t, err)
	defer squatter.Close()
	s.godel("run", "--", "true")
	assert.NotEqual(t, after["NATS_URL"], s.access()["NATS_URL"])
	assert.Equal(t, after["GODEL_URL"], s.access()["GODEL_URL"])
	assert.Len(t, s.lines("ls", "-aq"), 2, "the log is whole")
}

func TestTwoHomesNeverCollide(t *testing.T) {
	t.Parallel()
	one, other := upStack(t), upStack(t)
	for _, name := range []string{"GODEL_URL", "GODEL_TOKEN", "NATS_URL"} {
		assert.NotEqual(t, one.access()[name], other.access()[name])
	}
	mine, theirs := one.spawn("--key", "same"), other.spawn("--key", "same")
	assert.Equal(t, []string{mine}, one.lines("ls", "-q"))
	one.godel("down")
	assert.Equal(t, "alive\n", other.sh(theirs, "echo alive"))
}

func TestUpNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	s.fails(1, "unknown flag: --warm-pol", "up", "--", "--warm-pol", "2")
	s.fails(1, "--max-sandboxes", "up", "--", "--max-sandboxes", "0")
	s.fails(1, "usage: godel up", "up", "scheduler")
	s.fails(1, "address already in use", "up", "--", "--listen", taken.Addr().String())
	s.fails(1, "address already in use", "up", "--", "--nats-listen", taken.Addr().String())
	s.fails(1, "not on loopback", "up", "--", "--listen", "0.0.0.0:0")
	s.with("GODEL_WARM_POOL=many").fails(1, "GODEL_WARM_POOL", "up")
	assert.Contains(t, start(t, s.godeld("gateway")).wait().stderr, "needs --nats-url")
	s.godel("run", "--", "true")
}

// A script's pipe or lock must not live on in the stack that one of its commands started.
func TestTheStackKeepsNoneOfItsStartersFiles(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	command := s.command("up")
	command.ExtraFiles = []*os.File{writer, writer, writer, writer}
	start(t, command).succeed()
	require.NoError(t, writer.Close())
	require.NoError(t, reader.SetReadDeadline(time.Now().Add(patience)))
	_, err = io.ReadAll(reader)
	assert.NoError(t, err)
}

func TestDownKeepsWork(t *testing.T) {
	t.Parallel()
	for name, crashed := range map[string]bool{"running": false, "after kill -9": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			repo, s := gittest.New(t), newStack(t)
			// With other flags than these, a later start would find neither the sandboxes nor their work.
			s.godel("up", "--", "--max-sandboxes", "2", "--node", "desk", "--blob-dir", "saved")
			idle := s.spawn("--repo", repo.Dir)
			s.sh(idle, "echo idle >note")
			job := s.spawn("--repo", repo.Dir, "--", "sh", "-c", "echo job >note; echo written; "+forever)
			await(t, "the job to write", func() bool { return s.godel("logs", job) != "" })
			queued := s.spawn("--no-wait", "--", "true")

			if crashed {
				s.endDaemon(syscall.SIGKILL)
			}
			assert.Empty(t, s.godel("down"))
			assert.Empty(t, s.instances())
			s.fails(1, "godel up", "ls")
			s.godel("down")

			for id, note := range map[string]string{idle: "idle", job: "job"} {
				assert.Equal(t, note, repo.Git("show", s.lines("pull", id)[0]+":note"))
			}
			assert.DirExists(t, filepath.Join(s.dir, "saved"))
			assert.Equal(t, "written\n", s.godel("logs", job))
			assert.Zero(t, s.get(queued).StartedAt)
			assert.Empty(t, s.lines("ls", "-q"))
		})
	}
}

type diagnosis struct {
	Checks []struct {
		Name, Detail string
		OK           bool
	}
	Nodes []api.Node
}

func (s *stack) doctor() diagnosis {
	s.t.Helper()
	found := parse[diagnosis](s.t, s.godel("doctor", "--json"))
	require.Len(s.t, found.Nodes, 1)
	return found
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	s := newStack(t)
	down := s.doctor()
	assert.Contains(t, down.Checks[0].Detail, "not running")
	_, running := s.home.Stack()
	assert.False(t, running, "doctor must start nothing")

	s.godel("up")
	up := s.doctor()
	assert.Contains(t, up.Checks[0].Detail, s.access()["GODEL_URL"])
	assert.Equal(t, down.Checks[1:], up.Checks[1:])
	table := s.godel("doctor")
	for _, name := range []string{"git", "isolation process", "cpu limit", "memory limit", "pids limit", "disk limit"} {
		assert.Regexp(t, `(?m)^(ok|missing) +`+name+` +\S`, table)
	}
	assert.Contains(t, s.godel("doctor", "--apparmor"), "userns")
}

func TestEnvPointsAnotherShellAtTheStack(t *testing.T) {
	t.Parallel()
	server, elsewhere := newStack(t), newStack(t)
	exports, id := server.godel("env"), server.spawn()
	assert.Regexp(t, `^(export [A-Z][A-Z0-9_]*=\S+\n)+$`, exports)
	assert.Equal(t, exports, server.godel("env", "--team", "default"))
	script := exports + `echo "$NATS_URL"; "$0" ls -q`
	assert.Equal(t, server.access()["NATS_URL"]+"\n"+id+"\n", start(t, elsewhere.program("sh", "-ec", script, filepath.Join(programs, "godel"))).succeed())
	assert.NoDirExists(t, string(elsewhere.home))
}

func TestSettingsAreKeptUntilTheyAreChanged(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := newStack(t)
	room := func() int { return s.doctor().Nodes[0].Capacity.Sandboxes }
	s.with("GODEL_MAX_SANDBOXES=7").godel("up", "--", "--snapshot-store", "store")
	s.keep("moment")
	s.godel("down")
	require.NoError(t, os.RemoveAll(s.home.Path("run")))
	s.godel("up")
	assert.Equal(t, 7, room())

	id := s.spawn("--from", "moment", "--", "sh", "-c", untilReleased+"; cat notes")
	before, _ := s.home.Stack()
	s.godel("restart", "--", "--max-sandboxes", "8")
	assert.False(t, before.Process.Alive())
	assert.Equal(t, 8, room())
	s.fails(1, "runs again, with the settings that it had", "restart", "--", "--max-sandboxes", "0")
	s.with("GODEL_LISTEN=bad").fails(1, "runs again, with the settings that it had", "restart")
	s.fails(1, "is not one of the settings that are kept", "restart", "--reset", "max-sandbox")
	assert.Equal(t, 8, room())
	s.godel("restart", "--reset", "max-sandboxes")
	assert.Greater(t, room(), 1000)
	s.release(id)
	s.godel("wait", id)
	assert.Equal(t, "moment\n", s.godel("logs", id), "the job has run through every restart")

	s.godel("down")
	s.fails(1, "is not the store that this installation has used", "up", "--reset", "snapshot-store")
	start(t, s.godeld()).says("serving")
	assert.Equal(t, "moment\n", s.godel("run", "--from", "moment", "--", "cat", "notes"), "a godeld that is started by hand has the settings too")
	s.godel("down")
	assert.Contains(t, start(t, s.with("GODEL_FRESH=true").godeld()).wait().stderr, "is not the store that this installation has used")
}

func TestDoctorFailsWhileAServiceIsMissing(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := newSplit(t, true)
	failing := func() (names []string) {
		ended := s.try("doctor")
		for _, line := range regexp.MustCompile(`(?m)^failing +(\S+)`).FindAllStringSubmatch(ended.stdout, -1) {
			names = append(names, line[1])
		}
		assert.Equal(t, min(len(names), 1), ended.code, ended.stderr)
		return names
	}
	assert.Subset(t, failing(), []string{"audit", "rlm"})
	for _, name := range []string{"audit", "rlm"} {
		start(t, s.service(name)).says("serving")
	}
	await(t, "all to be well", func() bool { return len(failing()) == 0 })

	for _, name := range []string{"scheduler", "billing", "snapshot", "health", "rollout"} {
		s.running[name].kill()
		await(t, name+" to be missed", func() bool { return slices.Contains(failing(), name) })
	}
	s.start("team", "set", "red")
	await(t, "the request to show", func() bool {
		_, scraped := s.call(s.access()["GODEL_TOKEN"], "GET", "/v1/metrics", "")
		return regexp.MustCompile(`(?s)godel_requests_waiting [1-9].*godel_service_up{cell="main",service="scheduler"} 0`).MatchString(scraped)
	})
}

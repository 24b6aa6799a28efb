package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func TestListGetAndRemove(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	assert.JSONEq(t, "[]", s.godel("ls", "--json"))
	red, blue, plain := s.spawn("-l", "colour=red", "-l", "big"), s.spawn("-l", "colour=blue"), s.spawn()

	assert.Equal(t, []string{red, blue, plain}, s.lines("ls", "-q", "--team", "default"))
	assert.Equal(t, []string{red, blue}, s.lines("ls", "-q", "--label", "colour"))
	assert.Equal(t, []string{blue}, s.lines("ls", "-q", "--label", "colour=blue"))
	s.fails(1, "no sandbox matches --label colour=blue --label big", "ls", "-q", "--label", "colour=blue", "--label", "big")
	assert.Regexp(t, `^ID +TEAM +STATE.*\n`+red+` +default +running .* big,colour=red `, s.godel("ls"))
	assert.Regexp(t, `(?m)^memory +2GiB \((enforced|unenforced)\)$`, s.godel("get", red))

	object := parse[map[string]any](t, s.godel("get", red, "--json"))
	assert.Subset(t, object, map[string]any{
		"id": red, "team": "default", "state": "running", "reason": "", "backend": "worktree", "isolation": string(s.isolation), "generation": 1.0,
	})
	assert.Equal(t, []map[string]any{object}, parse[[]map[string]any](t, s.godel("ls", "--json", "--label", "big")))
	assert.Equal(t, object, parse[map[string]any](t, s.godel("wait", "--running", "--json", red)))

	assert.Equal(t, result{}, s.try("rm", "--label", "colour=red"))
	assert.Equal(t, result{}, s.try("rm", "--label", "colour=red"), "the label still matches one that has ended")
	assert.Empty(t, s.lines("ls", "-q", "--label", "colour=red"))
	s.fails(1, "no live sandbox matches", "pause", "--label", "colour=red")
	for _, command := range []string{"ls", "rm", "pause", "resume", "pull", "logs", "diff", "retry", "top", "usage", "migrate --to worktree"} {
		s.fails(1, "matches --label colour=green", append(strings.Fields(command), "--label", "colour=green")...)
	}
	s.fails(api.ExitGodelFailed, "no sandbox matches", "wait", "--label", "colour=green")
	s.fails(1, "there is no sandbox", "events", "nobody", "--follow")
	s.fails(1, "there is no sandbox", "snapshot", "ls", "nobody")
	unmatched := s.try("ls", "--json", "--label", "colour=green")
	assert.Equal(t, result{stdout: "[]\n", stderr: unmatched.stderr, code: 1}, unmatched)
	assert.Equal(t, result{}, s.try("rm", red), "removing twice is no error")
	assert.Equal(t, api.ReasonRequested, s.get(red).Reason)
	assert.Equal(t, []string{blue, plain}, s.lines("ls", "-q"))
	assert.Equal(t, []string{red, blue, plain}, s.lines("ls", "-aq"))

	s.fails(1, "sb-missing", "rm", "sb-missing", blue)
	assert.Equal(t, []string{plain}, s.lines("ls", "-q"), "one bad id must not spare the others")

	stubborn := s.spawn("--", "sh", "-c", `trap "" TERM; echo ready; `+forever)
	s.start("logs", "-f", stubborn).says("ready")
	s.godel("rm", "--force", "--team", "default")
	assert.Equal(t, "SIGKILL", s.get(stubborn).Signal)
	assert.Empty(t, s.lines("ls", "-q"))
}

func kindsOf(facts []api.Event) (kinds []string) {
	for _, fact := range facts {
		kinds = append(kinds, shortName(fact.Type))
	}
	return kinds
}

func TestEvents(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	assert.Empty(t, s.godel("events"))
	s.godel("run", "--label", "early", "--", "echo", "two words")
	early := s.only("early")
	assert.Regexp(t, `(?s)^\S+ \S+  `+early+` +sandbox.queued +echo 'two words'\n.*sandbox.finished +finished exit 0\n$`, s.godel("events"))

	between := time.Now().Format(time.RFC3339Nano)
	assert.Empty(t, s.events("--since", between))
	follower := s.start("events", "--follow", "--json", "--since", between)
	late := s.spawn("--", "true")
	follower.says("sandbox.finished")
	follower.signal(syscall.SIGINT)
	followed := follower.wait()
	assert.Equal(t, result{stdout: followed.stdout, code: 130}, followed)

	facts := s.events(late)
	require.Equal(t, allJobFacts, kindsOf(facts))
	ofSandboxes := func(all []api.Event) []api.Event {
		return slices.DeleteFunc(all, func(fact api.Event) bool { return shortName(fact.Type) == "storage.changed" })
	}
	assert.Equal(t, facts, ofSandboxes(parseEvents(t, followed.stdout)))
	assert.Equal(t, facts, ofSandboxes(s.events("--since", between)))
	assert.Equal(t, append(s.events(early), facts...), ofSandboxes(s.events("--since", "1h", "--team", "default")))

	id := s.spawn()
	s.try("exec", id, "--", "false")
	follower = s.start("events", id, "--follow")
	follower.says("exec.finished")
	follower.says("exit 1")
}

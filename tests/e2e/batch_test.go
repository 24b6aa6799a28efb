package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func contentOf(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(content)
}

func TestABatchIsRunCollectedAndRetried(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s, dir := upStack(t), t.TempDir()
	s.spawn("--name", "base", "--repo", gittest.New(t).Dir)
	tasks := []string{`{"private": "needle"}`, `"` + strings.Repeat("long ", 20_000) + `"`, `"slow"`, `"bad"`}
	file := filepath.Join(dir, "tasks.jsonl")
	require.NoError(t, os.WriteFile(file, []byte("{}\n\n{\"cut\n"), 0o644))
	s.fails(1, "tasks.jsonl:3: this line is not JSON", "fork", "base", "--each", file, "--", "true")
	require.Len(t, s.lines("ls", "-aq"), 1)

	require.NoError(t, os.WriteFile(file, []byte("\uFEFF"+strings.Join(tasks, "\r\n\r\n")), 0o644))
	const work = `test -e out && exit 9; echo "task $GODEL_FORK_INDEX"; mkdir out; printf %s "$GODEL_TASK" >out/task
		case $GODEL_TASK in *slow*) sleep 5;; *bad*) exit 3;; esac; echo done >out/done`
	forked := s.try("fork", "base", "--each", file, "--timeout", "2s", "--retries", "1", "--", "sh", "-c", work)
	label := strings.TrimSpace(forked.stdout)
	require.Regexp(t, `^batch=\w+$`, label)
	require.Equal(t, 1, forked.code)
	assert.Contains(t, forked.stderr, "2 succeeded and 2 failed")
	assert.NotContains(t, s.godel("events", "--json"), "needle")

	failed := parse[[]api.Sandbox](t, s.godel("ls", "--failed", "--json"))
	require.Len(t, failed, 2)
	assert.Equal(t, []any{2, api.ReasonTimeout, 2, 3, 3, 2}, []any{*failed[0].ForkIndex, failed[0].Reason, failed[0].Attempt, *failed[1].ForkIndex, failed[1].ExitCode, failed[1].Attempt})
	assert.Equal(t, "[2] task 2\n[3] task 3\n", s.godel("logs", "--label", label, "--failed"))

	s.godel("rm", "base")
	require.NoError(t, os.Remove(file))
	s.endDaemon(syscall.SIGTERM)
	s.godel("up")
	retried := s.try("retry", "--label", label, "--timeout", "1m")
	assert.Contains(t, retried.stderr, "1 succeeded and 1 failed")
	assert.Equal(t, strings.Fields(retried.stdout)[1:], s.lines("ls", "--failed", "-q", "--label", label))

	waited := s.try("wait", "--label", label, "--json", "--collect", "out/task:"+dir, "--collect", "out/done:"+dir)
	require.Equal(t, 3, waited.code, waited.stderr)
	results := parse[[]api.Sandbox](t, waited.stdout)
	require.Len(t, results, len(tasks))
	for index, result := range results {
		assert.Equal(t, []any{index, index == 3}, []any{*result.ForkIndex, result.Failed})
		assert.Equal(t, tasks[index], contentOf(t, dir, fmt.Sprint(index), "task"))
	}
	assert.FileExists(t, filepath.Join(dir, "2", "done"))
	lacking := s.try("wait", "--label", label, "--collect", "missing:"+dir)
	assert.Equal(t, api.ExitGodelFailed, lacking.code)
	assert.Contains(t, lacking.stderr, results[0].ID+" (task 0)")
	assert.Regexp(t, `^# `+results[0].ID+` \(task 0\)\n out/done +\| +1 \+\n out/task .*\n 2 files changed.*\n# `+results[1].ID, s.godel("diff", "--stat", "--label", label))
}

func TestCollectingAgainFollowsNoLinkAndLosesNothing(t *testing.T) {
	t.Parallel()
	s, dir, outside := upStack(t), t.TempDir(), t.TempDir()
	s.godel("run", "--name", "job", "--", "sh", "-c", `mkdir real; ln -s real out; ln -s "$0" real/sub`, outside)
	s.godel("wait", "job", "--collect", "out:"+dir)
	target, err := os.Readlink(filepath.Join(dir, "job", "out", "sub"))
	require.NoError(t, err)
	require.Equal(t, outside, target)

	s.godel("run", "--name", "job", "--", "sh", "-c", "mkdir -p out/sub; echo new >out/sub/file")
	s.godel("wait", "job", "--collect", "out:"+dir)
	assert.Equal(t, "new\n", contentOf(t, dir, "job", "out", "sub", "file"))
	assert.NoFileExists(t, filepath.Join(outside, "file"))

	s.godel("rm", "--discard", "job")
	assert.Contains(t, s.try("wait", "job", "--collect", "out:"+dir).stderr, "discarded")
	require.DirExists(t, filepath.Join(dir, "job", "out"), "the only copy stays")
	s.godel("run", "--name", "job", "--", "true")
	assert.Equal(t, api.ExitGodelFailed, s.try("wait", "job", "--collect", "out:"+dir).code)
	assert.NoDirExists(t, filepath.Join(dir, "job", "out"))
	assert.Equal(t, "new\n", contentOf(t, dir, "job", "out.stale", "sub", "file"))
}

func TestABatchOfSeveralRequestsOutlivesItsCommand(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	s.godel("team", "set", "default", "--max-sandboxes", "1")
	// So many labels make the server refuse a full request, which is then halved.
	parent := []string{"--name", "base"}
	for index := range 10 {
		parent = append(parent, "--label", fmt.Sprint(index, "=", strings.Repeat("x", 250)))
	}
	s.spawn(parent...)
	const count = api.MaxForks + 10
	var tasks strings.Builder
	for index := range count {
		fmt.Fprintln(&tasks, "task", index)
	}
	file := filepath.Join(t.TempDir(), "tasks.txt")
	require.NoError(t, os.WriteFile(file, []byte(tasks.String()), 0o644))
	args := []string{"fork", "base", "--key", "once", "--each", file, "--", "sh", "-c", `echo "$GODEL_TASK"`}
	forking := s.start(args...)
	forking.says("batch=")
	forking.signal(syscall.SIGHUP)
	interrupted := forking.wait()
	assert.Contains(t, interrupted.stderr, "the tasks go on")
	label := strings.TrimSpace(interrupted.stdout)
	require.Len(t, s.lines("ls", "-q", "--label", label), count)

	s.godel("rm", "base")
	s.godel("team", "set", "default", "--max-sandboxes", "4")
	assert.Equal(t, interrupted.stdout, s.godel(args...), "a repeat with the key only waits")
	results := parse[[]api.Sandbox](t, s.godel("wait", "--label", label, "--json"))
	require.Len(t, results, count)
	for index, result := range results {
		require.Equal(t, fmt.Sprintln("task", index), result.Stdout)
	}
}

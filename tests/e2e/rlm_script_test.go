package e2e

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/modeltest"
	"godel.dev/godel/pkg/api"
)

// nextTurn parts an agent's question into the code of its turns.
const nextTurn = "\n#next\n"

// callCost is what each call of the scripted model costs. About twice as much is reserved for it.
const callCost = api.Dollar / 100

// scripted is a model that runs an agent's question as its code, and has no answer when that runs out.
// To "status N" it replies with that error, to "hold NAME" once NAME is released, and else in capitals.
type scripted struct {
	*modeltest.Server
	holds sync.Map
}

func (m *scripted) hold(name string) chan struct{} {
	held, _ := m.holds.LoadOrStore(name, make(chan struct{}))
	return held.(chan struct{})
}

func (m *scripted) reply(ctx context.Context, request modeltest.Request) modeltest.Reply {
	reply, words := modeltest.Reply{Text: strings.ToUpper(request.Question())}, strings.Fields(request.Question())
	switch turns := strings.Split(request.Question(), nextTurn); {
	case request.IsAgent() && request.Turn() <= len(turns):
		reply = modeltest.Code(turns[request.Turn()-1])
	case request.IsAgent():
		reply.Text = "I give up."
	case words[0] == "status":
		reply.Status, _ = strconv.Atoi(words[1])
	case words[0] == "hold":
		select {
		case <-m.hold(words[1]):
		case <-ctx.Done():
		}
	}
	reply.InputTokens, reply.OutputTokens = 1000, 100
	return reply
}

// calls lists those whose question begins so.
func (m *scripted) calls(start string) []modeltest.Request {
	return slices.DeleteFunc(m.Requests(), func(request modeltest.Request) bool { return !strings.HasPrefix(request.Question(), start) })
}

// newModel serves the default model "lead" by OpenAI's protocol, and "small" by Anthropic's.
func (s *stack) newModel() *scripted {
	s.t.Helper()
	hosttest.Require(s.t, s.isolation == api.IsolationProcess, "process isolation", "`godel doctor` says how to get it")
	hosttest.Require(s.t, s.try("run", "--", "python3", "-V").code == 0, "python3 in a sandbox", "install the package python3")
	m := new(scripted)
	m.Server = modeltest.Start(m.reply)
	s.t.Cleanup(func() {
		m.CloseClientConnections()
		m.Close()
	})
	require.Zero(s.t, s.feed(modeltest.Key+"\n", "secret", "set", "MODEL_KEY").code)
	s.addModel("lead", "--url", m.URL+"/v1", "--default")
	s.addModel("small", "--url", m.URL, "--provider", "anthropic", "--id", "small-2")
	return m
}

func (s *stack) addModel(name string, flags ...string) {
	s.t.Helper()
	s.godel(append([]string{"model", "set", name, "--secret", "MODEL_KEY", "--input-price", "0", "--output-price", "100", "--max-tokens", "200"}, flags...)...)
}

// finishing is code that answers with an expression's value.
func finishing(expression string) string {
	return "\nanswer['content'] = " + expression + "\nanswer['ready'] = True"
}

// catching is code that answers with the error of a statement.
func catching(statement string) string {
	return "try:\n    " + statement + "\nexcept CallError as error:\n    said = f'{error.code}: {error}'" + finishing("said")
}

// child is Python for a child's code as a string.
func child(code string) string { return strconv.Quote(code) }

func (s *stack) write(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	require.NoError(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(s.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func rlmArgs(code string, flags []string) []string {
	return slices.Concat([]string{"rlm", "-q", "--context", "-"}, flags, []string{"--", code})
}

// ask runs code to its end, on the context "small text" unless the flags name another.
func (s *stack) ask(code string, flags ...string) api.RLMRun {
	s.t.Helper()
	ended := s.feed("small text", rlmArgs(code, append(flags, "--json"))...)
	require.NotEmpty(s.t, ended.stdout, ended.stderr)
	run := parse[api.RLMRun](s.t, ended.stdout)
	require.Equal(s.t, run.State == api.RLMSucceeded, ended.code == 0, ended.stderr)
	require.Empty(s.t, parse[[]api.Sandbox](s.t, s.try("ls", "--json", "--label", "rlm="+run.ID).stdout), "no worker outlives its run")
	return run
}

func (s *stack) answer(code string, flags ...string) string {
	s.t.Helper()
	run := s.ask(code, append([]string{"--max-turns", strconv.Itoa(strings.Count(code, nextTurn) + 1)}, flags...)...)
	if run.State != api.RLMSucceeded || run.Answer == "I give up." {
		require.Fail(s.t, "the run has no answer", "%v\n%.6000s", run.Error, s.godel("rlm", "get", run.ID, "1"))
	}
	return run.Answer
}

func (s *stack) begin(code string, flags ...string) string {
	s.t.Helper()
	ended := s.feed("small text", rlmArgs(code, append(flags, "--no-wait"))...)
	require.Regexp(s.t, `^rl-[0-9a-f]+\n$`, ended.stdout, ended.stderr)
	return strings.TrimSpace(ended.stdout)
}

type runWithTree struct {
	api.RLMRun
	Tree []api.RLMAgent
}

func (s *stack) getRun(id string) runWithTree {
	s.t.Helper()
	return parse[runWithTree](s.t, s.godel("rlm", "get", id, "--json"))
}

// outputs lists what each of the first agent's blocks printed.
func (s *stack) outputs(id string) (printed []string) {
	s.t.Helper()
	for _, step := range parse[[]api.RLMStep](s.t, s.godel("rlm", "get", id, "1", "--json")) {
		for _, block := range step.Blocks {
			printed = append(printed, block.Output)
		}
	}
	return printed
}

func (s *stack) awaitCalls(m *scripted, start string, count int) {
	s.t.Helper()
	await(s.t, strconv.Itoa(count)+" calls of "+start, func() bool { return len(m.calls(start)) >= count })
}

// billed is what the ledger has of a run's models.
func (s *stack) billed(id string) (cost api.Money) {
	s.t.Helper()
	for _, row := range parse[[]api.UsageRow](s.t, s.try("usage", "--label", "rlm="+id, "--from", "2020-01-01", "--json").stdout) {
		cost += row.OtherCost
	}
	return cost
}

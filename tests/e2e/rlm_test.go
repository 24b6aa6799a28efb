package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/modeltest"
	"godel.dev/godel/pkg/api"
)

func TestRLM(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	s.fails(1, "an administrator adds one with `godel model set`", "rlm", "--context", s.dir, "why?")
	m := s.newModel()

	s.run("a tree of agents on two protocols", func(t *testing.T, s *stack) {
		s.write("logs/a.log", "acme E1\nglobex E1\n")
		s.write("logs/b/c.log", "acme E2 é")
		s.write("logs/.git/HEAD", "left out")
		leaf := finishing("llm_query('tree ' + context.name if context.name else 'tree ' + str(context))")
		middle := finishing("rlm_agent(" + child(leaf) + ", context.view(0, 4)).text + str(len(context))")
		code := "files = context.files\nprint([file.name for file in files])" + nextTurn +
			"found = rlm_agent_batched(" + child(middle) + ", files)\nby_value = rlm_agent(" + child(finishing("str(context)")) + ", {'k': 'é'}, {'model': 'lead'})" +
			finishing("[[r.text, r.tokens, r.cost, r.children, r.duration > 0, r.error] for r in found + [by_value]]")
		run := s.ask(code, "--context", "logs", "--sub-model", "small", "--no-cache", "--label", "project=x")
		require.JSONEq(t, `[["TREE ACME18", 3300, 0.03, 1, true, null], ["TREE ACME10", 3300, 0.03, 1, true, null], ["{\"k\": \"é\"}", 1100, 0.01, 0, true, null]]`, run.Answer)
		assert.Equal(t, api.RLMUsage{Calls: 9, InputTokens: 9000, OutputTokens: 900, Cost: 9 * callCost}, run.RLMUsage)
		assert.Equal(t, "['a.log', 'b/c.log']\n", s.outputs(run.ID)[0])
		assert.Equal(t, "small-2", m.calls("tree acme")[0].Model)
		assert.Contains(t, m.calls("files =")[1].Last(), "Block 1 printed:\n['a.log'")
		assert.NotContains(t, fmt.Sprint(m.calls("files =")), "globex", "the context is in no prompt")

		var ids, sandboxes []string
		for _, agent := range s.getRun(run.ID).Tree {
			ids, sandboxes = append(ids, agent.ID), append(sandboxes, agent.Sandbox)
		}
		assert.Equal(t, []string{"1", "1.1", "1.1.1", "1.2", "1.2.1", "1.3"}, ids)
		assert.ElementsMatch(t, sandboxes, s.lines("ls", "-aq", "--label", "rlm="+run.ID, "--label", "project=x"), "each has a sandbox of its own")
		assert.Equal(t, run.Cost, s.billed(run.ID))
		assert.Regexp(t, `small\s.*0\.06`, s.godel("usage", "--by", "label:model", "--label", "project=x", "--from", "2020-01-01"))
		assert.Contains(t, s.godel("rlm", "ls"), run.ID)
		s.fails(1, "has no agent", "rlm", "get", run.ID, "1.4")
	})

	s.run("the context is what Python would make of it", func(t *testing.T, s *stack) {
		checks, err := os.ReadFile("testdata/rlm_context.py")
		require.NoError(t, err)
		path := s.write("mixed.txt", s.godel("run", "--", "python3", "-c", string(checks)+"\nimport sys; sys.stdout.buffer.write(generate())"))
		assert.Equal(t, "all the same", s.answer(string(checks)+finishing("check(context)"), "--context", path))
		assert.Equal(t, `[0, "", [], 0, [], []]`, s.answer(finishing("[len(context), context[:9], list(context), context.line_count(), context.chunks(), context.lookup('a')]"), "--context", s.write("empty", "")))
	})

	s.run("the REPL survives its code", func(t *testing.T, s *stack) {
		blocks := []struct{ code, prints string }{
			{"kept = 6 * 7\nkept", "^42\n$"},
			{"import subprocess, os\nprint('a')\nsubprocess.run('echo b; echo c >&2; cat', shell=True)\nos.write(1, b'd\\xff')\nNone", "^a\nb\nc\nd\uFFFD$"},
			{"def f():\n    return 1 / 0\nf()", `(?s)<block 3>.*return 1 / 0.*ZeroDivisionError`},
			{"def (", "SyntaxError"},
			{"print('é' * 3_000_000 + 'end')", `^é+\n\[cut here: the block printed 6,000,004 bytes\]\né+end\n$`},
			{"llm_query = context = answer = 1", `(?s)llm_query is the REPL's own name.*context is.*answer is`},
			{"import sys\nsys.stdout.close()\nsys.exit(3)", "SystemExit: 3"},
			{"context.split()", `no split; str\(context\) is a string`},
			{"from concurrent.futures import ThreadPoolExecutor as Pool\nlist(Pool(8).map(llm_query, 'abcdefgh'))", `^\['A', 'B', 'C', 'D', 'E', 'F', 'G', 'H'\]`},
			{"llm_query.__globals__['link'].ask('read', start=0, stop=99)", "outside this agent's context"},
			{"llm_query('x' * (17 << 20))", "the limit is 16,777,216"},
			{"list(map(len, llm_query_batched([f'{n} ' + 'x' * (9 << 20) for n in range(4)])))", `^\[9437186, 9437186, 9437186, 9437186\]`},
			{"kept, context[:5]", `^\(42, 'small'\)`},
			{"os._exit(9)", "all variables are lost: python3 exited with code 9"},
			{"import os\nfor fd in range(3, 20):\n    try: os.write(fd, b'garbage!' * 9)\n    except OSError: pass", "all variables are lost"},
			{"kept", "NameError"},
		}
		var turns []string
		for _, block := range blocks {
			turns = append(turns, block.code)
		}
		run := s.ask(strings.Join(turns, nextTurn), "--max-turns", fmt.Sprint(len(blocks)+1), "--no-cache")
		printed := s.outputs(run.ID)
		require.Len(t, printed, len(blocks))
		for index, block := range blocks {
			assert.Regexp(t, block.prints, printed[index], block.code)
		}
		assert.Equal(t, "I give up.", run.Answer, "after its turns, a reply is the answer")
		last := m.calls("kept = 6")[len(blocks)+1]
		assert.Contains(t, last.Last(), "Your turns are used up")
	})

	s.run("timeouts", func(t *testing.T, s *stack) {
		id := s.begin(strings.Join([]string{
			"import re\nkept = 1\nwhile True:\n    try: re.match('(a+)+b', 'a' * 99)\n    except Exception: pass",
			"print(kept, llm_query('hold patient'))",
			"import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass",
			finishing("rlm_agent(" + child("llm_query('hold never')") + ", options={'timeout': 0.5}).error"),
		}, nextTurn), "--block-timeout", "3s")
		s.awaitCalls(m, "hold patient", 1)
		// This takes longer than the block may, had its wait counted.
		late := s.ask("llm_query('hold never')", "--timeout", "3100ms")
		assert.Equal(t, api.CodeTimeout, late.Error.Code)
		assert.EqualValues(t, 2, late.Calls, "the call that was cut off is billed too")
		close(m.hold("patient"))
		assert.Equal(t, "timeout: agent 1.1 has no answer after 500ms\n", s.godel("rlm", "wait", id))
		printed := s.outputs(id)
		assert.Contains(t, printed[0], "ran out of time and was interrupted")
		assert.Equal(t, "1 HOLD PATIENT\n", printed[1])
		assert.Contains(t, printed[2], "did not heed an interrupt")
	})

	s.run("limits", func(t *testing.T, s *stack) {
		const descends = "code = str(context)\nr = rlm_agent(code, code)\nanswer.update(content=r.error or '>' + r.text, ready=True)"
		assert.Equal(t, ">>max_depth: an agent at depth 3 can have no children; use llm_query", s.answer(descends, "--context", s.write("itself", descends), "--max-depth", "3"))
		assert.Regexp(t, `^\["1", "1", "\[the child failed: max_breadth`, s.answer(finishing("[str(r) for r in rlm_agent_batched(["+child(finishing("1"))+"] * 3)]"), "--max-breadth", "2"))
		assert.Equal(t, "quota_exceeded: max_calls: the run has made its 5 model calls", s.answer(catching("while True: llm_query('again')"), "--max-calls", "5"))
		assert.Contains(t, s.answer(finishing("rlm_agent('q', options={'budgte': 1}).error")), "budgte")
		assert.Contains(t, s.answer(finishing("rlm_agent("+child("llm_query('one')"+nextTurn+"pass")+", options={'budget': 0.03}).error"), "--no-cache"), "the agent has spent $0.02 of its $0.03")
		assert.Contains(t, s.ask("pass", "--call-budget", "0.015").Error.Message, "this call could cost $0.02, and one may cost $0.015")

		spends := child("llm_query_batched([f'spend {n}' for n in range(50)])")
		run := s.ask("rlm_agent_batched(["+spends+"] * 4)", "--budget", "0.3", "--no-cache")
		assert.Equal(t, "budget", run.Error.Field)
		assert.Equal(t, 29*callCost, run.Cost, "parallel children spend all that is safe, and no more")
		assert.Equal(t, run.Cost, s.billed(run.ID))
		assert.Len(t, slices.Concat(m.calls("spend "), m.calls("llm_query_batched([f'spend"), m.calls("rlm_agent_batched([\"llm_query_batched")), 29)
	})

	s.run("confirmation", func(t *testing.T, s *stack) {
		code := finishing("len(llm_query_batched([f'costly {n}' for n in range(6)]))")
		flags := []string{"--confirm-above", "0.04", "--no-cache", "--context", s.write("any", "text")}
		id := s.begin(code, flags...)
		s.fails(1, "waits for `godel rlm confirm "+id, "rlm", "wait", id)
		assert.Len(t, m.calls("costly"), 2)
		s.godel("rlm", "confirm", id)
		assert.Equal(t, "6\n", s.godel("rlm", "wait", id))
		assert.Equal(t, "6", s.answer(code, append(flags, "--yes")...))

		asked := s.onTerminal(slices.Concat([]string{"rlm"}, flags, []string{code})...)
		asked.shows("running")
		asked.shows("Go on, up to $100? [y/N]")
		asked.press("y\r")
		asked.shows("calls 7 (0 cached), tokens 7700, cost $0.0700")
		asked.exits(0)

		s.godel("volume", "create", "results")
		writes := "open('/out/found', 'w').write('kept')" + finishing("1")
		s.fails(1, "could write to the volume results:/out", rlmArgs(writes, []string{"--volume", "results:/out"})...)
		s.fails(1, "could send data to example.com", rlmArgs(writes, []string{"--allow", "example.com"})...)
		assert.Contains(t, s.outputs(s.ask(writes, "--volume", "results:/out:ro", "--max-turns", "1").ID)[0], "Read-only")
		s.answer(writes, "--volume", "results:/out", "--allow-writes")
		assert.Equal(t, "kept", s.godel("run", "--volume", "results:/out", "--", "cat", "/out/found"))
	})

	s.run("cancelling ends the whole tree", func(t *testing.T, s *stack) {
		code := "rlm_agent_batched([" + child("rlm_agent("+child("llm_query('hold forever')")+")") + "] * 2)"
		running := s.start("rlm", "--no-cache", "--context", s.write("any", "text"), code)
		s.awaitCalls(m, "hold forever", 2)
		running.signal(syscall.SIGINT)
		ended := running.wait()
		assert.Equal(t, 130, ended.code)
		assert.Contains(t, ended.stderr, "canceled after")
		run := s.getRun(parse[[]api.RLMRun](t, s.godel("rlm", "ls", "--json"))[0].ID)
		require.Len(t, run.Tree, 5)
		for _, agent := range run.Tree {
			assert.Equal(t, api.RLMCanceled, agent.State)
			assert.Equal(t, api.Stopped, s.get(agent.Sandbox).State)
		}
		assert.Equal(t, 5*callCost, s.billed(run.ID))
		s.godel("rlm", "cancel", run.ID)
		s.fails(1, "was canceled", "rlm", "wait", run.ID)
	})

	s.run("a quota of one sandbox holds any tree", func(t *testing.T, s *stack) {
		ada := s.newTeam("tight", "--max-sandboxes", "1")
		middle := finishing("''.join(r.text for r in rlm_agent_batched(" + child(finishing("context[:1]")) + ", ['a', 'b']))")
		run := ada.ask("kept = '!'" + finishing("''.join(r.text for r in rlm_agent_batched(["+child(middle)+"] * 2)) + kept"))
		assert.Equal(t, "abab!", run.Answer)
		for _, agent := range ada.getRun(run.ID).Tree[1:] {
			assert.True(t, agent.Borrowed)
		}
	})

	s.run("the cache, retries and the breaker", func(t *testing.T, s *stack) {
		code := finishing("llm_query('remember me')")
		assert.Equal(t, 2*callCost, s.ask(code).Cost)
		assert.Equal(t, api.RLMUsage{Calls: 2, CachedCalls: 1, InputTokens: 1000, OutputTokens: 100, Cost: callCost}, s.ask(code).RLMUsage)
		assert.Equal(t, 2*callCost, s.newTeam("apart").ask(code).Cost)

		s.addModel("shaky", "--url", m.URL, "--provider", "anthropic")
		assert.Contains(t, s.answer(catching("llm_query('status 429 openai')")), "unavailable: model lead: 429 Too Many Requests: STATUS 429")
		assert.Len(t, m.calls("status 429 openai"), 4)
		partly := "try: llm_query_batched(['fine'] + ['status 400'] * 6)\nexcept CallError as error: kept = error.results[:2], error.code" + finishing("kept")
		assert.JSONEq(t, `[["FINE", null], "invalid_request"]`, s.answer(partly, "--sub-model", "shaky"))
		assert.Len(t, m.calls("status 400"), 6, "a bad request is not tried again, and opens no breaker")
		failing := "for _ in range(7):\n    try: llm_query('status 529')\n    except CallError as error: said = str(error)" + finishing("said")
		assert.Contains(t, s.answer(failing, "--sub-model", "shaky"), "has failed 5 times in a row")
		assert.Len(t, m.calls("status 529"), 5*4)
	})

	s.run("keys stay outside", func(t *testing.T, s *stack) {
		looks := "import subprocess" + finishing("subprocess.run('cat /proc/*/environ /proc/*/cmdline; grep -rs sk- /run/godel ~ /tmp /workspace', shell=True, capture_output=True).stdout.count(b'sk-' + b'scripted')")
		assert.Equal(t, "0", s.answer(looks))
		ada := s.newTeam("keyed")
		ada.feed("sk-the-teams-own", "secret", "set", "MODEL_KEY")
		assert.Equal(t, "model lead: 401 Unauthorized: incorrect key: Bearer [the key]", ada.ask("pass").Error.Message)
		ada.feed(modeltest.Key, "secret", "set", "MODEL_KEY", "--host", "api.openai.com")
		assert.Contains(t, ada.ask("pass").Error.Message, "bound to other hosts")
		assert.NotContains(t, s.godel("events", "--json"), modeltest.Key)
		assert.NotEmpty(t, factsOf(ada.events(), "secret.used"))
	})

	s.run("grants and teams", func(t *testing.T, s *stack) {
		secret, granted := s.write("private/plan", "secret"), filepath.Dir(s.write("shared/notes", "notes"))
		require.NoError(t, os.Symlink(secret, filepath.Join(granted, "link")))
		ada, bob := s.newTeam("red", "--repo-root", granted, "--repo-root", string(s.home), "--bucket", "s3://logs/red"), s.newTeam("blue")
		reads := finishing("str(context)")
		run := ada.ask(reads, "--context", granted)
		assert.Equal(t, "notes", run.Answer)
		assert.Equal(t, "ada", s.get(s.only("rlm="+run.ID)).Member)
		for _, context := range []string{filepath.Join(granted, "link"), s.home.Path("secret")} {
			assert.Equal(t, api.CodeForbidden, ada.ask(reads, "--context", context).Error.Code, context)
		}
		for context, cause := range map[string]string{secret: "repo_roots", "s3://logs/redder": "buckets", "s3://logs/red/../blue": "no ..", "s3://logs/red/a?region=x": "no ?", "ftp://a/b": "neither"} {
			ada.fails(1, cause, "rlm", "--context", context, reads)
		}
		assert.Contains(t, s.ask(reads, "--context", "missing").Error.Message, "there is no "+s.dir)
		for _, command := range [][]string{{"get", run.ID}, {"get", run.ID, "1"}, {"wait", "-q", run.ID}, {"cancel", run.ID}, {"confirm", run.ID}} {
			bob.fails(1, "there is no run", append([]string{"rlm"}, command...)...)
			ada.as("--agent", "helper").fails(1, "there is no run", append([]string{"rlm"}, command...)...)
		}
		assert.Equal(t, "[]\n", bob.godel("rlm", "ls", "--json"))

		s.addModel("reds", "--url", m.URL+"/v1", "--teams", "red")
		assert.NotContains(t, bob.godel("model", "ls"), "reds")
		assert.NotContains(t, ada.godel("model", "ls"), m.URL)
		bob.fails(1, `there is no model "reds"`, rlmArgs(reads, []string{"--model", "reds"})...)
		ada.fails(1, "only an admin", "model", "rm", "reds")
		s.godel("model", "rm", "reds")
		ada.fails(1, `there is no model "reds"`, rlmArgs(reads, []string{"--model", "reds"})...)
		ada.fails(1, "never run unconfined", rlmArgs(reads, []string{"--isolation", "none"})...)

		id := ada.begin("llm_query('hold revoked')")
		s.awaitCalls(m, "hold revoked", 1)
		s.godel("token", "revoke", ada.caller().Token)
		s.fails(1, "the token that began the run", "rlm", "wait", id)
		assert.Empty(t, s.lines("ls", "-q", "--team", "red"))

		poor := s.newTeam("poor", "--budget", "0.02")
		assert.Contains(t, poor.ask("llm_query('over'); llm_query('hold poor')").Error.Message, "team poor has spent its budget")
		poor.fails(1, "has spent its budget", rlmArgs(reads, nil)...)
	})

	s.run("a source that changes is an error", func(t *testing.T, s *stack) {
		for name, after := range map[string]string{"read": "try: context[:]\nexcept BaseException: llm_query('went on')", "unread": "pass"} {
			id := s.begin("llm_query('hold "+name+"')\n"+after+finishing("1"), "--context", s.write(name, "before"))
			s.awaitCalls(m, "hold "+name, 1)
			s.write(name, "after!")
			close(m.hold(name))
			s.fails(1, `"`+name+`" has changed`, "rlm", "wait", id)
		}
		assert.Empty(t, m.calls("went on"))
	})

	s.run("a lost worker is replaced", func(t *testing.T, s *stack) {
		id := s.begin("kept = llm_query('before the loss')\nllm_query('status 400 once')"+finishing("'too early'")+nextTurn+"llm_query('hold lost')"+finishing("kept"), "--no-cache")
		s.awaitCalls(m, "hold lost", 1)
		s.godel("rm", "-f", s.only("rlm="+id))
		s.awaitCalls(m, "hold lost", 2)
		close(m.hold("lost"))
		assert.Equal(t, "BEFORE THE LOSS\n", s.godel("rlm", "wait", id))
		assert.Len(t, m.calls("before the loss"), 1)
		assert.Len(t, m.calls("status 400 once"), 1, "a call that failed fails again, without being made")
	})

	s.run("templates and long answers", func(t *testing.T, s *stack) {
		ada := s.newTeam("built")
		ada.godel("template", "build", "rlm", "--setup", "echo 'value = 42' > /workspace/shipped.py")
		assert.Equal(t, "42", ada.answer("import shipped"+finishing("shipped.value")))
		assert.Contains(t, m.calls("import shipped")[0].System, "numpy, pandas and regex")
		ada.godel("template", "build", "bare", "-e", "PATH=/nowhere")
		assert.Contains(t, ada.ask("pass", "--template", "bare").Error.Message, "needs Python 3.8 or later")
		ada.fails(1, "there is no template", rlmArgs("pass", []string{"--template", "absent"})...)
		assert.Equal(t, strings.Repeat("€", 100_000), s.answer(finishing("'€' * 100_000")))
		assert.Equal(t, "SMALL TEXT\n\nWHY?", s.ask("why?", "--plain").Answer)
	})

	s.run("by events", func(t *testing.T, s *stack) {
		u := s.upstream()
		request := fmt.Appendf(nil, `{"specversion":"1.0","id":"q-1","source":"/ci","type":"dev.godel.rlm.v1","data":{"text":"from upstream","query":%s}}`, literal(finishing("context[5:]")))
		u.publish("godel.request.default.rlm", request)
		fact, _ := u.answer("q-1", "rlm.finished")
		var run api.RLMRun
		require.NoError(t, fact.DataAs(&run))
		assert.Equal(t, []any{"upstream", "service", callCost}, []any{run.Answer, run.Member, run.Cost})
		u.answer("q-1", "usage.recorded")
		u.publish("godel.request.default.rlm", request)
		_, repeated := u.answer("q-1", "rlm.repeated")
		assert.Equal(t, run.ID, repeated.ID)
		assert.Equal(t, "upstream", s.gateway().call("GET", "/v1/rlm/"+run.ID+"/answer", "").body)
		assert.Equal(t, http.StatusBadRequest, s.gateway().call("POST", "/v1/rlm", `{"query":" "}`).status)
	})
}

// resumable has finished a child and a call, and has another child under way, when it waits for "hold NAME".
func resumable(name string) string {
	second := "own = llm_query('" + name + " child')" + nextTurn + finishing("own + llm_query('hold "+name+"')[:4]")
	return "kept = llm_query('" + name + " first') + rlm_agent(" + child(finishing("1")) + ").text[:0]" +
		nextTurn + finishing("kept + rlm_agent("+child(second)+", context).text")
}

func TestRLMResumes(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	m := s.newModel()
	for name, interrupt := range map[string]func(){
		"killed": func() { s.endDaemon(syscall.SIGKILL) },
		"down":   func() { s.godel("down", "--grace", "0") },
	} {
		before := len(m.Requests())
		id := s.begin(resumable(name), "--no-cache", "--context", s.write("context", "text"))
		s.awaitCalls(m, "hold "+name, 1)
		interrupt()
		close(m.hold(name))
		s.godel("up")
		run := parse[api.RLMRun](t, s.godel("rlm", "wait", id, "--json"))
		assert.Equal(t, strings.ToUpper(name+" first"+name+" childhold"), run.Answer)
		assert.Equal(t, []int{3, 8}, []int{run.Agents, run.Calls})
		assert.Len(t, m.Requests()[before:], 7+len(m.calls("hold "+name)), "only the call that was cut off is made again")
		assert.Equal(t, 8*callCost, s.billed(id))
		assert.Empty(t, s.lines("ls", "-q"))
	}
}

func TestRLMReplicaTakesOver(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := newSplit(t, true)
	m := s.newModel()
	id := s.begin(resumable("split"), "--no-cache")
	assert.Equal(t, api.RLMQueued, s.getRun(id).State)
	first := start(t, s.service("rlm"))
	s.awaitCalls(m, "hold split", 1)
	command := s.service("rlm")
	command.Args = append(command.Args, "--gateway-url", s.access()["GODEL_URL"])
	start(t, command).says("serving")
	assert.Equal(t, "1", s.answer(finishing("1")))
	first.kill()
	close(m.hold("split"))
	assert.Equal(t, "SPLIT FIRSTSPLIT CHILDHOLD\n", s.godel("rlm", "wait", id))
	assert.Len(t, m.calls("split "), 2)
	assert.Equal(t, 8*callCost, s.billed(id))
}

func TestRLMInTheConsole(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	b, s := newChromium(t), upStack(t)
	m := s.newModel()
	p := s.console(b)
	p.goTo("a", "Recursive agents")
	p.shows("main", "No runs")
	leaf := "print('" + markup + "', context[:5])" + nextTurn + "1 / 0" + nextTurn + finishing("llm_query('hold console')")
	id := s.begin("parts = rlm_agent_batched("+child(leaf)+", [context, context])"+finishing("'"+markup+"' + parts[0].text"), "--confirm-above", "0.05", "--no-cache")
	p.shows("tbody tr", id, "Waiting")
	p.picture("runs")
	p.activate("a", id)
	p.activate("button", "Confirm…")
	p.activate("dialog button", "Confirm")
	p.hasCount("tr[data-depth='1']", 2)
	p.activate("a", "1.2")
	p.shows(".printed", markup+" small", "ZeroDivisionError")
	p.shows(".steps", "Turn 3", "llm_query('hold console')", "Running for")
	p.picture("run")
	close(m.hold("console"))
	p.shows(".answer", markup+"HOLD CONSOLE")
	p.shows(".facts", "$0.0900 of $100")
	p.hasCount("marquee", 0)

	p.eval("location.hash = '#/rlm/" + s.begin("llm_query('hold never')") + "'")
	p.activate("button", "End run…")
	p.activate("dialog button", "End run")
	p.shows(".heading .badge", "Canceled")
}

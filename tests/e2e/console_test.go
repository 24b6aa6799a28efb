package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// markup would show as an element of its own if it were ever parsed.
const markup = "<marquee>moving</marquee>"

func (s *stack) consoleLink(args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(s.godel(append([]string{"console", "--print"}, args...)...))
}

// console is a new tab, signed in as the stack's user.
func (s *stack) console(b *chromium, args ...string) *tab {
	s.t.Helper()
	p := b.newTab(s.t)
	p.visit(s.consoleLink(args...))
	p.shows(".link", "Live")
	p.shows("h1", "")
	return p
}

func (p *tab) goTo(key, title string) {
	p.t.Helper()
	p.press("g", key)
	p.shows("h1", title)
}

func TestConsole(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	whole := newTwoBackends(t)
	s, b := whole.stack, newChromium(t)
	s.godel("team", "set", "default", "--backends", "worktree,spare")

	s.run("signing in and out", func(t *testing.T, s *stack) {
		p := b.newTab(t)
		opener := filepath.Join(s.dir, "opener")
		require.NoError(t, os.WriteFile(opener+".sh", []byte("#!/bin/sh\necho \"$1\" > opening && mv opening opened\n"), 0o644))
		// A copy by another process is never open for writing in one that this test forks.
		start(t, s.program("install", opener+".sh", opener)).succeed()
		assert.Empty(t, s.with("BROWSER="+opener).godel("console"))
		var link string
		await(t, "the browser to be opened", func() bool {
			opened, err := os.ReadFile(filepath.Join(s.dir, "opened"))
			link = strings.TrimSpace(string(opened))
			return err == nil
		})
		assert.Contains(t, s.godel("console"), "/console/enter#", "without a display the link is printed")
		s.fails(1, "there is no sandbox", "console", "sb-0")
		access := s.access()
		assert.NotContains(t, link, access["GODEL_TOKEN"])

		p.visit(link)
		p.shows("main", "No sandboxes yet")
		p.picture("empty")
		assert.Equal(t, access["GODEL_URL"]+"/console/#/", p.eval("location.href"))
		for _, entry := range p.send("Page.getNavigationHistory", nil)["entries"].([]any) {
			assert.NotContains(t, entry.(object)["url"], "enter")
		}
		assert.Empty(t, p.send("Network.getCookies", nil)["cookies"])
		for key, text := range map[string]string{"q": "Nothing is waiting", "t": "No forks", "s": "Nothing spent", "r": "No rollouts"} {
			p.press("g", key)
			p.shows("main", text)
		}
		p.press("?")
		p.shows("dialog", "Leave the terminal")
		p.press("Escape")

		p.activate("button", "Sign out")
		p.shows("h1", "Sign in")
		p.visit(link)
		p.shows("[role=alert]", "The link was used already")
		p.picture("sign-in")
		p.activate("input", "")
		p.enter("wrong")
		p.shows("[role=alert]", "The token is missing or wrong")
		p.eval("document.activeElement.select()")
		p.enter(access["GODEL_TOKEN"])
		p.shows(".who", "admin of all teams")
		assert.NotContains(t, p.eval("JSON.stringify([localStorage, sessionStorage, location.href])"), access["GODEL_TOKEN"])
	})

	s.run("a job that timed out has failed", func(t *testing.T, s *stack) {
		require.Equal(t, api.ExitTimeout, s.try("run", "--name", "late", "--timeout", "100ms", "--", "sleep", "600").code)
		p := s.console(b)
		p.activate("button", "Failed")
		p.shows("tbody tr", s.get("late").ID, "late")
		p.shows("tbody .badge.bad", "Timeout")
	})

	s.run("a sandbox", func(t *testing.T, s *stack) {
		repo := gittest.New(t)
		repo.Commit("retry.go", "package retry\n\nconst attempts = 1\n")
		p := s.console(b)
		id := s.spawn("--repo", repo.Dir, "--branch", "fix-retries", "--label", "note="+markup, "--", "sh", "-c",
			`sed -i s/1/3/ retry.go; echo "$0" > '<marquee>.txt'; printf '\033[32m%s\033[0m\n10%%\r100%%\n' "$0"; echo oops >&2; `+untilReleased+"; echo over; exit 3", markup)
		p.shows("tbody tr", id, "Running", "note="+markup)
		p.hasCount("marquee", 0)
		p.press("j", "Enter")
		p.shows("h1", id)
		s.godel("exec", id, "--", "echo", markup)
		s.godel("cp", id+":/workspace/retry.go", "-")
		p.shows(".timeline li", "Queued", "Running", "File read /workspace/retry.go", "Command ended with exit code 0 echo '"+markup+"'")
		p.hasCount("marquee", 0)
		p.picture("timeline")

		p.press("2")
		p.shows(".output", markup+"\n100%\n")
		p.shows(".stderr", "oops")
		p.hasCount("marquee", 0)
		p.picture("output")
		p.press("3")
		p.shows("summary", "<marquee>.txt")
		p.shows(".added", "+const attempts = 3", "+"+markup)
		p.shows(".removed", "-const attempts = 1")
		p.hasCount("marquee", 0)
		p.picture("diff")
		p.press("4")
		p.shows(".chart:has(polyline)", "CPU", "Memory", "Disk I/O", "Network in")
		assert.Regexp(t, `Memory\s+[1-9][\d.]* [KM]iB\s+of 2 GiB`, p.text(".charts"))
		p.picture("resources")

		p.press("5")
		p.activate("button", "Open a shell")
		p.until("document.activeElement.matches('.xterm textarea')")
		p.enter(`printf '\033[38;2;1;200;3m%s\033[0m\n' $((6*7))é; echo typed > typed; sh -c 'echo $((7*7)); exec sleep 600'`)
		p.shows(".xterm-rows", "42é", "49")
		p.until("getComputedStyle(" + finding(".xterm-rows span", "42") + ").color === 'rgb(1, 200, 3)'")
		assert.Equal(t, "typed\n", s.sh(id, "cat typed"))
		p.press("Ctrl+c")
		p.shows(".xterm-rows", "^C")
		p.enter(`was=$(stty size); echo $((8*8)); while [ "$(stty size)" = "$was" ]; do sleep 0.1; done; echo $((9*9))resized`)
		p.shows(".xterm-rows", "64")
		p.picture("terminal")
		p.send("Emulation.setDeviceMetricsOverride", object{"width": 1180, "height": 900, "deviceScaleFactor": 1, "mobile": false})
		p.shows(".xterm-rows", "81resized")
		p.press("Ctrl+]", "6")
		p.shows("main", "No forks")
		p.activate("button", "Fork")
		p.hasCount("tr[data-depth='1']", 1)
		p.hasCount("[aria-busy=true]", 0)
		p.press("5")
		p.shows(".xterm-rows", "81resized")

		p.goTo("t", "Fork tree")
		shells := func() (live int) {
			for _, process := range decode[[]api.Process](t, http.StatusOK, s.gateway().call("GET", "/v1/sandboxes/"+id+"/processes", "")) {
				if process.Tag == "console" && process.Exit == nil {
					live++
				}
			}
			return live
		}
		await(t, "the shell to end with its page", func() bool { return shells() == 0 })
		child := p.text("tr[data-depth='1'] a")
		grandchildren := s.lines("fork", child, "-n", "2")
		p.shows("tr[data-depth='2']", grandchildren...)
		p.picture("forks")

		p.activate("a", id)
		p.activate("a", "Output")
		p.shows(".output", "oops")
		s.release(id)
		p.shows(".output", "over")
		p.shows(".heading", "Exit 3")
		p.press("3")
		p.shows(".added", "+typed")

		p.eval("location.hash = '#/sandboxes/" + child + "'")
		p.activate("button", "Pause")
		p.shows(".heading .badge", "Paused")
		p.activate("button", "Stop…")
		p.activate("dialog button", "Stop")
		s.awaitState(child, api.Stopped)
	})

	s.run("long output", func(t *testing.T, s *stack) {
		id := s.spawn("--", "seq", "200000")
		s.godel("wait", id)
		p := s.console(b, id)
		p.press("2")
		p.shows(".output", "199999\n200000\n")
		p.shows(".note", "This is the end of 1.2 MiB")
		assert.LessOrEqual(t, len(p.text(".output")), 256<<10)
	})

	s.run("teams, roles and spend", func(t *testing.T, s *stack) {
		others := s.spawn()
		ada := s.newTeam("red", "--max-sandboxes", "1", "--budget", "100", "--backends", "worktree")
		own, waiting := ada.spawn(), ada.spawn("--no-wait")
		ada.godel("usage", "add", "model-tokens", "--cost", "85")
		viewer := s.as("--team", "red", "--user", "auditor", "--role", "viewer")
		p := viewer.console(b, own)
		p.shows("h1", own)
		assert.NotContains(t, p.text(".heading"), "Stop")
		p.press("5")
		p.shows("main", "A viewer cannot open a terminal")
		refused := fmt.Sprintf(`import("./api.js").then(api => api.call("/v1/sandboxes/%s/pause", {method: "POST"})).catch(fault => fault.code)`, own)
		assert.Equal(t, "forbidden", p.eval(refused))
		p.eval("location.hash = '#/sandboxes/" + others + "'")
		p.shows("main", "There is no such sandbox")

		p.goTo("f", "Fleet")
		p.hasCount("tbody tr", 2)
		p.goTo("q", "Queue")
		p.shows("tbody tr", waiting, "Room in the quota of team red, whose max_sandboxes is 1")
		p.picture("queue")
		p.goTo("s", "Spend")
		p.shows("tbody tr", "$85.00", "$100.00", "85%")
		p.hasCount("tbody tr", 1)
		p.picture("spend")

		await(t, "the link to be in the log", func() bool {
			return slices.ContainsFunc(factsOf(s.events(), "credentials.read"), func(fact api.Event) bool { return fact.Actor == "auditor" })
		})
		s.godel("token", "revoke", viewer.caller().Token)
		p.shows("h1", "Sign in")
		s.godel("rm", "-f", waiting)
		s.godel("rm", "-f", own)
	})

	s.run("backends and rollouts", func(_ *testing.T, s *stack) {
		p := s.console(b)
		p.goTo("b", "Backends")
		p.shows("section", "Breaker closed", "Ready")
		whole.failSpare(outage)
		s.godel("team", "set", "default", "--backends", "spare,worktree")
		for range 5 {
			s.godel("run", "--", "true")
		}
		p.shows("section", "Breaker open for default")
		p.picture("backends")

		s.godel("team", "set", "blue")
		id := strings.TrimSpace(s.godel("rollout", "start", "--team", "blue", "--from", "worktree", "--to", "spare"))
		p.goTo("r", "Rollouts")
		p.shows("section", "worktree → spare", id)
		p.activate("button", "Promote…")
		p.activate("dialog button", "Promote")
		p.shows("[aria-current=step]", "5%")
		p.picture("rollouts")
		p.activate("button", "Pause")
		s.awaitRollout(id, api.RolloutPaused)
	})

	s.run("other sites", func(t *testing.T, s *stack) {
		// Like a preview, this is on another port of the gateway's host.
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Empty(t, r.Header.Get("Cookie")+r.Header.Get("Authorization"))
			fmt.Fprint(w, "<h1>Another site</h1>")
		}))
		defer other.Close()
		p, home := s.console(b), s.access()["GODEL_URL"]+"/console/"
		p.visit(other.URL)
		p.shows("h1", "Another site")
		assert.Equal(t, "TypeError", p.eval(`fetch(`+literal(home+"api/v1/caller")+`, {credentials: "include"}).catch(error => error.name)`))
		p.eval("location = " + literal(s.consoleLink()))
		p.shows("body", "another site's page made this request")
		p.visit(other.URL)
		p.shows("h1", "Another site")
		p.eval("location = " + literal(home+"#/queue"))
		p.shows("h1", "Queue")
	})
}

func TestConsoleWithAThousandSandboxesAndARestart(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	b, s := newChromium(t), upStack(t)
	s.godel("team", "set", "default", "--max-sandboxes", "1")
	first := s.spawn()
	p := s.console(b)
	access := s.access()
	server := client.New(access["GODEL_URL"], access["GODEL_TOKEN"])
	defer server.Close()
	var spawns errgroup.Group
	spawns.SetLimit(32)
	for number := range 1000 {
		spawns.Go(func() error {
			request := api.Spawn{Isolation: s.isolation, Label: map[string]string{"task": fmt.Sprintf("%04d", number)}}
			_, err := server.Spawn(t.Context(), request, client.SpawnOptions{NoWait: true})
			return err
		})
	}
	require.NoError(t, spawns.Wait())
	p.shows(".pager", "1–100 of 1,001")
	p.hasCount("tbody tr", 100)
	p.picture("thousand")
	p.press("]")
	p.shows(".pager", "101–200")
	p.press("/")
	p.send("Input.insertText", object{"text": "task=0777"})
	p.hasCount("tbody tr", 1)
	p.press("Enter", "Enter")
	p.shows(".notice", "in its team's queue")
	id := p.text("h1")

	shell := s.console(b, first)
	shell.press("5")
	shell.activate("button", "Open a shell")
	shell.until("document.activeElement.matches('.xterm textarea')")
	shell.enter("kept=$((6*7)); echo set $kept")
	shell.shows(".xterm-rows", "set 42")

	s.endDaemon(syscall.SIGKILL)
	shell.shows("[role=alert]", "trying again")
	p.shows("[role=alert]", "The connection to the gateway is lost")
	p.picture("lost")
	s.godel("up")
	p.shows(".link", "Live")
	shell.hasCount("[role=alert]", 0)
	shell.enter("echo still $kept; exit 7")
	shell.shows("main", "still 42", "The shell has ended with exit code 7")
	s.godel("rm", id)
	p.shows(".heading .badge", "Stopped")
	p.shows(".timeline li", "Stopped")
	assert.Equal(t, 1, strings.Count(p.text(".timeline"), "Queued"), "the timeline carries on where it broke off")
	p.goTo("q", "Queue")
	p.shows(".pager", "of 999")
	// None must start when the first one goes.
	s.godel("rm", "-f", "--label", "task")
	p.shows("main", "Nothing is waiting")
	s.godel("rm", "-f", first)
}

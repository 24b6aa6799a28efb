package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

const detachKeys = "\x1cd"

// answers has the shell compute what it prints, so that the echo of the keys cannot pass for it.
func (t *terminal) answers(number int) {
	t.t.Helper()
	t.press(fmt.Sprintf("echo answer $((%d+1))\r", number-1))
	t.shows(fmt.Sprint("answer ", number))
}

func TestAttach(t *testing.T) {
	t.Parallel()
	s := newStack(t)

	s.run("a job and the stack that it started outlive their terminal", func(_ *testing.T, s *stack) {
		first := s.onTerminal("spawn", "-it", "--name", "fix")
		first.answers(42)
		first.hangUp()
		second, third := s.onTerminal("attach", "fix"), s.onTerminal("attach", "fix", "--detach-keys", "ctrl-p,q")
		second.shows("answer 42")
		third.answers(43)
		second.shows("answer 43")
		third.press("\x10q")
		third.exits(0)
		third.shows("godel attach fix")

		s.godel("restart")
		second.answers(44)
		s.endDaemon(syscall.SIGKILL)
		second.shows("trying again")
		s.godel("up")
		second.answers(45)
		second.press("exit 7\r")
		second.exits(7)
		s.fails(7, "with exit code 7", "attach", "fix")
	})

	s.run("run goes on without its terminal", func(_ *testing.T, s *stack) {
		run := s.onTerminal("run", "-it", "--name", "ran")
		run.answers(42)
		run.hangUp()
		back := s.onTerminal("attach", "ran")
		back.answers(43)
		s.godel("kill", "ran")
		back.exits(128 + int(syscall.SIGHUP))
	})

	s.run("a shell goes on without its terminal, but not after SIGTERM", func(t *testing.T, s *stack) {
		id := s.spawn()
		s.fails(125, "no command runs", "attach", id)
		closed, left, ended := s.onTerminal("shell", id), s.onTerminal("shell", id), s.onTerminal("shell", id)
		closed.answers(41)
		left.answers(42)
		ended.answers(43)
		closed.hangUp()
		left.press(detachKeys)
		left.exits(0)
		ended.signal(syscall.SIGTERM)
		ended.exits(128 + int(syscall.SIGTERM))
		s.fails(125, "several commands", "attach", id)
		shells := parse[[]api.SystemProcess](t, s.godel("ps", id, "--json"))
		require.Len(t, shells, 2)
		s.godel("kill", id, shells[0].Process)
		await(t, "one shell to end", func() bool { return len(parse[[]api.SystemProcess](t, s.godel("ps", id, "--json"))) == 1 })
		back := s.onTerminal("attach", id)
		back.press("exit 3\r")
		back.exits(3)
	})

	s.run("without a terminal", func(t *testing.T, s *stack) {
		job := s.spawn("-it", "--", "sh", "-c", `read -r line; echo "got $line"; exit 4`)
		ended := s.feed("typed\n", "attach", job)
		assert.Equal(t, 4, ended.code)
		assert.Contains(t, ended.stdout, "got typed")

		id := s.spawn()
		s.godel("exec", id, "-d", "--", "sh", "-c", counting)
		interrupted := s.start("attach", id)
		interrupted.saysMore()
		interrupted.signal(syscall.SIGINT)
		assert.Equal(t, 130, interrupted.wait().code)
		following := s.start("attach", id)
		following.saysMore()
		s.release(id)
		assertCounted(t, following.succeed())
		s.fails(125, "usage", "run")
		s.fails(125, "is not a key", "attach", id, "--detach-keys", "alt-x")
	})

	s.run("ps and kill", func(t *testing.T, s *stack) {
		id := s.spawn()
		command := s.lines("exec", id, "-d", "--", "sh", "-c", "sleep 901 & sleep 902 & wait")[0]
		var listed []api.SystemProcess
		find := func(word string) int {
			listed = parse[[]api.SystemProcess](t, s.godel("ps", id, "--json"))
			return slices.IndexFunc(listed, func(process api.SystemProcess) bool { return slices.Contains(process.Command, word) })
		}
		await(t, "both children", func() bool { return find("902") >= 0 && find("901") >= 0 })
		assert.Regexp(t, command+` +\d+ .* sleep 901\n`, s.godel("ps", id))
		first := find("901")
		s.godel("kill", id, strconv.Itoa(listed[first].PID))
		await(t, "one child to end", func() bool { return find("901") < 0 })
		assert.Len(t, listed, 2)
		s.fails(1, "is not a signal", "kill", id, command, "-s", "SOFTLY")
		s.fails(1, "godel ps", "kill", id, "1")
		s.fails(1, "has no job", "kill", id)
		s.godel("kill", id, command, "-s", "KILL")
		await(t, "all to end", func() bool { return find("902") < 0 && len(listed) == 0 })

		viewer := s.as("--role", "viewer")
		viewer.fails(1, "a viewer cannot", "ps", id)
		viewer.fails(125, "a viewer cannot", "attach", s.spawn("-it"))
	})
}

// tmux is a terminal emulator that runs a shell with godel on its PATH.
type tmux struct {
	*stack
	name string
}

func (s *stack) inTmux(name string, rows, cols int) tmux {
	window := tmux{s.with("PATH="+programs+":"+os.Getenv("PATH"), "LC_ALL=C.UTF-8"), name}
	window.call("new-session", "-d", "-x", strconv.Itoa(cols), "-y", strconv.Itoa(rows), "PS1='local> ' exec sh")
	s.t.Cleanup(func() { startUnowned(s.t, window.tmux("kill-server")).wait() })
	return window
}

func (w tmux) tmux(args ...string) *exec.Cmd {
	return w.program("tmux", append([]string{"-u", "-f", os.DevNull, "-S", filepath.Join(w.dir, w.name)}, args...)...)
}

func (w tmux) call(args ...string) string {
	w.t.Helper()
	return start(w.t, w.tmux(args...)).succeed()
}

// view is the text with its styles, and then the modes: alternate screen, cursor, mouse and cursor keys.
func (w tmux) view() string {
	return w.call("capture-pane", "-p", "-e", ";", "display-message", "-p", "at #{cursor_x},#{cursor_y} modes #{alternate_on}#{cursor_flag}#{mouse_any_flag}#{keypad_cursor_flag}")
}

func (w tmux) shows(texts ...string) (view string) {
	w.t.Helper()
	defer func() {
		if w.t.Failed() {
			w.t.Log(view)
		}
	}()
	await(w.t, fmt.Sprintf("tmux to show %q", texts), func() bool {
		view = w.view()
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(view, text) })
	})
	return view
}

func TestAttachAsTmuxShowsIt(t *testing.T) {
	hosttest.RequireProgram(t, "tmux", "tmux")
	t.Parallel()
	s := upStack(t)
	// It draws once, so the screen after an attach cannot be its own doing.
	id := s.spawn("-it", "--", "sh", "-c", `echo waiting; read -r line; seq 30; echo below the editor
printf '\033[?1049h\033[?25l\033[?1000h\033[?1h\033[2J\033[3;5H\033[1;44m世界 %s\033[m\033[6;1H' "$(stty size)"
read -r line; printf '\033[8;1Hnow %s' "$(stty size)"; read -r line; exit 5`)
	first := s.inTmux("first", 12, 60)
	first.call("send-keys", "godel attach "+id, "Enter")
	first.shows("waiting")
	first.call("send-keys", "Enter")
	before := first.shows("世界 12 60", "at 0,5 modes 1011")
	first.call("send-keys", `C-\`, "d")
	first.shows("30\nbelow the editor\n", "local>", "modes 0100")

	second := s.inTmux("second", 12, 60)
	second.call("send-keys", "godel attach "+id, "Enter")
	assert.Equal(t, before, second.shows("modes 1011"))
	second.call("kill-server")

	third := s.inTmux("third", 20, 70)
	third.call("send-keys", "godel attach "+id+"; echo code $?", "Enter")
	third.shows("世界 12 60", "modes 1011")
	third.call("send-keys", "Enter")
	third.shows("now 20 70")
	third.call("send-keys", "Enter")
	third.shows("below the editor\ncode 5\n", "modes 0100")
}

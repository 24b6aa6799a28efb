package vt

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

func written(rows, cols int, output string) *Terminal {
	t := New(rows, cols)
	_, _ = t.Write([]byte(output))
	return t
}

// text is the screen with its styles, a line for each row.
func (t *Terminal) text() string {
	var rows []string
	for _, l := range t.screen.lines {
		rows = append(rows, strings.TrimRight(string(appendCells(nil, l.used(), 0)), " "))
	}
	return strings.TrimRight(strings.Join(rows, "\n"), "\n")
}

func (t *Terminal) state() string {
	return fmt.Sprintf("%q %+v %v %+v %d-%d %v", t.text(), t.screen.cursor, t.screen.keyboards, t.modes.appendTo(nil, false), t.top, t.bottom, t.screen == &t.main)
}

var pieces = []string{
	"a", "word ", "a longer run of text", "\r\n", "\r\n", "\n", "\r", "\b", "\t", "世界", "e\u0301", "😀", "\xff", "\xe4\xb8",
	"\x1b[A", "\x1b[2B", "\x1b[3C", "\x1b[D", "\x1b[H", "\x1b[3;7H", "\x1b[99;99H", "\x1b[5G", "\x1b[2d", "\x1b7", "\x1b8", "\x1bM", "\x1b[Z",
	"\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b[J", "\x1b[1J", "\x1b[3X", "\x1b[2@", "\x1b[2P", "\x1b[L", "\x1b[M", "\x1b[S", "\x1b[T", "\x1b[3b",
	"\x1b[m", "\x1b[1;31m", "\x1b[44m", "\x1b[38;5;200m", "\x1b[48:2::1:2:3m", "\x1b[4:3m", "\x1b[22;39m", "\x1b(0", "\x1b(B",
	"\x1b[2;4r", "\x1b[1;3r", "\x1b[r", "\x1b[?1049h", "\x1b[?1049l", "\x1b[?25l", "\x1b[?7l", "\x1b[?7h", "\x1b[4h", "\x1b[4l",
	"\x1b[?1002;1006h", "\x1b[?2004h", "\x1b[>1u", "\x1b[<u", "\x1b[>4;2m", "\x1b[5 q", "\x1b]0;title\a", "\x1b[6n", "\x1b]11;?\x1b\\", "\x1bP+q544e\x1b\\",
}

func randomOutput(random *rand.Rand, count int) (output string) {
	for range count {
		output += pieces[random.IntN(len(pieces))]
	}
	return output
}

func TestARedrawnTerminalIsTheSame(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		output := randomOutput(random, 40)
		cut := random.IntN(len(output))
		original := written(5, 12, output[:cut])
		if random.IntN(2) == 0 {
			original.Resize(1+random.IntN(8), 1+random.IntN(20))
		}
		redraw := string(original.Redraw())
		redrawn := written(original.rows, original.cols, "what was\r\nthere before"+redraw)
		_, asked := redrawn.TakeQueries()
		require.False(t, asked, "%q", redraw)
		// The rest finishes a sequence that was cut. Programs send a repeat together with its character.
		redrawn.last = original.last
		rest := []byte(output[cut:min(cut+8, len(output))])
		_, _ = original.Write(rest)
		_, _ = redrawn.Write(rest)
		require.Equal(t, original.state(), redrawn.state(), "%q, then %q", output[:cut], rest)

		_, _ = redrawn.Write(redrawn.Undo())
		require.Same(t, &redrawn.main, redrawn.screen)
		require.Empty(t, redrawn.modes.appendTo(nil, true), "%q", output)
		require.Equal(t, cursor{y: redrawn.main.y}, redrawn.main.cursor, "%q", output)
		require.Empty(t, redrawn.main.keyboards)
		require.False(t, redrawn.hasRegion())
	}
}

func TestResizingWrapsAnew(t *testing.T) {
	terminal := written(4, 10, "first\r\n0123456789abcdefghij世界\r\n$ ls")
	terminal.Resize(4, 30)
	assert.Equal(t, "0123456789abcdefghij世界\n$ ls", terminal.text())
	terminal.Resize(3, 6)
	_, _ = terminal.Write([]byte(" x"))
	assert.Equal(t, "cdefgh\nij世界\n$ ls x", terminal.text())
	assert.Equal(t, "first\r\n0123456789ab", string(terminal.history))
}

func TestUndoLeavesPlainOutputAlone(t *testing.T) {
	assert.Empty(t, written(4, 20, "\x1b[31mred\x1b[m\r\n\x1b[?1049h\x1b[?25lfull screen\x1b[?25h\x1b[?1049l").Undo())
	assert.Equal(t, "\x1b[1B\r\n", string(written(4, 20, "> prompt\r\nfooter\x1b[A").Undo()))
}

func TestQueriesAreNoticed(t *testing.T) {
	answers, asked := written(4, 20, "ab\r\nc\x1b[6n\x1b[?u\x1b[c").TakeQueries()
	assert.True(t, asked)
	assert.Equal(t, "\x1b[2;2R\x1b[?62;22c", string(answers))
}

func TestHistoryIsBounded(t *testing.T) {
	terminal := written(4, 80, strings.Repeat("a line of output\r\n", 50_000)+"\x1b]52;"+strings.Repeat("x", 1<<20))
	assert.Less(t, len(terminal.Redraw()), 3*keptHistory)
	assert.Greater(t, len(terminal.Redraw()), keptHistory/2)
}

// inTmux returns what tmux shows after the output: its text with styles, its cursor and its modes.
func inTmux(t *testing.T, rows, cols int, output []byte) string {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "output"), output, 0o600))
	// The answer to the last query says that tmux has read all before it.
	script := `stty raw -echo; cat output; printf '\033[5n'; head -c 4 >/dev/null; tmux wait-for -S drawn; exec sleep 60`
	command := exec.Command("tmux", "-u", "-f", "/dev/null", "-S", "socket", "new-session", "-d", "-x", fmt.Sprint(cols), "-y", fmt.Sprint(rows), script,
		";", "wait-for", "drawn", ";", "capture-pane", "-p", "-e", ";", "display-message", "-p",
		"#{cursor_x},#{cursor_y} #{alternate_on} #{cursor_flag} #{mouse_button_flag} #{keypad_cursor_flag} #{scroll_region_upper}-#{scroll_region_lower}", ";", "kill-server")
	command.Dir, command.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C.UTF-8"}
	shown, err := command.CombinedOutput()
	require.NoError(t, err, string(shown))
	return string(shown)
}

func TestTmuxShowsARedrawAsItShowsTheOutput(t *testing.T) {
	hosttest.RequireProgram(t, "tmux", "tmux")
	for name, output := range map[string]string{
		"a shell":     strings.Repeat("$ ls\r\n\x1b[1;34mfolder\x1b[0m\tfile 世界 e\u0301\r\n", 9) + strings.Repeat("long ", 15) + "\r\n$ abc\b\b\x1b[@x\x1b[P",
		"full screen": "$ vi\r\n\x1b[?1049h\x1b[?1h\x1b[?1002h\x1b[H\x1b[2Jone\r\ntwo\r\nthree\x1b[8;1H\x1b[7mstatus\x1b[m\x1b[1;7r\x1b[7;1H\nlast\x1b[2;1H\x1b[Lnew\x1b[4;3H\x1b[M\x1b[H\x1bMtop",
		"inline":      strings.Repeat("answer\r\n", 12) + "\x1b[?25l╭──╮\r\n│ a│\r\n╰──╯\x1b[2K\x1b[1A\x1b[2K\x1b[1A\x1b[2K\x1b[G\x1b[38;2;1;2;3m╭───╮\x1b[39m\r\n│ ab│\r\n╰───╯\x1b[A",
		"a region":    "\x1b[7;1H> prompt\x1b[1;6r\x1b[6;1H" + strings.Repeat("\r\nhistory", 9) + "\x1b[r\x1b[7;3H",
	} {
		t.Run(name, func(t *testing.T) {
			redraw := append([]byte("earlier\r\ntext"), written(8, 30, output).Redraw()...)
			assert.Equal(t, inTmux(t, 8, 30, []byte(output)), inTmux(t, 8, 30, redraw))
		})
	}
}

func FuzzTerminal(f *testing.F) {
	f.Add([]byte(strings.Join(pieces, "")), 3, 7)
	f.Fuzz(func(t *testing.T, output []byte, rows, cols int) {
		terminal := written(5, 12, string(output))
		terminal.Resize(rows%40, cols%40)
		_, _ = terminal.Write(output)
		_, _ = terminal.Write(terminal.Redraw())
		_, _ = terminal.Write(terminal.Undo())
		assert.Same(t, &terminal.main, terminal.screen)
	})
}

func BenchmarkWrite(b *testing.B) {
	terminal, output := New(50, 200), []byte(strings.Repeat("\x1b[32mok\x1b[0m  a test with a name of the usual length (0.01s)\r\n", 1000))
	b.SetBytes(int64(len(output)))
	for b.Loop() {
		_, _ = terminal.Write(output)
	}
}

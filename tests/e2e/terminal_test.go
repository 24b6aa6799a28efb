package e2e

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// terminal is godel in the foreground of a real terminal of 30 rows and 100 columns.
type terminal struct {
	*process
	keyboard *os.File
	settings *term.State
	screen   transcript
}

func (s *stack) onTerminal(args ...string) *terminal {
	s.t.Helper()
	keyboard, device, err := pty.Open()
	require.NoError(s.t, err)
	keyboard = nonBlocking(s.t, keyboard)
	s.t.Cleanup(func() { _, _ = device.Close(), keyboard.Close() })
	require.NoError(s.t, pty.Setsize(keyboard, &pty.Winsize{Rows: 30, Cols: 100}))
	t := &terminal{keyboard: keyboard}
	t.settings, err = term.GetState(int(keyboard.Fd()))
	require.NoError(s.t, err)
	command := s.with("TERM=xterm").command(args...)
	command.Stdin, command.Stdout, command.Stderr = device, device, device
	command.SysProcAttr.Setsid, command.SysProcAttr.Setctty = true, true
	t.process = start(s.t, command)
	go func() { _, _ = io.Copy(&t.screen, keyboard) }()
	s.t.Cleanup(func() {
		if s.t.Failed() {
			s.t.Logf("the screen: %q", t.screen.String())
		}
	})
	return t
}

func (t *terminal) shows(text string) {
	t.t.Helper()
	await(t.t, "the screen to show "+text, func() bool { return strings.Contains(t.screen.String(), text) })
}

func (t *terminal) press(keys string) {
	t.t.Helper()
	_, err := t.keyboard.WriteString(keys)
	require.NoError(t.t, err)
}

func (t *terminal) resize(rows, cols uint16) {
	t.t.Helper()
	require.NoError(t.t, pty.Setsize(t.keyboard, &pty.Winsize{Rows: rows, Cols: cols}))
}

// hangUp closes the terminal's window, and waits for the program to end.
func (t *terminal) hangUp() {
	t.t.Helper()
	require.NoError(t.t, t.keyboard.Close())
	t.wait()
}

// nonBlocking replaces a file, since a read that blocks in the kernel would keep it open after Close.
func nonBlocking(t *testing.T, file *os.File) *os.File {
	defer file.Close()
	descriptor, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	require.NoError(t, err)
	require.NoError(t, unix.SetNonblock(descriptor, true))
	return os.NewFile(uintptr(descriptor), file.Name())
}

// exits also checks that the terminal is left as it was found.
func (t *terminal) exits(code int) {
	t.t.Helper()
	assert.Equal(t.t, code, t.wait().code)
	settings, err := term.GetState(int(t.keyboard.Fd()))
	require.NoError(t.t, err)
	assert.Equal(t.t, t.settings, settings)
}

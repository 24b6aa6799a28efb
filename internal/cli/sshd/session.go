package sshd

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// hangUpGrace is how long a command whose client has gone gets between SIGHUP and the end of all that it started.
const hangUpGrace = 2 * time.Second

// withShell runs its arguments in the best shell. That is no login shell, whose profile would replace the sandbox's PATH.
const withShell = `shell=$(command -v bash || command -v sh); export SHELL="${SHELL:-$shell}"; exec "$shell" "$@"`

// session is one shell, command or subsystem. Only its loop of requests changes it.
type session struct {
	*server
	channel ssh.Channel
	exec    api.Exec
	resizes chan api.TerminalSize
	// started is closed once the command exists, and ended once the channel has had its exit.
	started, ended chan struct{}
	// unread says that the client's own output is closed, so that the next write is to a broken pipe.
	unread atomic.Bool
}

func (s *server) serveSession(ctx context.Context, asked ssh.NewChannel) {
	channel, requests, err := asked.Accept()
	if err != nil {
		return
	}
	session := &session{server: s, channel: channel, exec: s.command(), resizes: make(chan api.TerminalSize, 1), started: make(chan struct{})}
	session.exec.Env = map[string]string{}
	running, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	for open := true; open; {
		var request *ssh.Request
		select {
		case <-ctx.Done():
			open = false
		case request, open = <-requests:
		}
		if open {
			_ = request.Reply(session.handle(ctx, request), nil)
		}
		if session.ended == nil && session.exec.Command != nil {
			session.ended = make(chan struct{})
			go session.run(running, session.exec)
		}
	}
	if session.ended != nil {
		session.hangUp(running, cancel)
	}
}

// hangUp is what sshd does. A shell ends, and leaves what was started with nohup or in tmux.
func (s *session) hangUp(running context.Context, kill func()) {
	defer time.AfterFunc(hangUpGrace, kill).Stop()
	s.signal(running, "HUP")
	select {
	case <-s.ended:
	// A write to a client that reads no more can outlast the command.
	case <-time.After(2 * hangUpGrace):
	}
}

func (s *session) signal(ctx context.Context, name string) bool {
	select {
	case <-s.ended:
		return false
	default:
	}
	select {
	case <-s.started:
		return s.Client.Signal(ctx, s.Sandbox, s.exec.ID, name) == nil
	case <-s.ended:
	case <-ctx.Done():
	}
	return false
}

// handle reports whether it has granted the request.
func (s *session) handle(ctx context.Context, request *ssh.Request) bool {
	var text struct{ Value string }
	var window struct{ Cols, Rows, Width, Height uint32 }
	isRunning := s.ended != nil
	switch {
	case request.Type == "window-change" && ssh.Unmarshal(request.Payload, &window) == nil && s.exec.TTY != nil:
		// Only the latest size matters.
		select {
		case <-s.resizes:
		default:
		}
		s.resizes <- api.TerminalSize{Rows: uint16(window.Rows), Cols: uint16(window.Cols)}
		return true
	case request.Type == "signal" && isRunning && ssh.Unmarshal(request.Payload, &text) == nil:
		return s.signal(ctx, text.Value)
	case request.Type == "eow@openssh.com":
		s.unread.Store(true)
		return true
	}
	return !isRunning && s.prepare(request)
}

// prepare takes the requests that come before the command, and the one that names it.
func (s *session) prepare(request *ssh.Request) bool {
	var text struct{ Value string }
	var variable struct{ Name, Value string }
	var terminal struct {
		Name                      string
		Cols, Rows, Width, Height uint32
		Modes                     string
	}
	has := func(kind string, fields any) bool {
		return request.Type == kind && ssh.Unmarshal(request.Payload, fields) == nil
	}
	switch {
	case has("env", &variable):
		// Most clients send their locale, which few images have, and programs then complain.
		if variable.Name == "LANG" || strings.HasPrefix(variable.Name, "LC_") {
			return false
		}
		s.exec.Env[variable.Name] = variable.Value
	case has("pty-req", &terminal):
		s.exec.TTY, s.exec.Unmasked = &api.TerminalSize{Rows: uint16(cmp.Or(terminal.Rows, 24)), Cols: uint16(cmp.Or(terminal.Cols, 80))}, false
		if terminal.Name != "" {
			s.exec.Env["TERM"] = terminal.Name
		}
	case request.Type == "shell":
		s.exec.Command = []string{"sh", "-c", s.enter(s.exec.TTY != nil) + withShell, "ssh"}
	case has("exec", &text):
		s.exec.Command = []string{"sh", "-c", s.enter(false) + withShell, "ssh", "-c", text.Value}
	case has("subsystem", &text) && text.Value == "sftp":
		s.exec.Command = []string{api.SFTPServer}
	default:
		return false
	}
	return true
}

// enter returns the start of a script that goes to the session's folder.
func (s *session) enter(forPerson bool) string {
	if forPerson || s.InWorkspace {
		return ""
	}
	return "cd 2>/dev/null; "
}

func (s *session) run(ctx context.Context, command api.Exec) {
	defer s.channel.Close()
	defer close(s.ended)
	stdout := sink(func(data []byte) {
		if s.unread.Swap(false) {
			s.signal(ctx, "PIPE")
		}
		_, _ = s.channel.Write(data)
	})
	exit, err := s.Client.Exec(ctx, s.Sandbox, command, client.Streams{
		Stdin: s.channel, Stdout: stdout, Stderr: sink(func(data []byte) { _, _ = s.channel.Stderr().Write(data) }),
		Chatty: command.TTY == nil, Resizes: s.resizes, Started: func(api.Process) { close(s.started) },
	})
	if err != nil {
		// This is ssh's own code for a failure.
		exit.Code = 255
		fmt.Fprintf(s.channel.Stderr(), "godel: %v\r\n", err)
	} else if exit.Reason != "" {
		fmt.Fprintf(s.channel.Stderr(), "godel: the command was ended (%s)\r\n", exit.Reason)
	}
	_ = s.channel.CloseWrite()
	// A signal is in the code too, as a shell has it. For an exit-signal ssh would give 255.
	_, _ = s.channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Code uint32 }{uint32(exit.Code)}))
}

// sink is a writer that never fails. Once the client has gone, an error would kill the command before its SIGHUP.
type sink func([]byte)

func (s sink) Write(data []byte) (int, error) {
	s(data)
	return len(data), nil
}

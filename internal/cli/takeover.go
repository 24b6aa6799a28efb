package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"godel.dev/godel/internal/wire/vt"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// errDetached ends an attachment whose user has pressed the detach keys, or whose terminal has gone.
var errDetached = errors.New("detached")

// hasLeft reports whether the user has gone away without asking for the command's end.
func hasLeft(ctx context.Context, err error) bool {
	return errors.Is(err, errDetached) || errors.Is(context.Cause(ctx), exitCode(128+syscall.SIGHUP))
}

// leave says how to come back. Its result is the CLI's.
func leave(ctx context.Context, sandbox, process string) error {
	if process != api.JobProcess {
		sandbox += " " + process
	}
	warn("detached; come back with `godel attach %s`", sandbox)
	return cmp.Or[error](context.Cause(ctx), exitCode(0))
}

// keyboard has the standard input. A read cannot be taken back, so one reader serves all attachments.
var keyboard = sync.OnceValue(func() <-chan []byte {
	reads := make(chan []byte)
	go func() {
		defer close(reads)
		for buffer := make([]byte, 32<<10); ; {
			count, err := os.Stdin.Read(buffer)
			if err != nil {
				return
			}
			reads <- bytes.Clone(buffer[:count])
		}
	}()
	return reads
})

// attachment joins this process's terminal to a command's.
type attachment struct {
	*console
	server      *client.Client
	id, process string
	// resizes asks for the command's terminal to get this one's size.
	resizes chan os.Signal

	mutex sync.Mutex
	// screen follows what was written here, so that its modes can be undone.
	screen *vt.Terminal
}

// takeOver returns when the command ends, or with errDetached. It never ends the command or its input.
// The output goes to copyTo as well.
func (c *console) takeOver(ctx context.Context, server *client.Client, id, process string, options client.TerminalOptions, copyTo io.Writer) (api.Exit, error) {
	size := *c.size()
	a := &attachment{console: c, server: server, id: id, process: process, resizes: windowChanges(), screen: vt.New(int(size.Rows), int(size.Cols))}
	defer signal.Stop(a.resizes)
	if !options.FromStart {
		// The screen is drawn at the size that it has then.
		_ = server.Resize(ctx, id, process, size)
	}
	restore, err := makeRaw()
	if err != nil {
		return api.Exit{}, err
	}
	defer restore()
	defer a.undo()

	var passing sync.WaitGroup
	defer passing.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	passing.Go(func() { a.passResizes(ctx) })
	passing.Go(func() { cancel(a.passKeys(ctx)) })
	options.Redrawing = func() {
		a.undo()
		a.requestResize()
	}
	options.Lost = func(cause error) {
		a.undo()
		fmt.Fprintf(os.Stderr, "godel: %s\r\ngodel: trying again%s\r\n", plain(cause.Error()), c.detachKeys.describe())
	}
	exit, err := server.AttachTerminal(ctx, id, process, options, io.MultiWriter(copyTo, a))
	if errors.Is(err, syscall.EIO) || (err != nil && errors.Is(context.Cause(ctx), errDetached)) {
		err = errDetached
	}
	return exit, err
}

func (a *attachment) Write(data []byte) (int, error) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	_, _ = a.screen.Write(data)
	return os.Stdout.Write(data)
}

func (a *attachment) undo() {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	_, _ = os.Stdout.Write(a.screen.Undo())
	size := a.size()
	a.screen = vt.New(int(size.Rows), int(size.Cols))
}

func (a *attachment) requestResize() {
	select {
	case a.resizes <- syscall.SIGWINCH:
	default:
	}
}

func (a *attachment) passResizes(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.resizes:
		}
		size := *a.size()
		a.mutex.Lock()
		a.screen.Resize(int(size.Rows), int(size.Cols))
		a.mutex.Unlock()
		_ = a.server.Resize(ctx, a.id, a.process, size)
	}
}

// passKeys reads on while the server or the command takes no input, so that the detach keys always work.
func (a *attachment) passKeys(ctx context.Context) error {
	const mostWaiting, lastWait = 16 << 20, time.Second
	keys, _ := a.detachKeys.parse()
	matcher, reads := keyMatcher{keys: keys}, keyboard()
	// A raw terminal's input ends only when it is closed. The end of a pipe says nothing of the user.
	canHangUp := isTerminal(os.Stdin)
	var waiting []byte
	var sent chan struct{}
	// giveUp is set once the user has left, whose last keys are still owed.
	var giveUp <-chan time.Time
	var typedAt time.Time
	for giveUp == nil || sent != nil {
		accepted := reads
		if giveUp != nil || len(waiting) > mostWaiting {
			accepted = nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-giveUp:
			return errDetached
		case <-sent:
			sent = nil
		case read, open := <-accepted:
			passed, detach := matcher.filter(read)
			if waiting = append(waiting, passed...); detach || (!open && canHangUp) {
				giveUp = time.After(lastWait)
			} else if !open {
				reads = nil
			}
			// Of two people who are attached, the one who types decides the size.
			if time.Since(typedAt) > time.Second {
				typedAt = time.Now()
				a.requestResize()
			}
		}
		if sent == nil && len(waiting) > 0 {
			sent, waiting = a.send(ctx, waiting), nil
		}
	}
	return errDetached
}

// send returns a channel that is closed when the keys have arrived, or are lost with their connection.
func (a *attachment) send(ctx context.Context, keys []byte) chan struct{} {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_ = a.server.WriteStdin(ctx, a.id, a.process, keys, false)
	}()
	return sent
}

// Package repl runs a persistent Python interpreter in a sandbox, and serves what its code asks for:
// its context, models and children.
//
// It talks over the interpreter's standard input and output, so the sandbox needs no network and holds
// no key. Ordering: one block runs at a time, and all that it asked for has ended when Run returns.
// Back-pressure: a worker with too much outstanding is not read from.
package repl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/services/rlm/internal/clock"
	"godel.dev/godel/services/rlm/internal/source"
)

// interruptGrace is how long a block that is out of time gets to heed its interrupt.
const interruptGrace = 3 * time.Second

var (
	// ErrLost is the end of a worker that its own code did not cause.
	ErrLost    = errors.New("the worker's sandbox was lost")
	errGarbled = errors.New("the REPL's connection was garbled")
)

// Sandboxes is the part of a *client.Client that a REPL needs.
type Sandboxes interface {
	Exec(ctx context.Context, id string, command api.Exec, streams client.Streams) (api.Exit, error)
	WriteStdin(ctx context.Context, id, process string, data []byte, last bool) error
	Signal(ctx context.Context, id, process, signal string) error
	Cancel(ctx context.Context, id, process string) error
}

// REPL is one interpreter.
type REPL struct {
	interpreters     *Interpreters
	sandboxes        Sandboxes
	sandbox, process string
	context          source.Range
	caller           Caller

	// life ends with the interpreter, and its cause says how.
	life    context.Context
	end     context.CancelCauseFunc
	working sync.WaitGroup
	outbox  chan []byte
	// asking bounds the messages that are being served, and readers those whose replies are large.
	asking, readers *semaphore.Weighted
	ready           chan struct{}

	mutex sync.Mutex
	block *block
}

// block is the one that runs.
type block struct {
	ctx context.Context
	// clock stands still while the block waits for a model or a child.
	clock   clock.Clock
	serving sync.WaitGroup
	answer  *string
	done    chan message
}

// died is the end of an interpreter that its own code may have caused.
type died struct {
	exit   api.Exit
	stderr string
}

func (d died) Error() string {
	return strings.TrimSpace(fmt.Sprintf("python3 exited with code %d %s %s", d.exit.Code, d.exit.Reason, d.stderr))
}

// Start returns when the interpreter can take code.
func (i *Interpreters) Start(ctx context.Context, sandboxes Sandboxes, sandbox string, within source.Range, caller Caller) (*REPL, error) {
	r := &REPL{
		interpreters: i, sandboxes: sandboxes, sandbox: sandbox, process: client.NewProcessID(), context: within, caller: caller,
		outbox: make(chan []byte, 2), asking: semaphore.NewWeighted(maxAsking), readers: semaphore.NewWeighted(2), ready: make(chan struct{}),
	}
	r.life, r.end = context.WithCancelCause(ctx)
	messages, stdout := io.Pipe()
	r.working.Go(func() {
		defer stdout.Close()
		r.end(r.interpret(stdout))
	})
	r.working.Go(func() {
		defer messages.Close()
		r.end(r.receive(messages))
	})
	r.working.Go(func() { r.end(r.deliver()) })
	select {
	case <-r.ready:
		return r, nil
	case <-r.life.Done():
		r.Kill()
		if dead, ok := errors.AsType[died](context.Cause(r.life)); ok {
			return nil, api.FieldErrorf(api.CodeUnsupported, "template", "the worker needs Python 3.8 or later, but %v", dead)
		}
		return nil, context.Cause(r.life)
	}
}

func (r *REPL) interpret(stdout io.Writer) error {
	var stderr firstBytes
	exit, err := r.sandboxes.Exec(r.life, r.sandbox, r.interpreters.command(r.process, r.context), client.Streams{Stdout: stdout, Stderr: &stderr})
	switch exit.Reason {
	case "", api.ReasonOutOfMemory, api.ReasonDiskLimit, api.ReasonDiskFull, api.ReasonProcessLimit:
		if err == nil {
			return died{exit, string(stderr)}
		}
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return fmt.Errorf("%w: %s", ErrLost, exit.Reason)
}

type firstBytes []byte

func (f *firstBytes) Write(data []byte) (int, error) {
	*f = append(*f, data[:min(len(data), 500-len(*f))]...)
	return len(data), nil
}

// deliver writes to the interpreter, with small messages that are waiting in one call.
func (r *REPL) deliver() error {
	for {
		var data []byte
		select {
		case <-r.life.Done():
			return nil
		case data = <-r.outbox:
		}
		for len(data) < 64<<10 && len(r.outbox) > 0 {
			data = append(data, <-r.outbox...)
		}
		err := r.sandboxes.WriteStdin(r.life, r.sandbox, r.process, data, false)
		for api.HasCode(err, api.CodeRateLimited) && backoff.Sleep(r.life, 100*time.Millisecond) == nil {
			err = r.sandboxes.WriteStdin(r.life, r.sandbox, r.process, data, false)
		}
		if err != nil {
			// If the interpreter has exited, its exit says more.
			_ = backoff.Sleep(r.life, interruptGrace)
			return fmt.Errorf("%w: %w", ErrLost, err)
		}
	}
}

func (r *REPL) send(data []byte) {
	select {
	case r.outbox <- data:
	case <-r.life.Done():
	}
}

// Outcome is what came of a block.
type Outcome struct {
	Output string
	Failed bool
	// Reset says that the REPL is gone. Another can be started in its sandbox.
	Reset bool
	// Answer is set if the block has given the agent's.
	Answer *string
}

var errOutOfTime = errors.New("the block ran out of time and did not heed an interrupt")

// Run runs a block, and interrupts it when its own time is over.
func (r *REPL) Run(code string, timeout time.Duration) (Outcome, error) {
	ctx, cancel := context.WithCancel(r.life)
	b := &block{ctx: ctx, done: make(chan message, 1)}
	r.setBlock(b)
	defer b.serving.Wait()
	defer cancel()
	defer r.setBlock(nil)
	r.send(reply{}.with([]byte(code)))
	inTime, stop := b.clock.WithTimeout(context.Background(), timeout, errOutOfTime)
	defer stop()
	for late, ignored := inTime.Done(), (<-chan time.Time)(nil); ; {
		select {
		case done := <-b.done:
			return Outcome{Output: fmt.Sprintf("%.21000s", done.body), Failed: done.Failed, Answer: b.answer}, nil
		case <-late:
			_ = r.sandboxes.Signal(r.life, r.sandbox, r.process, "SIGINT")
			late, ignored = nil, time.After(interruptGrace)
		case <-ignored:
			r.end(errOutOfTime)
		case <-r.life.Done():
			cause := context.Cause(r.life)
			if _, dead := errors.AsType[died](cause); !dead && !errors.Is(cause, errOutOfTime) && !errors.Is(cause, errGarbled) {
				return Outcome{}, cause
			}
			return Outcome{Output: fmt.Sprintf("The REPL was started anew, and all variables are lost: %v.\n", cause), Failed: true, Reset: true}, nil
		}
	}
}

func (r *REPL) setBlock(b *block) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.block = b
}

// Close lets go of an interpreter whose sandbox is about to be stopped.
func (r *REPL) Close() {
	r.end(nil)
	r.working.Wait()
}

// Kill is Close for one whose sandbox stays.
func (r *REPL) Kill() {
	r.Close()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.life), 10*time.Second)
	defer cancel()
	_ = r.sandboxes.Cancel(ctx, r.sandbox, r.process)
}

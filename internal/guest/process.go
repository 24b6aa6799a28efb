package guest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// maxShownCommand bounds the argv that is remembered for lists, which may be megabytes.
const maxShownCommand = 8 << 10

// process is a command from its start until it is forgotten.
type process struct {
	id        string
	shown     []string
	startedAt time.Time
	detached  bool
	// asked has what a list shows of its request.
	asked api.Process
	// hidesEnv says that asked lacks its variables.
	hidesEnv bool
	log      *outputLog
	stdio    *stdio
	// terminal is nil if it has none.
	terminal *terminal
	// child is nil if the command could not start.
	child   *child
	timeout *timeout

	cancelRequests chan struct{}
	// done is closed once exit is set and the output is whole.
	done chan struct{}
	exit api.Exit

	abandonLock sync.Mutex
	abandonment *time.Timer
}

// start returns a process with a reader at its first byte. A command that cannot be executed is
// not an error: it exits as it would in a shell. finished runs before anyone learns of the exit.
func (g *guest) start(request *guestwire.Request, finished func(*process)) (*process, *logReader, error) {
	cmd, err := g.newCommand(request)
	if err != nil {
		return nil, nil, err
	}
	p := &process{
		id:             request.ID,
		shown:          shorten(cmd.argv),
		startedAt:      time.Now().UTC(),
		detached:       request.Detach,
		log:            newOutputLog(request.Detach),
		cancelRequests: make(chan struct{}, 1),
		done:           make(chan struct{}),
	}
	p.asked, p.log.lingers = shownOf(request), request.Linger
	p.hidesEnv = len(p.asked.Env) < len(request.Env)
	reader, err := p.log.attach(0)
	if err != nil {
		return nil, nil, err
	}
	if request.TTY != nil {
		p.stdio, err = openTerminal(*request.TTY)
	} else {
		p.stdio, err = openPipes(request.Stdin)
	}
	if err == nil && cmd.foreign {
		if g.asRoot(func() { err = p.stdio.giveTo(cmd.credential) }); err != nil {
			p.stdio.close()
		}
	}
	if err != nil {
		return nil, nil, err
	}

	keep := p.log.write
	if request.TTY != nil {
		p.terminal = newTerminal(request, p.log, p.stdio)
		keep = p.terminal.write
	}

	startErr := cmd.lookupErr
	if startErr == nil {
		p.child, startErr = g.children.start(cmd, p.stdio)
	}
	grace := request.Grace
	p.timeout = startTimeout(request.Timeout)
	go func() {
		if startErr != nil {
			p.exit = p.failToStart(startErr)
		} else {
			p.stdio.collect(keep, g.memory)
			p.exit = p.supervise(g.children, grace)
			p.stdio.finish(p.log)
		}
		if p.terminal != nil {
			p.terminal.finish()
		}
		g.settle()
		p.cancelAbandonment()
		finished(p)
		close(p.done)
		p.log.close()
	}()
	return p, reader, nil
}

func shownOf(request *guestwire.Request) api.Process {
	shown := api.Process{Stdin: request.Stdin, TTY: request.TTY != nil, Unmasked: request.Unmasked}
	size := len(request.Tag) + len(request.Workdir)
	for name, value := range request.Env {
		size += len(name) + len(value) + 1
	}
	if size > maxShownCommand/2 {
		return shown
	}
	shown.Tag, shown.Workdir, shown.Env = request.Tag, string(request.Workdir), make(map[string]string, len(request.Env))
	for name, value := range request.Env {
		shown.Env[name] = string(value)
	}
	return shown
}

func shorten(argv []string) []string {
	left := maxShownCommand
	for index, argument := range argv {
		if len(argument) >= left {
			return append(slices.Clone(argv[:index]), strings.ToValidUTF8(argument[:left], "")+"…")
		}
		left -= len(argument) + 1
	}
	return argv
}

func (p *process) failToStart(cause error) api.Exit {
	p.stdio.close()
	name := p.shown[0]
	if strings.ContainsAny(name, "\r\n") {
		name = strconv.Quote(name)
	}
	message := fmt.Sprintf("godel: %s: %v", name, cause)
	if errors.Is(cause, syscall.EAGAIN) {
		message += " (the sandbox is at its limit of processes)"
	}
	if p.terminal != nil {
		p.terminal.write(frame.Stdout, []byte(message+"\r\n"))
	} else {
		p.log.write(frame.Stderr, []byte(message+"\n"))
	}
	if isAny(cause, errCommandNotFound, syscall.ENOENT, syscall.ENOTDIR) {
		return api.Exit{Code: api.ExitNotFound}
	}
	return api.Exit{Code: api.ExitNotExecutable}
}

// supervise returns when the command has exited, and if it had to be killed, when its tree is dead.
func (p *process) supervise(children *children, grace time.Duration) api.Exit {
	defer p.timeout.rest(true)
	select {
	case exit := <-p.child.exited:
		return exit
	case <-p.timeout.expired:
		children.killTree(p.child, api.ReasonTimeout, grace, p.cancelRequests)
	case <-p.cancelRequests:
		children.killTree(p.child, api.ReasonCanceled, 0, nil)
	}
	exit := <-p.child.exited
	if exit.Reason == api.ReasonTimeout {
		exit.Code = api.ExitTimeout
	}
	return exit
}

func restTimeouts(resting bool) func(*guest, *call) error {
	return func(g *guest, _ *call) error {
		for _, p := range g.processes.list() {
			p.timeout.rest(resting || p.finished())
		}
		return nil
	}
}

func (p *process) requestCancel() {
	select {
	case p.cancelRequests <- struct{}{}:
	default:
	}
}

// abandon cancels the command after grace, unless it is reclaimed first. A reader that is there by
// then counts too: a client may attach again before its old connection is found to be dead.
func (p *process) abandon(grace time.Duration) {
	p.abandonLock.Lock()
	defer p.abandonLock.Unlock()
	if p.abandonment == nil && !p.detached && !p.log.lingers && !p.finished() {
		p.abandonment = time.AfterFunc(grace, func() {
			if p.cancelAbandonment(); !p.log.hasReaders() {
				p.requestCancel()
			}
		})
	}
}

func (p *process) cancelAbandonment() {
	p.abandonLock.Lock()
	defer p.abandonLock.Unlock()
	if p.abandonment != nil {
		p.abandonment.Stop()
		p.abandonment = nil
	}
}

func (p *process) attach(offset int64) (*logReader, error) {
	reader, err := p.log.attach(offset)
	if err != nil {
		return reader, err
	}
	p.cancelAbandonment()
	return reader, nil
}

// observe attaches a viewer. The driver masks the values of the variables that the process shows.
func (p *process) observe(offset int64) (*logReader, error) {
	if p.hidesEnv {
		return nil, api.Errorf(api.CodeForbidden, "the variables of process %q are too long to be masked, so a viewer cannot read its output", p.id)
	}
	return p.log.newReader(offset, true)
}

func (p *process) finished() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) describe(offset int64) api.Process {
	described := p.asked
	described.ID, described.Command, described.StartedAt, described.Offset = p.id, p.shown, p.startedAt, offset
	if _, described.Written = p.log.kept(); p.child != nil {
		described.PID = p.child.pid
	}
	if p.finished() {
		described.Exit = &p.exit
	}
	return described
}

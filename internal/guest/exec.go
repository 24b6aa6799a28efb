package guest

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

// toolName is argv[0] of a tool, whatever the guest itself was started as.
const toolName = "godel-guest"

// onProcess makes an operation of a function on the process that the request names.
func onProcess(serve func(*guest, *call, *process) error) func(*guest, *call) error {
	return func(g *guest, c *call) error {
		p, err := g.processes.find(c.ID)
		if err != nil {
			return err
		}
		return serve(g, c, p)
	}
}

func (g *guest) exec(c *call) error {
	p, reader, err := g.processes.findOrStart(c.ID, func(id string, finished func(*process)) (*process, *logReader, error) {
		c.ID = id
		return g.start(&c.Request, finished)
	})
	if err != nil {
		return err
	}
	return g.sendOutput(c, p, reader)
}

func (g *guest) tool(c *call) error {
	c.Command = slices.Insert(c.Command, 0, []byte(toolName))
	p, reader, err := g.start(&c.Request, func(*process) {})
	if err != nil {
		return err
	}
	defer p.requestCancel()
	return g.sendOutput(c, p, reader)
}

func (g *guest) attach(c *call, p *process) error {
	attach := p.attach
	if c.view != nil {
		attach = p.observe
	}
	reader, err := attach(c.Offset)
	if err != nil {
		return err
	}
	return g.sendOutput(c, p, reader)
}

func (g *guest) attachTerminal(c *call, p *process) error {
	if p.terminal == nil {
		return errNoTerminal(p)
	}
	reader, err := p.terminal.attach(c.Offset)
	if err != nil {
		return err
	}
	return g.sendOutput(c, p, reader)
}

func errNoTerminal(p *process) error {
	return api.Invalidf("tty", "process %q was started without a terminal", p.id)
}

func (g *guest) sendOutput(c *call, p *process, reader *logReader) error {
	defer reader.close()
	defer context.AfterFunc(c.ctx, reader.close)()
	header := p.describe(reader.offset)
	header.Redraw = int64(len(reader.redraw))
	if err := c.replies.WriteJSON(frame.Header, header); err != nil {
		return err
	}
	if _, err := c.replies.Stream(frame.Stdout).Write(reader.redraw); err != nil {
		return err
	}
	reader.redraw = nil
	for {
		kind, piece, err := reader.read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if c.upload != nil {
			// A tool answers when it is done with its files, and a slow reader must not hold up a KillAll.
			g.staging.remove(c.upload)
		}
		if err := c.replies.Write(kind, piece); err != nil {
			return err
		}
	}
	if err := c.sendExit(p.exit); err != nil {
		return err
	}
	if reader.paces || (!reader.passive && !p.detached) {
		g.processes.collect(p)
	}
	return nil
}

func (g *guest) wait(c *call, p *process) error {
	if err := c.await(p); err != nil {
		return err
	}
	return c.sendExit(p.exit)
}

func (c *call) await(p *process) error {
	select {
	case <-p.done:
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

func (g *guest) list(c *call) error {
	for _, p := range g.processes.list() {
		start, _ := p.log.kept()
		if err := c.replies.WriteJSON(frame.Data, p.describe(start)); err != nil {
			return err
		}
	}
	return nil
}

func (g *guest) listSystemProcesses(c *call) error {
	listed := g.systemProcesses()
	slices.SortFunc(listed, func(a, b api.SystemProcess) int { return a.PID - b.PID })
	for _, process := range listed {
		if err := c.replies.WriteJSON(frame.Data, process); err != nil {
			return err
		}
	}
	return nil
}

func (g *guest) stdin(c *call, p *process) error {
	if p.stdio.input == nil {
		return api.Invalidf("stdin", "process %q was started without stdin or a terminal", p.id)
	}
	if p.terminal != nil {
		p.terminal.leaveQueriesToCaller()
	}
	copied := make(chan error, 1)
	go func() {
		err := copyPooled(p.stdio, c.upload)
		if err == nil && c.CloseAfter {
			err = p.stdio.endInput()
		}
		copied <- err
	}()
	select {
	case <-p.done:
		return nil
	case err := <-copied:
		// A command is free not to read its input.
		if isAny(err, syscall.EPIPE, syscall.EIO, os.ErrClosed, os.ErrDeadlineExceeded) {
			return nil
		}
		return err
	}
}

// signal takes a command's id, or else the number of any process that a command has started.
func (g *guest) signal(c *call) error {
	signal, err := parseSignal(c.Signal)
	if err != nil {
		return err
	}
	p, err := g.processes.find(c.ID)
	if pid, notNumber := strconv.Atoi(c.ID); err != nil && notNumber == nil {
		return g.children.signalOne(pid, signal)
	}
	if err != nil || p.child == nil {
		return err
	}
	return g.children.signalGroup(p.child, signal)
}

func parseSignal(text string) (syscall.Signal, error) {
	const highestSignal = 64
	if number, err := strconv.Atoi(text); err == nil && number > 0 && number <= highestSignal {
		return syscall.Signal(number), nil
	}
	if signal := unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(text), "SIG")); signal != 0 {
		return signal, nil
	}
	return 0, api.Invalidf("signal", "%q is not a signal: write it as SIGINT, INT or 2", text)
}

func (g *guest) resize(c *call, p *process) error {
	if p.terminal == nil {
		return errNoTerminal(p)
	}
	if c.TTY == nil {
		return api.Invalidf("tty", "has no size")
	}
	return p.terminal.resize(*c.TTY)
}

func (g *guest) cancel(c *call, p *process) error {
	p.requestCancel()
	return c.await(p)
}

func (g *guest) abandon(c *call, p *process) error {
	p.abandon(c.Grace)
	return nil
}

func (g *guest) killAll(c *call) error {
	// Not cut short if the caller goes: processes that got SIGTERM are owed their SIGKILL.
	g.children.killAll(c.Reason, c.Grace)
	g.staging.interrupt(c.Reason)
	// The caller may ask for an exit next, so those of the killed commands must be in place.
	for _, p := range g.processes.list() {
		if p.child != nil && !g.children.isRunning(p.child) {
			if err := c.await(p); err != nil {
				return err
			}
		}
	}
	return nil
}

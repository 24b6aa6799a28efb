package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// console connects a command in a sandbox to this process's own streams.
type console struct {
	interactive, terminal bool
	detachKeys            detachKeys
}

// shell is the best one that a sandbox has.
var shell = []string{"sh", "-c", "if command -v bash >/dev/null; then exec bash; else exec sh; fi"}

func addConsoleFlags(command *cobra.Command) *console {
	var c console
	command.Flags().BoolVarP(&c.interactive, "interactive", "i", false, "pass standard input to the command")
	command.Flags().BoolVarP(&c.terminal, "tty", "t", false, "run the command on a terminal")
	c.detachKeys.addFlag(command)
	return &c
}

// onTerminal is found out at the start, because a terminal that has been closed no longer counts as one.
var onTerminal = isTerminal(os.Stdin) && isTerminal(os.Stdout)

// takesOver reports whether a person's terminal is to become the command's. Then the command outlives it.
func (c *console) takesOver() bool { return c.interactive && c.terminal && onTerminal }

// defaultCommand is what a job runs if nothing names a command, which may be none.
func (c *console) defaultCommand() []string {
	if c.interactive && c.terminal {
		return shell
	}
	return nil
}

// size is nil if no terminal was asked for.
func (c *console) size() *api.TerminalSize {
	if !c.terminal {
		return nil
	}
	for _, file := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(file.Fd())); err == nil && cols > 0 && rows > 0 {
			return &api.TerminalSize{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return &api.TerminalSize{Rows: 24, Cols: 80}
}

// attached runs use with the streams, and with the local terminal raw meanwhile.
func (c *console) attached(ctx context.Context, server *client.Client, id string, use func(client.Streams) error) error {
	streams := client.Streams{Stdout: os.Stdout, Stderr: os.Stderr}
	if c.interactive {
		streams.Stdin = os.Stdin
	}
	if !c.terminal {
		return use(streams)
	}
	if c.interactive && isTerminal(os.Stdin) {
		// On a raw terminal Ctrl-C is only a key, which a sandbox in the queue would never read.
		if _, err := server.WaitRunning(ctx, id); err != nil {
			return err
		}
		restore, err := makeRaw()
		if err != nil {
			return err
		}
		defer restore()
	}
	changes, sizes := windowChanges(), make(chan api.TerminalSize)
	defer signal.Stop(changes)
	go func() {
		for range changes {
			sizes <- *c.size()
		}
	}()
	streams.Resizes = sizes
	return use(streams)
}

// makeRaw does nothing if the standard input is no terminal.
func makeRaw() (restore func(), err error) {
	if !isTerminal(os.Stdin) {
		return func() {}, nil
	}
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	return func() { _ = term.Restore(int(os.Stdin.Fd()), before) }, err
}

// windowChanges begins with one, since the window may have changed since the command was asked for.
func windowChanges() chan os.Signal {
	changes := make(chan os.Signal, 1)
	changes <- syscall.SIGWINCH
	signal.Notify(changes, syscall.SIGWINCH)
	return changes
}

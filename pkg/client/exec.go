package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
)

// Streams connect a command to its caller. Output with no writer is dropped.
type Streams struct {
	// Stdin is copied to the command until either ends. A Read that is still blocked then is left behind.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Chatty is for input of many small messages that each wait for an answer. It makes those several
	// times faster, but a server that is killed is then more likely to break off a call that carries some.
	Chatty bool
	// Resizes are passed on to the command's terminal.
	Resizes <-chan api.TerminalSize
	// Started, if set, is called once, before any output.
	Started func(api.Process)
}

// NewProcessID returns an id for api.Exec, for a caller that needs it before the command has started.
func NewProcessID() string { return "p-" + strings.ToLower(rand.Text()[:12]) }

// Exec runs a command to its end. If ctx ends first, or its output cannot be written, the command is
// cancelled with everything that it started, unless it lingers. A command that fails is no error: see the Exit.
func (c *Client) Exec(ctx context.Context, id string, command api.Exec, streams Streams) (api.Exit, error) {
	command.ID, command.Detach = cmp.Or(command.ID, NewProcessID()), false
	command.Stdin = command.Stdin || streams.Stdin != nil
	if err := command.Validate(); err != nil {
		return api.Exit{}, err
	}
	id, err := c.Resolve(ctx, id)
	if err != nil {
		return api.Exit{}, err
	}
	exit, err := c.converse(ctx, id, command.ID, streams, func(offset int64) call {
		if offset < 0 {
			return call{method: http.MethodPost, path: sandboxPath(id, "processes"), json: command}
		}
		return outputCall(id, command.ID, "output", offset)
	})
	if err == nil {
		return *cmp.Or(exit, &api.Exit{Code: api.ExitGodelFailed}), nil
	}
	if _, fromServer := errors.AsType[*api.Error](err); !fromServer && !command.Linger {
		cleanUp, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = c.Cancel(cleanUp, id, command.ID)
	}
	return api.Exit{}, err
}

// Output runs a command to its end and returns all that it printed, up to api.MaxBufferedOutput.
func (c *Client) Output(ctx context.Context, id string, command api.Exec) (api.ExecResult, error) {
	command.ID = cmp.Or(command.ID, NewProcessID())
	if err := command.Validate(); err != nil {
		return api.ExecResult{}, err
	}
	return fetch[api.ExecResult](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "exec"), json: command})
}

// Start starts a command that runs on by itself.
func (c *Client) Start(ctx context.Context, id string, command api.Exec) (api.Process, error) {
	command.ID, command.Detach = cmp.Or(command.ID, NewProcessID()), true
	if err := command.Validate(); err != nil {
		return api.Process{}, err
	}
	return fetch[api.Process](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "processes"), json: command})
}

// OldestKept is the offset of the first byte of output that a sandbox still has.
const OldestKept = -1

// Attach follows a command's output from a byte offset to its end.
func (c *Client) Attach(ctx context.Context, id, process string, offset int64, streams Streams) (api.Exit, error) {
	id, err := c.Resolve(ctx, id)
	if err != nil {
		return api.Exit{Code: api.ExitGodelFailed}, err
	}
	exit, err := c.converse(ctx, id, process, streams, func(reached int64) call { return outputCall(id, process, "output", max(offset, reached)) })
	return *cmp.Or(exit, &api.Exit{Code: api.ExitGodelFailed}), err
}

func outputCall(id, process, route string, offset int64) call {
	query := url.Values{}
	if offset >= 0 {
		query.Set("offset", strconv.FormatInt(offset, 10))
	}
	return call{method: http.MethodGet, path: sandboxPath(id, "processes", process, route), query: query}
}

// LogOptions say which part of a job's output is wanted.
type LogOptions struct {
	Offset int64
	// Follow waits for the job to start, and for its end.
	Follow bool
	// Generation asks for one run of a job that restarts. Without it the output is the latest run's.
	Generation int
}

// Logs copies a job's output, while it runs or afterwards. The exit is nil if it has not ended.
func (c *Client) Logs(ctx context.Context, id string, options LogOptions, streams Streams) (*api.Exit, error) {
	id, err := c.Resolve(ctx, id)
	if err != nil {
		return nil, err
	}
	return c.converse(ctx, id, api.JobProcess, streams, func(reached int64) call {
		query := url.Values{"offset": {strconv.FormatInt(max(options.Offset, reached), 10)}, "follow": {strconv.FormatBool(options.Follow)}}
		if options.Generation != 0 {
			query.Set("generation", strconv.Itoa(options.Generation))
		}
		return call{method: http.MethodGet, path: sandboxPath(id, "logs"), query: query}
	})
}

// Processes lists a sandbox's running and recent commands.
func (c *Client) Processes(ctx context.Context, id string) ([]api.Process, error) {
	return fetch[[]api.Process](ctx, c, call{method: http.MethodGet, path: sandboxPath(id, "processes")})
}

// ProcessesWithValues is Processes with the values of each command's own variables, unless the caller is a viewer.
func (c *Client) ProcessesWithValues(ctx context.Context, id string) ([]api.Process, error) {
	return fetch[[]api.Process](ctx, c, call{method: http.MethodGet, path: sandboxPath(id, "processes"), query: url.Values{"values": {"true"}}})
}

// SystemProcesses lists the commands that run in a sandbox, and all that commands have started.
func (c *Client) SystemProcesses(ctx context.Context, id string) ([]api.SystemProcess, error) {
	return fetch[[]api.SystemProcess](ctx, c, call{method: http.MethodGet, path: sandboxPath(id, "ps")})
}

// Signal sends a signal, such as "SIGINT", to a command's process group. In place of a command's id it
// takes the PID of any api.SystemProcess, and then signals that one alone.
func (c *Client) Signal(ctx context.Context, id, process, signal string) error {
	return c.once(ctx, call{method: http.MethodPost, path: sandboxPath(id, "processes", process, "signal"), json: map[string]string{"signal": signal}}, nil)
}

// Resize changes the size of a command's terminal.
func (c *Client) Resize(ctx context.Context, id, process string, size api.TerminalSize) error {
	return c.once(ctx, call{method: http.MethodPost, path: sandboxPath(id, "processes", process, "resize"), json: size}, nil)
}

// Cancel kills a command and everything that it started, and returns when they are gone.
func (c *Client) Cancel(ctx context.Context, id, process string) error {
	return c.once(ctx, call{method: http.MethodDelete, path: sandboxPath(id, "processes", process)}, nil)
}

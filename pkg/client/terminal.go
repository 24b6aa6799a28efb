package client

import (
	"cmp"
	"context"
	"io"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/pkg/api"
)

// TerminalOptions tune AttachTerminal.
type TerminalOptions struct {
	// FromStart is for a command that has just been started, whose output then needs no redraw.
	FromStart bool
	// Generation is that of a job that restarts.
	Generation int
	// Redrawing, if set, is called before output that draws the screen anew, and expects the default modes.
	Redrawing func()
	// Lost, if set, is called once the connection has been lost for a while. A redraw follows when it is back.
	Lost func(cause error)
}

// lostAfter is longer than a restart of the server takes.
const lostAfter = 3 * time.Second

// AttachTerminal draws the screen of a command that runs on a terminal, and then copies its output until
// it ends or ctx does. It waits for a lost server however long that takes. A reader that has missed too
// much gets the screen again, so use Attach or Logs for every byte. WriteStdin and Resize go the other way.
func (c *Client) AttachTerminal(ctx context.Context, id, process string, options TerminalOptions, to io.Writer) (api.Exit, error) {
	id, err := c.Resolve(ctx, id)
	if err != nil {
		return api.Exit{}, err
	}
	reader := outputReader{client: c, streams: Streams{Stdout: to}, offset: -1}
	if options.FromStart {
		reader.offset = 0
	}
	var last api.Process
	var brokeAt time.Time
	var lost bool
	reader.begun = func(header api.Process) error {
		brokeAt, lost = time.Time{}, false
		// An offset means nothing in a job that has been started again.
		isAnother := last.ID != "" && !last.StartedAt.Equal(header.StartedAt)
		if last = header; isAnother && header.Redraw == 0 {
			last.Offset++
			return api.Errorf(api.CodeOutputGone, "the job has been started again")
		}
		if header.Redraw > 0 && options.Redrawing != nil {
			options.Redrawing()
		}
		return nil
	}
	for pause := backoff.New(10*time.Millisecond, time.Second); ; {
		err := reader.read(ctx, outputCall(id, process, "terminal", reader.offset))
		if reader.offset < last.Offset {
			// A redraw was broken off, or is needed.
			reader.offset = -1
		}
		switch {
		case err == nil:
			return *cmp.Or(reader.exit, &api.Exit{Code: api.ExitGodelFailed}), nil
		case api.HasCode(err, api.CodeOutputGone):
			reader.offset = -1
		case api.HasCode(err, api.CodeNotRunning) && process == api.JobProcess && reader.offset >= 0:
			// The job has ended and taken its guest along before all of its output was read.
			exit, err := c.Logs(ctx, id, LogOptions{Offset: reader.offset, Follow: true, Generation: options.Generation}, reader.streams)
			return *cmp.Or(exit, &api.Exit{Code: api.ExitGodelFailed}), err
		case !c.reached.Load() || (!isUnavailable(err) && !api.HasCode(err, api.CodeRateLimited)):
			return api.Exit{}, err
		case brokeAt.IsZero():
			brokeAt = time.Now()
		case !lost && time.Since(brokeAt) > lostAfter && options.Lost != nil:
			lost, reader.offset = true, -1
			options.Lost(err)
		}
		if err := pause.Wait(ctx); err != nil {
			return api.Exit{}, err
		}
	}
}

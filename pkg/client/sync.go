package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/workspace/filesync"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// The results of a sync.
type (
	// SyncReport is what one round did.
	SyncReport = filesync.Report
	// SyncConflict is a path that both sides changed.
	SyncConflict = filesync.Conflict
	// SyncProblem is why a path was not synced.
	SyncProblem = filesync.Problem
	// SyncTrash is a folder with the local files that a sync deleted or overwrote.
	SyncTrash = filesync.Trash
)

// SyncTrashDays is how long a SyncTrash is kept.
const SyncTrashDays = filesync.TrashDays

// SyncOptions apply to the first round.
type SyncOptions struct {
	// Force carries deletions even if one side has lost most of its files.
	Force bool
	// Reset forgets what the sides last agreed on, so that nothing is deleted or overwritten.
	Reset bool
	// StateDir is where that and the trash are kept, by default in $GODEL_HOME.
	StateDir string
}

// Sync makes a local folder and one in a sandbox alike, both ways, but for what git would ignore and
// for the report's problems. The local files that it deletes or overwrites go to a trash. With an error,
// the report has what was done before it.
func (c *Client) Sync(ctx context.Context, id, dir, path string, options SyncOptions) (SyncReport, error) {
	sandbox, err := c.WaitRunning(ctx, id)
	if err != nil {
		return SyncReport{}, err
	}
	session, err := c.openSync(ctx, sandbox.ID, dir, path, options)
	if err != nil {
		return SyncReport{}, err
	}
	defer session.Close()
	return c.syncRound(ctx, session, filesync.Round{Generation: sandbox.Generation, AllowWipe: options.Force})
}

// The pause between the rounds of a watch starts short after a change, and doubles.
const (
	shortestPause = 100 * time.Millisecond
	idlePause     = 500 * time.Millisecond
	longestPause  = 10 * time.Second
	// restFactor keeps looking to a twentieth of the time, however many files there are.
	restFactor = 20
	settleTime = 200 * time.Millisecond
)

// Watch repeats Sync until ctx or the sandbox ends. It keeps the sandbox from idling, and waits out any
// other pause. It calls report after the first round, and after each that has news. Between rounds it
// has no request open.
func (c *Client) Watch(ctx context.Context, id, dir, path string, options SyncOptions, report func(SyncReport) error) error {
	id, err := c.Resolve(ctx, id)
	if err != nil {
		return err
	}
	session, err := c.openSync(ctx, id, dir, path, options)
	if err != nil {
		return err
	}
	defer session.Close()
	var last *SyncReport
	for pause := shortestPause; ; {
		began := time.Now()
		result, ran, err := c.watchRound(ctx, session, options.Force && last == nil)
		isNews := last == nil || !slices.Equal(result.Problems, last.Problems) || !slices.Equal(result.Withheld, last.Withheld)
		if result.Changed() || (ran && isNews) {
			reportErr := report(result)
			last, err = &result, cmp.Or(err, reportErr)
		}
		if err != nil {
			return err
		}
		cost := session.ScanTime
		if len(result.Problems) > 0 {
			// A large file that keeps failing is sent again in every round.
			cost = time.Since(began)
		}
		if pause = min(2*pause, max(idlePause, restFactor*cost), longestPause); result.Changed() {
			pause = shortestPause
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}

// watchRound takes a refusal that will pass for a round that did not run.
func (c *Client) watchRound(ctx context.Context, session *filesync.Session, force bool) (report SyncReport, ran bool, err error) {
	sandbox, err := c.Get(ctx, session.Sandbox)
	switch {
	case err != nil:
	case sandbox.State.Ended():
		return report, false, api.Errorf(api.CodeNotRunning, "sandbox %s is %s (%s)", sandbox.ID, sandbox.State, sandbox.Reason)
	case sandbox.State == api.Running, sandbox.State == api.Paused && sandbox.Reason == api.ReasonIdle:
		report, err = c.syncRound(ctx, session, filesync.Round{Generation: sandbox.Generation, AllowWipe: force, Settle: settleTime})
		ran = err == nil
	}
	if api.HasCode(err, api.CodeNotRunning) || api.HasCode(err, api.CodeRateLimited) {
		err = nil
	}
	return report, ran, err
}

func (c *Client) syncRound(ctx context.Context, session *filesync.Session, round filesync.Round) (report SyncReport, err error) {
	err = c.repeat(ctx, isUnavailable, func() error { return session.Sync(ctx, round, &report) })
	return report, err
}

func (c *Client) openSync(ctx context.Context, id, dir, path string, options SyncOptions) (*filesync.Session, error) {
	if len(path) > api.MaxPathSize/2 {
		return nil, api.Invalidf("path", "has more than %d bytes", api.MaxPathSize/2)
	}
	if options.StateDir == "" {
		state, err := home.Find()
		if err != nil {
			return nil, err
		}
		options.StateDir = state.Path("sync")
	}
	return filesync.Open(filesync.Config{
		Dir: dir, Sandbox: id, Path: path, StateDir: options.StateDir, IgnoreFile: personalIgnoreFile(ctx),
		Reset: options.Reset, Progress: progressOf(ctx),
		Transport: func(ctx context.Context, request io.Reader) (io.ReadCloser, error) {
			answer, err := c.open(ctx, call{method: http.MethodPost, path: sandboxPath(id, "sync"), body: request})
			return syncAnswer{answer, func(err error) error { return c.broken(ctx, err) }}, err
		},
	})
}

// syncAnswer tells a broken connection, after which the round is tried again, from other errors.
type syncAnswer struct {
	io.ReadCloser
	broken func(error) error
}

func (a syncAnswer) Read(into []byte) (int, error) {
	count, err := a.ReadCloser.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		err = a.broken(err)
	}
	return count, err
}

// personalIgnoreFile is where git has the user's own patterns. It needs no git.
func personalIgnoreFile(ctx context.Context) string {
	if set, _ := (git.Runner{Dir: "/"}).Output(ctx, "config", "--path", "core.excludesFile"); set != "" {
		return set
	}
	user, _ := os.UserHomeDir()
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(user, ".config")), "git", "ignore")
}

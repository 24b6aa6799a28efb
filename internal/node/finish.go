package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
)

const (
	// guestPatience is how long a guest gets for what takes it a moment.
	guestPatience = 10 * time.Second
	saveTimeout   = 15 * time.Minute
	pushTimeout   = 10 * time.Minute
)

// finish ends the commands, saves the work and destroys the instance.
func (s *sandbox) finish(ctx context.Context, order control.StopOrder, guest *guestclient.Client, pump jobPump, end control.EndReport) {
	end.Reason = cmp.Or(end.Reason, order.Reason)
	<-s.stay("")
	if s.awaitCaptures(); order.Discard {
		s.conclude(ctx, end)
		return
	}
	if s.pauseOrdered.Swap(false) || s.isPaused() {
		// A frozen process does not die.
		s.hold(ctx, false)
	}
	if guest != nil && s.endCommands(ctx, guest, order) != nil {
		s.setGuest(nil)
	} else if guest != nil {
		s.awaitExecutions(ctx, guest)
		if pump.done != nil {
			select {
			case <-pump.done:
			case <-guest.Done():
			case <-time.After(guestPatience):
			}
		}
	}
	pump.abort()
	s.closeEgress()
	if exit := s.snapshot().JobExit; order.Capture != nil && (s.order.Provision.Recipe == nil || (exit != nil && exit.Code == 0)) {
		s.capture(ctx, *order.Capture)
	}
	if s.needsCompanion() {
		s.setGuest(nil)
	}
	s.saveUntilDone(ctx, end, false)
}

// endCommands lets a later order cut the grace of an earlier one short.
func (s *sandbox) endCommands(ctx context.Context, guest *guestclient.Client, order control.StopOrder) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan error, 1)
	for {
		reason, grace := order.Reason, time.Duration(order.Grace)
		go func() {
			patient, cancel := context.WithTimeout(ctx, grace+guestPatience)
			defer cancel()
			select {
			case outcomes <- guest.KillAll(patient, reason, grace):
			default:
			}
		}()
		select {
		case err := <-outcomes:
			return err
		case order = <-s.stops:
		}
	}
}

// saveUntilDone keeps the instance's files for as long as saving fails, and tries again at each
// further stop order that does not discard them. With waitFirst the failure has been reported already.
func (s *sandbox) saveUntilDone(ctx context.Context, end control.EndReport, waitFirst bool) {
	for ; ; waitFirst = true {
		if waitFirst {
			select {
			case order := <-s.stops:
				if order.Discard {
					s.conclude(ctx, end)
					return
				}
			case <-ctx.Done():
				return
			}
		}
		var outputErr, workErr error
		end.Commit = s.snapshot().Commit
		end.Result, outputErr = s.storeOutput(ctx)
		if end.Work, workErr = s.saveWork(ctx); workErr != nil {
			if status, err := s.host.driver.Inspect(ctx, s.snapshot().Instance); err == nil && status.Gone {
				workErr = nil
			}
		}
		if end.Work == nil && workErr == nil && end.Error == nil {
			end.Reason, end.Error = s.whyLost(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		err := errors.Join(outputErr, workErr)
		if err == nil {
			s.push(ctx, end.Work)
			if ctx.Err() == nil {
				s.noteOrWarn(record{End: &end})
				s.conclude(ctx, end)
			}
			return
		}
		s.keepFiles(ctx, end, err)
	}
}

func (s *sandbox) keepFiles(ctx context.Context, end control.EndReport, cause error) {
	instance := s.snapshot().Instance
	s.noteOrWarn(record{Unsaved: true})
	s.setGuest(nil)
	status, _ := s.host.driver.Inspect(ctx, instance)
	s.logger().Error("work was not saved", "files", status.Files, "error", errors.Join(cause, s.host.driver.Kill(ctx, instance)))
	end.Reason, end.Work = api.ReasonSaveFailed, nil
	end.Error = api.Errorf(api.CodeUnavailable, "the work was not saved: %.1500s. Its files are kept in %s on node %s, and `godel rm %s` tries again",
		cause, status.Files, s.host.Node, s.order.ID)
	_ = s.host.report(ctx, control.ObservedEnd.New(s.meta(), end))
}

// conclude destroys the instance and reports the end. The record goes last, so that a crash on the
// way leads here again.
func (s *sandbox) conclude(ctx context.Context, end control.EndReport) {
	s.refuseRequests()
	s.setGuest(nil)
	if instance := s.snapshot().Instance; instance != "" {
		s.host.destroy(ctx, instance)
	}
	if s.host.report(ctx, control.ObservedEnd.New(s.meta(), end)) != nil {
		return
	}
	s.host.forget(s.order.Ref)
	for _, path := range []string{s.logPath(), s.sleepPath(), s.recordPath()} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Warn("a file of an ended sandbox was not removed", "error", err)
		}
	}
}

// saveWork uses the sandbox's own guest if it can, and else a new one on the same files. It returns
// nil if they are gone.
func (s *sandbox) saveWork(ctx context.Context) (*api.Work, error) {
	stored := s.snapshot()
	s.mutex.Lock()
	guest := s.guest
	s.mutex.Unlock()
	if !isConnected(guest) {
		if err := s.host.driver.Kill(ctx, stored.Instance); err != nil {
			return nil, err
		}
	}
	if status, err := s.host.driver.Inspect(ctx, stored.Instance); err == nil && status.Untouched {
		return savedWork(gitwork.Summary{Commit: stored.Commit}), nil
	} else if err == nil && status.Gone {
		return nil, nil
	}
	done, err := takeTurn(ctx, s.host.saving)
	if err != nil {
		return nil, err
	}
	defer done()
	if isConnected(guest) {
		saved, err := s.saveFrom(ctx, guest)
		if err == nil || ctx.Err() != nil {
			return saved, err
		}
		s.logger().Warn("saving failed; trying again with a new guest", "error", err)
	}
	if guest, err = s.revive(ctx, stored); err != nil {
		return nil, err
	}
	return s.saveFrom(ctx, guest)
}

func (s *sandbox) revive(ctx context.Context, stored record) (*guestclient.Client, error) {
	if err := errors.Join(s.host.driver.Kill(ctx, stored.Instance), s.refetch(ctx)); err != nil {
		return nil, err
	}
	if err := s.host.driver.Revive(ctx, stored.Instance, stored.Key); err != nil {
		return nil, err
	}
	guest, err := s.host.connect(ctx, stored.Instance, stored.Key)
	if err != nil {
		return nil, err
	}
	s.setGuest(guest)
	// Only the template's environment: the spawn's may be what kept git from running.
	return guest, guest.Claim(ctx, guestclient.Identity{SandboxID: s.order.ID, Env: stored.Env})
}

func (s *sandbox) saveFrom(ctx context.Context, guest *guestclient.Client) (*api.Work, error) {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	limit := 2*s.order.Request.Disk + 4*api.GiB
	bundle, patch := s.host.blobs.Write(s.order.ID, blob.Bundle, limit), s.host.blobs.Write(s.order.ID, blob.Patch, limit)
	defer bundle.Abandon()
	defer patch.Abandon()
	summary, err := s.exportWork(ctx, guest, bundle, patch)
	if err == nil && summary.Changed {
		err = errors.Join(bundle.Commit(), patch.Commit())
	}
	if err != nil {
		return nil, err
	}
	saved := savedWork(summary)
	saved.Bytes = bundle.Size() + patch.Size()
	return saved, nil
}

func savedWork(summary gitwork.Summary) *api.Work {
	return &api.Work{Changed: summary.Changed, Commit: summary.Commit, KeptUntil: time.Now().UTC().Add(api.Retention)}
}

// exportWork runs git inside the sandbox. Either writer may be nil.
func (s *sandbox) exportWork(ctx context.Context, guest *guestclient.Client, bundle, patch io.Writer) (gitwork.Summary, error) {
	stored := s.snapshot()
	request := gitwork.Request{Base: stored.Commit, Store: stored.Store, Bundle: bundle != nil, Patch: patch != nil}
	output, err := guest.Tool(ctx, append([]string{"work"}, request.Args()...))
	if err != nil {
		return gitwork.Summary{}, err
	}
	defer output.Close()
	stdout := &toolOutput{output: output}
	summary, err := gitwork.Read(stdout, cmp.Or(bundle, io.Discard), cmp.Or(patch, io.Discard))
	if complaint := strings.TrimSpace(stdout.stderr.String()); err != nil && complaint != "" {
		err = fmt.Errorf("git, in the sandbox: %s", complaint)
	}
	return summary, err
}

// toolOutput reads a tool's stdout and keeps the start of its stderr.
type toolOutput struct {
	output *guestclient.Output
	unread []byte
	stderr bytes.Buffer
}

func (t *toolOutput) Read(into []byte) (int, error) {
	for len(t.unread) == 0 {
		kind, data, err := t.output.Next()
		switch {
		case err != nil:
			return 0, err
		case kind == frame.Stdout:
			t.unread = data
		default:
			t.stderr.Write(data[:min(len(data), 2000-t.stderr.Len())])
		}
	}
	read := copy(into, t.unread)
	t.unread = t.unread[read:]
	return read, nil
}

// push never fails the sandbox: the work is safe in the blob store by now.
func (s *sandbox) push(ctx context.Context, saved *api.Work) {
	if !s.order.Request.Push || saved == nil || s.interim.Load() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	var bundle string
	if saved.Changed {
		bundle = s.host.blobs.Path(s.order.ID, blob.Bundle)
	}
	source, err := s.source()
	if err == nil {
		err = s.host.cache.Push(ctx, source, s.snapshot().Commit, s.order.Request.Branch, bundle)
	}
	if saved.Pushed = err == nil; err != nil {
		saved.PushError = boundedError(err).Message
	}
}

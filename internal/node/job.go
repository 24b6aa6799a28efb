package node

import (
	"context"
	"errors"
	"io"
	"path/filepath"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/joblog"
	"godel.dev/godel/pkg/api"
)

func (s *sandbox) logPath() string { return filepath.Join(s.host.outputDir(), s.fileName()) }

func (s *sandbox) openLog() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	var err error
	if s.isJob() && s.log == nil {
		s.log, err = joblog.Open(s.logPath())
	}
	return err
}

func (s *sandbox) jobLog() *joblog.Log {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.log
}

// jobPump copies a job's output from the guest to its log. done is nil for a sandbox with no job.
type jobPump struct {
	done <-chan struct{}
	// abort returns when the pump has stopped.
	abort func()
}

func (s *sandbox) pumpJob(ctx context.Context, output *guestclient.Output) jobPump {
	if !s.isJob() {
		return jobPump{abort: func() {}}
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		// While the log cannot be written the guest holds the job up, so no output is lost.
		_ = retry.Until(ctx, "copying a job's output", func() error {
			defer func() { output = nil }()
			return s.copyJobOutput(ctx, output)
		})
	}()
	return jobPump{done: done, abort: func() {
		cancel()
		<-done
	}}
}

func (s *sandbox) copyJobOutput(ctx context.Context, output *guestclient.Output) (err error) {
	if err := s.openLog(); err != nil {
		return err
	}
	log := s.jobLog()
	if s.snapshot().JobExit != nil {
		log.Seal()
		return nil
	}
	if output == nil {
		if output, err = s.reattachJob(ctx, log.Offset()+s.blots.held); err != nil {
			return err
		}
	}
	defer output.Close()
	defer context.AfterFunc(ctx, func() { _ = output.Close() })()
	overflowed := false
	for {
		kind, data, err := output.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil && log.Offset()+int64(len(data)) <= int64(s.order.Request.Disk) {
			err = s.blots.append(log, s.mask.Load(), kind, data)
		} else if err == nil && !overflowed {
			overflowed = true
			go s.killCommands(ctx, api.ReasonDiskLimit)
		}
		if err != nil {
			return err
		}
	}
	if err := s.blots.flush(log); err != nil {
		return err
	}
	exit := s.explain(ctx, output.Exit(), nil)
	if overflowed {
		exit.Reason = api.ReasonDiskLimit
	}
	endWithExit(s.jobSpan, exit)
	s.noteOrWarn(record{JobExit: &exit})
	log.Seal()
	return nil
}

func (s *sandbox) reattachJob(ctx context.Context, offset int64) (*guestclient.Output, error) {
	guest, err := s.connection(ctx)
	if !isConnected(guest) {
		// Nothing comes from a guest that is lost, and the sandbox's end stops the pump.
		<-ctx.Done()
		return nil, errors.Join(err, ctx.Err())
	}
	output, err := guest.Attach(ctx, api.JobProcess, offset)
	switch {
	case api.HasCode(err, api.CodeNotFound):
		// The earlier run ended between recording the sandbox and starting its job.
		return guest.Exec(ctx, s.inWorkdir(s.order.Request.Job()))
	case api.HasCode(err, api.CodeOutputGone):
		return guest.Attach(ctx, api.JobProcess, -1)
	}
	return output, err
}

// storeOutput moves the job's output to the blob store and returns its result.
func (s *sandbox) storeOutput(ctx context.Context) (*api.JobResult, error) {
	if err := s.openLog(); err != nil || !s.isJob() {
		return nil, err
	}
	log, exit := s.jobLog(), api.Exit{Code: api.ExitGodelFailed}
	log.Seal()
	if known := s.snapshot().JobExit; known != nil {
		exit = *known
	}
	result := log.Result(s.order.ID, exit)
	if log.Offset() == 0 {
		return result, nil
	}
	file, err := log.Reader(ctx, false)
	if err != nil {
		return result, err
	}
	defer file.Close()
	const framingAllowance = 6
	stored := s.host.blobs.Write(s.order.ID, blob.Output, framingAllowance*s.order.Request.Disk+api.KiB)
	defer stored.Abandon()
	if _, err := io.CopyBuffer(stored, file, make([]byte, min(log.Offset()+1024, 1<<20))); err != nil {
		return result, err
	}
	return result, stored.Commit()
}

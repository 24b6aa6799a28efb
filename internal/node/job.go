package node

import (
	"context"
	"errors"
	"io"
	"sync"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/joblog"
	"godel.dev/godel/pkg/api"
)

// jobOutput copies a job's output from the guest to a log on the node, and at the end to the blob
// store. For a sandbox that is no job it does nothing.
type jobOutput struct {
	spec       *spec
	path       string
	blobs      *blob.Store
	record     *recordFile
	guest      *guestConn
	secrets    *secrets
	executions *executions

	// span is the job's, if this process started it.
	span     telemetry.Span
	redactor redactor
	// copied is closed when the copying has ended, and is nil until that has begun.
	copied chan struct{}
	cancel context.CancelFunc

	mutex sync.Mutex
	log   *joblog.Log
}

// open does nothing if the log is open.
func (j *jobOutput) open() (err error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.spec.isJob() && j.log == nil {
		j.log, err = joblog.Open(j.path)
	}
	return err
}

// current is nil until the log is open.
func (j *jobOutput) current() *joblog.Log {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	return j.log
}

func (j *jobOutput) size() int64 {
	if log := j.current(); log != nil {
		return log.Offset()
	}
	return 0
}

func (j *jobOutput) close() {
	if log := j.current(); log != nil {
		_ = log.Close()
	}
}

// start runs the job's command.
func (j *jobOutput) start(ctx context.Context, guest *guestclient.Client) (*guestclient.Output, error) {
	command, err := j.spec.jobCommand(ctx)
	if err != nil {
		return nil, err
	}
	command, j.span = j.spec.traced(command, j.spec.cause.TraceParent, j.secrets)
	return guest.Exec(ctx, j.record.get().inWorkdir(command))
}

// startCopying copies until the job's exit is in the record. Without an output it attaches to the job.
func (j *jobOutput) startCopying(ctx context.Context, output *guestclient.Output) {
	if !j.spec.isJob() {
		return
	}
	ctx, j.cancel = context.WithCancel(ctx)
	j.copied = make(chan struct{})
	go func() {
		defer close(j.copied)
		// While the log cannot be written the guest holds the job up, so no output is lost.
		_ = retry.Until(ctx, "copying a job's output", func() error {
			defer func() { output = nil }()
			return j.copy(ctx, output)
		})
	}()
}

// stopCopying returns when it has stopped.
func (j *jobOutput) stopCopying() {
	if j.copied != nil {
		j.cancel()
		<-j.copied
	}
}

func (j *jobOutput) copy(ctx context.Context, output *guestclient.Output) (err error) {
	if err := j.open(); err != nil {
		return err
	}
	log := j.current()
	if j.record.get().JobExit != nil {
		log.Seal()
		return nil
	}
	if output == nil {
		if output, err = j.attach(ctx, log.Offset()+j.redactor.withheld); err != nil {
			return err
		}
	}
	defer output.Close()
	defer context.AfterFunc(ctx, func() { _ = output.Close() })()
	overflowed, err := j.appendAll(ctx, log, output)
	if err != nil {
		return err
	}
	exit := j.executions.explain(ctx, output.Exit(), nil)
	if overflowed {
		exit.Reason = api.ReasonDiskLimit
	}
	endWithExit(j.span, exit)
	j.record.updateOrWarn(record{JobExit: &exit})
	log.Seal()
	return nil
}

// appendAll has the commands killed if the output is more than the job may keep.
func (j *jobOutput) appendAll(ctx context.Context, log *joblog.Log, output *guestclient.Output) (overflowed bool, err error) {
	for {
		kind, data, err := output.Next()
		switch {
		case errors.Is(err, io.EOF):
			return overflowed, j.redactor.flush(log)
		case err != nil:
			return overflowed, err
		case log.Offset()+int64(len(data)) <= int64(j.spec.outputLimit()):
			if err := j.redactor.append(log, j.secrets.mask.Load(), kind, data); err != nil {
				return overflowed, err
			}
		case !overflowed:
			overflowed = true
			go j.guest.killCommands(ctx, api.ReasonDiskLimit)
		}
	}
}

func (j *jobOutput) attach(ctx context.Context, offset int64) (*guestclient.Output, error) {
	// For a guest that is lost, this waits until the sandbox's end stops the copying.
	guest, err := j.guest.awaitConnected(ctx)
	if err != nil {
		return nil, err
	}
	output, err := guest.Attach(ctx, api.JobProcess, offset)
	switch {
	case api.HasCode(err, api.CodeNotFound):
		// The earlier run ended between recording the sandbox and starting its job.
		command, err := j.spec.jobCommand(ctx)
		if err != nil {
			return nil, err
		}
		return guest.Exec(ctx, j.record.get().inWorkdir(command))
	case api.HasCode(err, api.CodeOutputGone):
		return guest.Attach(ctx, api.JobProcess, -1)
	}
	return output, err
}

// store puts the log into the blob store, and returns the job's result.
func (j *jobOutput) store(ctx context.Context) (*api.JobResult, error) {
	if err := j.open(); err != nil || !j.spec.isJob() {
		return nil, err
	}
	log, exit := j.current(), api.Exit{Code: api.ExitGodelFailed}
	log.Seal()
	if known := j.record.get().JobExit; known != nil {
		exit = *known
	}
	result := log.Result(j.spec.ID, exit)
	if log.Offset() == 0 {
		return result, nil
	}
	// A second name takes no room. Only a store on another file system needs a copy.
	if j.blobs.Link(j.spec.ID, blob.Output, j.path) == nil {
		return result, nil
	}
	file, err := log.Reader(ctx, false)
	if err != nil {
		return result, err
	}
	defer file.Close()
	const framingAllowance = 6
	stored := j.blobs.Write(j.spec.ID, blob.Output, framingAllowance*j.spec.Request.Disk+api.KiB)
	defer stored.Abandon()
	if _, err := io.CopyBuffer(stored, file, make([]byte, min(log.Offset()+1024, 1<<20))); err != nil {
		return result, err
	}
	return result, stored.Commit()
}

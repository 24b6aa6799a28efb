package stack

import (
	"context"
	"log/slog"
	"os"
	"syscall"
	"time"
)

// A write that fails in the middle of a purge leaves NATS 2.15 waiting for a lock that it holds itself.
// It says nothing, answers no more calls, and cannot be stopped, so only a new process helps.
const (
	hangCheckInterval = 500 * time.Millisecond
	// Checks are counted, not time, so that a process which was suspended does not find itself hung.
	checksAfterFullDisk, checksOtherwise = 10, 240
	// fullDiskMemory is how many checks a full disk counts as the likely cause.
	fullDiskMemory = 120
)

// awaitHang returns true when a probe has not returned for too long, and false when ctx ends.
func awaitHang(ctx context.Context, probe func(), diskIsFull func() bool) bool {
	var answered chan struct{}
	for waited, suspicion := 0, 0; waited < checksOtherwise && (waited < checksAfterFullDisk || suspicion <= 0); suspicion-- {
		if answered == nil {
			answered = make(chan struct{})
			go func(answered chan struct{}) {
				defer close(answered)
				probe()
			}(answered)
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(hangCheckInterval):
		}
		if diskIsFull() {
			suspicion = fullDiskMemory
		}
		select {
		case <-answered:
			answered, waited = nil, 0
		default:
			waited++
		}
	}
	return true
}

// startDir is where the relative paths in the program's arguments begin.
var startDir, _ = os.Getwd()

// replaceIfHung starts the program anew in this process, as after a crash. Sandboxes run on.
// If the services were stopping, it exits instead.
func (e *embeddedServer) replaceIfHung(watching, serving context.Context) {
	probe := func() {
		if server := e.latest.Load(); server != nil {
			server.Probe()
		}
	}
	if !awaitHang(watching, probe, func() bool { return e.failed.Load() || e.onReserve.Load() }) {
		return
	}
	slog.Error("the embedded NATS server hangs, so godeld starts anew as soon as its disk has room")
	for serving.Err() == nil && !e.reserve().MakeRoom(afterFailure) {
		time.Sleep(hangCheckInterval)
	}
	if program, err := os.Executable(); err == nil && serving.Err() == nil {
		_ = os.Chdir(startDir)
		slog.Error("godeld could not start anew", "error", syscall.Exec(program, os.Args, os.Environ()))
	}
	os.Exit(1)
}

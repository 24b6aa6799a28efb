package node

import (
	"context"
	"errors"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/pkg/api"
)

const (
	// startPatience is how long a start waits for room, before the scheduler looks for a node again.
	startPatience = 30 * time.Second
	// savePatience is how long each step of a sandbox's end waits for room, and stopPatience how long it
	// does once someone has asked for the stop.
	savePatience = 2 * time.Minute
	stopPatience = 10 * time.Second
	roomInterval = 100 * time.Millisecond
	// emptyLevel is where any failure is put down to the disk. A rise by as much is worth another try.
	emptyLevel = 0.25
	// maxTriesWithRoom ends the tries where the disk has room, since what is full may be the sandbox's own limit.
	maxTriesWithRoom = 3
)

// mayExplain reports whether work that began then may have failed for want of room. Not every program says so.
func (f *diskFloor) mayExplain(err error, began time.Time) bool {
	return diskspace.IsFull(err) || (err != nil && (f.level() < 1 || f.wasReachedSince(began)))
}

// lacksRoomFor reports whether the disk as it is now explains err.
func lacksRoomFor(err error, level float64) bool {
	return level < emptyLevel || (level < 1 && diskspace.IsFull(err)) || diskspace.IsOverQuota(err)
}

// roomHasGrown is about the time since the disk was at that level.
func (f *diskFloor) roomHasGrown(from float64) bool {
	return from < 1 && f.level() >= min(from+emptyLevel, 1)
}

// awaitRoom returns when the room has grown from that level, or after startPatience.
func (f *diskFloor) awaitRoom(ctx context.Context, from float64) {
	waiting, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for !f.roomHasGrown(from) && waiting.Err() == nil {
		_ = backoff.Sleep(waiting, roomInterval)
	}
}

// retryCall runs a caller's work, and again while it fails for want of room before it has begun to answer.
func (f *diskFloor) retryCall(ctx context.Context, spec *spec, work func() (answered bool, err error)) error {
	for deadline, triesWithRoom := time.Now().Add(savePatience), 0; ; {
		began := time.Now()
		answered, err := work()
		if answered || !f.mayExplain(err, began) || f.givesWay(spec) || ctx.Err() != nil || time.Now().After(deadline) {
			return err
		}
		if level := f.level(); lacksRoomFor(err, level) {
			f.awaitRoom(ctx, level)
		} else if triesWithRoom++; triesWithRoom == maxTriesWithRoom {
			return err
		}
	}
}

// retryStart makes the error of a start that met a full disk retryable. It first waits for room, so that the
// scheduler's few retries are not spent in vain.
func (f *diskFloor) retryStart(ctx context.Context, spec *spec, err error, began time.Time) error {
	if !f.mayExplain(err, began) {
		return err
	}
	if level := f.level(); lacksRoomFor(err, level) && !f.givesWay(spec) {
		f.awaitRoom(ctx, level)
	}
	fault := api.AsError(err)
	if diskspace.IsFull(err) {
		fault.Code, fault.Field = api.CodeExhausted, ""
	}
	fault.Retryable = true
	return fault
}

// untilItFits runs a step of the sandbox's end, and again while it fails for want of room. The team that
// must give way does not wait, since the room is its own to free.
func (s *sandbox) untilItFits(ctx context.Context, step func() error) error {
	floor, pause, triesWithRoom := s.node.storage.floor, backoff.New(roomInterval, savePatience/4), 0
	var deadline time.Time
	for {
		began := time.Now()
		err := step()
		if ctx.Err() != nil || !floor.mayExplain(err, began) || api.HasCode(err, api.CodeOverQuota) ||
			errors.Is(err, context.DeadlineExceeded) || floor.givesWay(s.spec) {
			return err
		}
		if deadline.IsZero() {
			s.logger().Warn("a sandbox's end waits for room on the disk", "error", err)
			if deadline = time.Now().Add(savePatience); s.stopOrder.Reason == api.ReasonRequested || s.record.get().Unsaved {
				deadline = time.Now().Add(stopPatience)
			}
		}
		level := floor.level()
		if !lacksRoomFor(err, level) {
			triesWithRoom++
		}
		if triesWithRoom == maxTriesWithRoom || !time.Now().Before(deadline) {
			return err
		}
		for next := time.Now().Add(pause.Next()); time.Now().Before(next) && time.Now().Before(deadline) && !floor.roomHasGrown(level) && !floor.givesWay(s.spec); {
			select {
			case <-ctx.Done():
				return err
			case later := <-s.stops:
				if s.stopOrder.Interim, s.stopOrder.Discard = later.Interim, later.Discard; later.Discard {
					return err
				}
				if soon := time.Now().Add(stopPatience); soon.Before(deadline) {
					deadline = soon
				}
			case <-time.After(roomInterval):
			}
		}
	}
}

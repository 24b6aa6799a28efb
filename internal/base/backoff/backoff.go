// Package backoff spaces out the tries of a loop. It imports little, so that the guest can use it.
//
//	for pause := backoff.New(time.Millisecond, time.Second); ; {
//		if err := try(); err == nil {
//			return nil
//		}
//		if err := pause.Wait(ctx); err != nil {
//			return err
//		}
//	}
package backoff

import (
	"context"
	"time"
)

// Backoff is a pause that doubles each time, up to a limit. It is for one goroutine.
type Backoff struct{ next, limit time.Duration }

// New returns a Backoff that begins with the pause first.
func New(first, limit time.Duration) *Backoff { return &Backoff{next: first, limit: limit} }

// Next returns the next pause, for a caller that does its own waiting.
func (b *Backoff) Next() time.Duration {
	pause := b.next
	b.next = min(2*pause, b.limit)
	return pause
}

// Wait sleeps for the next pause. It returns ctx's error, and returns early if ctx ends.
func (b *Backoff) Wait(ctx context.Context) error { return Sleep(ctx, b.Next()) }

// Sleep waits for that long. It returns ctx's error, and returns early if ctx ends.
func Sleep(ctx context.Context, pause time.Duration) error {
	if pause > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return ctx.Err()
}

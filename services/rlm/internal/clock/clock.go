// Package clock has timeouts that do not count the time spent waiting for others.
package clock

import (
	"context"
	"sync"
	"time"

	"godel.dev/godel/internal/base/backoff"
)

// Clock runs except while it is held. The zero value is ready for use.
type Clock struct {
	mutex sync.Mutex
	holds int
	// heldFor is how long it has been held, up to heldSince.
	heldFor   time.Duration
	heldSince time.Time
	released  chan struct{}
}

// Hold stops the clock until every hold has been released.
func (c *Clock) Hold() (release func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.holds++; c.holds == 1 {
		c.heldSince, c.released = time.Now(), make(chan struct{})
	}
	return sync.OnceFunc(func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if c.holds--; c.holds == 0 {
			close(c.released)
			c.heldFor, c.released = c.heldFor+time.Since(c.heldSince), nil
		}
	})
}

// now returns a channel too, if the clock is held.
func (c *Clock) now() (time.Time, <-chan struct{}) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.holds > 0 {
		return c.heldSince.Add(-c.heldFor), c.released
	}
	return time.Now().Add(-c.heldFor), nil
}

// WithTimeout returns a context that ends with cause once the clock has run for that long.
func (c *Clock) WithTimeout(parent context.Context, timeout time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	began, _ := c.now()
	go func() {
		for ctx.Err() == nil {
			switch now, released := c.now(); {
			case now.Sub(began) >= timeout:
				cancel(cause)
			case released == nil:
				_ = backoff.Sleep(ctx, timeout-now.Sub(began))
			default:
				select {
				case <-released:
				case <-ctx.Done():
				}
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

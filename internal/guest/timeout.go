package guest

import (
	"sync"
	"time"
)

// timeout is a command's time limit, whose clock can be stopped.
type timeout struct {
	// expired is nil if there is no limit.
	expired <-chan time.Time

	mutex sync.Mutex
	timer *time.Timer
	// left is what remained at since, which is zero while it rests.
	left  time.Duration
	since time.Time
}

func startTimeout(limit time.Duration) *timeout {
	if limit == 0 {
		return &timeout{}
	}
	timer := time.NewTimer(limit)
	return &timeout{expired: timer.C, timer: timer, left: limit, since: time.Now()}
}

// rest stops the clock, or lets it go on. A repeat has no further effect.
func (t *timeout) rest(resting bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	switch {
	case t.timer == nil || resting == t.since.IsZero():
	case resting:
		t.timer.Stop()
		t.left, t.since = t.left-time.Since(t.since), time.Time{}
	default:
		t.timer.Reset(t.left)
		t.since = time.Now()
	}
}

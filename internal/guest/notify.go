package guest

import (
	"slices"
	"time"
)

const (
	notifyTimeout = time.Second
	// maxRecentNotices is how many messages are remembered, so that a program that retries gets each once.
	maxRecentNotices = 32
)

// notifier prints why a connection was refused on the stderr of the program that tried it. No other
// way reaches every user: curl and git drop a proxy's reason, and TCP and DNS have no place for one.
type notifier struct {
	turn   chan struct{}
	recent []notice
	asRoot func(work func())
}

type notice struct {
	pid     int
	message string
}

// notify returns once the message is printed, so that it comes before the program's own. find returns
// the program's pid, or 0.
func (t *notifier) notify(find func() int, message string) {
	expiry := time.After(notifyTimeout)
	select {
	case t.turn <- struct{}{}:
	case <-expiry:
		return
	}
	done := make(chan struct{})
	go func() {
		next := notice{message: message}
		if t.asRoot(func() { next.pid = find() }); next.pid != 0 && !slices.Contains(t.recent, next) {
			t.recent = append(t.recent[max(0, len(t.recent)+1-maxRecentNotices):], next)
			printFor(next.pid, "godel: "+message+"\n")
		}
		<-t.turn
		close(done)
	}()
	select {
	case <-done:
	case <-expiry:
	}
}

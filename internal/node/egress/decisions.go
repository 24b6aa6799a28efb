package egress

import (
	"slices"
	"sync"
	"time"

	"godel.dev/godel/pkg/api"
)

const (
	firstReportDelay = time.Second
	lastReportDelay  = time.Minute
	// maxReported bounds a report's allowed entries and, apart from them, its refused ones.
	maxReported = 32
)

// decisions counts like decisions and reports them in batches. The delay doubles with each report,
// and starts over after a quiet lastReportDelay.
type decisions struct {
	report func([]api.NetworkDecision)
	// reporting keeps reports in order.
	reporting sync.Mutex

	lock     sync.Mutex
	pending  []api.NetworkDecision
	timer    *time.Timer
	delay    time.Duration
	reported time.Time
	closed   bool
}

func (d *decisions) add(decision api.NetworkDecision) {
	d.lock.Lock()
	defer d.lock.Unlock()
	if d.report == nil || d.closed {
		return
	}
	if len(d.pending) == 0 {
		d.delay = min(2*d.delay, lastReportDelay)
		if time.Since(d.reported) > lastReportDelay {
			d.delay = firstReportDelay
		}
		d.timer = time.AfterFunc(d.delay, d.flush)
	}
	index, peers := d.find(decision)
	if index < 0 && peers >= maxReported {
		decision = api.NetworkDecision{Allowed: decision.Allowed}
		index, _ = d.find(decision)
	}
	if index < 0 {
		index, d.pending = len(d.pending), append(d.pending, decision)
	}
	d.pending[index].Count++
}

// find also counts the entries with the same outcome.
func (d *decisions) find(decision api.NetworkDecision) (index, peers int) {
	index = slices.IndexFunc(d.pending, func(entry api.NetworkDecision) bool {
		if entry.Allowed == decision.Allowed {
			peers++
		}
		entry.Count = 0
		return entry == decision
	})
	return index, peers
}

func (d *decisions) flush() {
	d.reporting.Lock()
	defer d.reporting.Unlock()
	d.lock.Lock()
	batch := d.pending
	d.pending, d.reported = nil, time.Now()
	d.lock.Unlock()
	if len(batch) > 0 {
		d.report(batch)
	}
}

func (d *decisions) close() {
	d.lock.Lock()
	if d.closed = true; d.timer != nil {
		d.timer.Stop()
	}
	d.lock.Unlock()
	d.flush()
}

package node

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	// watchLevel is where sandboxes begin to be measured, so that the writer is known at the floor.
	watchLevel = 2.0
	// levelStep is how far the free room must change for them to be measured again.
	levelStep = 1.0 / 64
	// flushLevel is as far as a VM that was stopped may take the disk, before it counts as writing on.
	flushLevel = 0.625
	// measureWait is how long a decision waits for measurements. A slower sandbox is judged by its count of writes.
	measureWait     = 10 * time.Millisecond
	parallelMeasure = 8
	// idleInterval is how often a sandbox without commands is measured, while the others explain where the room goes.
	idleInterval = 10 * time.Second
	// stopTimeout is how long a guest gets to kill its commands, before it counts as writing on.
	stopTimeout = 2 * time.Second
)

// diskGuard watches the free room on the node's disk, finds who is taking it, and stops them as the diskFloor says.
// Far from the floor it costs a system call now and then. Only its own goroutine uses it.
type diskGuard struct {
	node  *node
	floor *diskFloor
	// meter is nil if the backend keeps files elsewhere, so that only job output is on this disk.
	meter driver.DiskMeter
	// Idle sandboxes are measured one at a time, so that a thousand of them do not delay the others.
	busySlots, idleSlots *slots
	workers              sync.WaitGroup
	writers              map[*sandbox]*diskWriter
	// level and measured are as of the last round of measurements.
	level    float64
	measured time.Time
	// unexplained counts the rounds in a row in which the sandboxes that were measured did not explain the fall.
	unexplained int
	pruned      time.Time
}

// diskWriter is what the guard knows of one sandbox.
type diskWriter struct {
	// files is the last measurement. output is the size of the job's output.
	files  measurement
	output int64
	// suspect says that it is measured in every round.
	suspect bool
	// asked is when the last measurement was begun.
	asked time.Time
	// pending gets the measurement that is under way.
	pending chan measurement
	// written is the count of writes at the last round that this measurement was late for, or else 0.
	// assumed adds up the growth that was put down to those.
	written, assumed int64
	// growth is what it has written lately, in floors. Each round halves it.
	growth float64
	// stopping is set while its commands are being killed, and stopped until it is next measured afresh.
	stopping atomic.Bool
	stopped  bool
	// wasStopped says that it has been stopped at some time since the disk came near its floor.
	wasStopped bool
}

// measurement has what a sandbox's instance and the places of its task take, by name, where that could be told.
type measurement map[string]diskspace.Amount

// since leaves out the places that only one of the two has.
func (m measurement) since(earlier measurement) (grown diskspace.Amount) {
	for name, now := range m {
		if before, known := earlier[name]; known {
			grown = grown.Plus(now.Minus(before))
		}
	}
	return grown
}

func newDiskGuard(n *node) *diskGuard {
	g := &diskGuard{node: n, floor: n.storage.floor, busySlots: newSlots(parallelMeasure), idleSlots: newSlots(1)}
	g.meter, _ = n.backend.driver.(driver.DiskMeter)
	return g
}

func (n *node) guardDisk(ctx context.Context) error {
	g := newDiskGuard(n)
	defer g.workers.Wait()
	for {
		level := watchLevel + 1
		if space, err := diskspace.Of(n.Dir); err == nil {
			level = space.Level()
			g.check(ctx, space)
		}
		// No writer takes a floor in less than a tenth of a second.
		const perFloor, shortest, longest = 100, 5, 500
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Duration(min(max((level-watchLevel)*perFloor, shortest), longest)) * time.Millisecond):
		}
	}
}

func (g *diskGuard) check(ctx context.Context, space diskspace.Space) {
	level := space.Level()
	if level >= 1 {
		g.floor.forgive()
	} else if g.floor.noteReached(); time.Since(g.pruned) > time.Minute {
		g.pruned = time.Now()
		g.workers.Go(g.node.shrinkCaches)
	}
	switch {
	case level >= watchLevel:
		if g.writers != nil {
			g.writers = nil
			g.floor.choose(space, nil, nil)
		}
	// On a disk that stays full, the measurements that were late for one round are taken in by the next.
	case g.writers == nil || math.Abs(level-g.level) >= levelStep || (level < 1 && time.Since(g.measured) > time.Second):
		g.round(ctx, space)
	}
}

// round measures all sandboxes, and stops those that must give way. A fall that no measurement explains is
// charged to nobody, since any program of the host may be the cause.
func (g *diskGuard) round(ctx context.Context, space diskspace.Space) {
	fall := g.level - space.Level()
	if g.writers == nil {
		fall = 0
	}
	g.level, g.measured = space.Level(), time.Now()
	explained := g.measureAll(ctx, space)
	if g.unexplained++; explained >= fall/2 {
		g.unexplained = 0
	}
	held, growth := map[string]diskspace.Amount{}, map[string]float64{}
	for s, writer := range g.writers {
		held[s.Team] = held[s.Team].Plus(diskspace.Amount{Bytes: writer.output + writer.assumed})
		for _, taken := range writer.files {
			held[s.Team] = held[s.Team].Plus(taken)
		}
		growth[s.Team] += writer.growth
	}
	for _, team := range g.floor.choose(space, held, growth) {
		g.stopTeam(ctx, team)
	}
}

// measureAll returns how much the sandboxes have grown since the last round.
func (g *diskGuard) measureAll(ctx context.Context, space diskspace.Space) (total float64) {
	writers, places := map[*sandbox]*diskWriter{}, g.placesOfTasks()
	for _, s := range g.node.sandboxes.all() {
		writer := g.writers[s]
		// What it wrote before it was stopped must not count against it again.
		if writer == nil || (writer.stopped && !writer.stopping.Load() && writer.pending == nil && !g.mayBeFlushing(s)) {
			writer = &diskWriter{output: s.job.size(), wasStopped: writer != nil}
		}
		// An idle sandbox may have left a writer in the background.
		writer.suspect = s.isJob() || places[s.spec] != nil || s.executions.isBusy() || writer.growth >= leastGrowth || g.unexplained > 1
		switch writers[s] = writer; {
		case writer.pending != nil:
		case writer.suspect:
			writer.pending, writer.asked = g.measure(ctx, s, places[s.spec], g.busySlots), g.measured
		case g.measured.Sub(writer.asked) > idleInterval:
			writer.pending, writer.asked = g.measure(ctx, s, places[s.spec], g.idleSlots), g.measured
		}
	}
	g.writers = writers
	waiting, cancel := context.WithTimeout(ctx, measureWait)
	defer cancel()
	for s, writer := range writers {
		if writer.suspect && writer.pending != nil && writer.written == 0 {
			select {
			case files := <-writer.pending:
				writer.pending <- files
			case <-waiting.Done():
			}
		}
		grown := max(space.Floors(g.update(s, writer)), 0)
		if total, writer.growth = total+grown, writer.growth/2+grown; writer.stopped {
			writer.growth = 0
		}
	}
	return total
}

// mayBeFlushing is about a sandbox that was stopped. A VM goes on to write what its commands left in its memory.
func (g *diskGuard) mayBeFlushing(s *sandbox) bool {
	return g.node.backend.runsVMs() && !s.executions.isBusy() && g.level > flushLevel
}

// placesOfTasks gives a place that several tasks share to the oldest, so that it counts once.
func (g *diskGuard) placesOfTasks() map[*spec]map[string]diskspace.Measure {
	places, given := map[*spec]map[string]diskspace.Measure{}, map[string]bool{}
	for _, task := range g.floor.runningTasks() {
		places[task.spec] = map[string]diskspace.Measure{}
		for name, measure := range task.places.All() {
			if !given[name] {
				places[task.spec][name], given[name] = measure, true
			}
		}
	}
	return places
}

// measure adds the sandbox's instance to places. It returns nil if there is nothing to measure.
func (g *diskGuard) measure(ctx context.Context, s *sandbox, places map[string]diskspace.Measure, turns *slots) chan measurement {
	if instance := s.record.get().Instance; g.meter != nil && instance != "" {
		if places == nil {
			places = map[string]diskspace.Measure{}
		}
		places[instance] = g.node.backend.measureOf(instance)
	}
	if len(places) == 0 {
		return nil
	}
	result := make(chan measurement, 1)
	g.workers.Go(func() {
		files := measurement{}
		if release, err := turns.acquire(ctx, s.Team); err == nil {
			for name, measure := range places {
				if taken, err := measure(); err == nil {
					files[name] = taken
				}
			}
			release()
		}
		result <- files
	})
	return result
}

// update returns how much a sandbox has grown since the last round. Its first measurement shows no growth.
func (g *diskGuard) update(s *sandbox, writer *diskWriter) (grown diskspace.Amount) {
	output := s.job.size()
	grown.Bytes, writer.output = output-writer.output, output
	if writer.pending == nil {
		return grown
	}
	select {
	case files := <-writer.pending:
		grown = grown.Plus(files.since(writer.files)).Minus(diskspace.Amount{Bytes: writer.assumed})
		writer.files, writer.pending, writer.written, writer.assumed = files, nil, 0, 0
	default:
		if !writer.suspect || g.meter == nil {
			break
		}
		written := max(g.meter.BytesWritten(s.record.get().Instance), 1)
		if more := written - writer.written; writer.written > 0 && more > 0 {
			grown.Bytes, writer.assumed = grown.Bytes+more, writer.assumed+more
		}
		writer.written = written
	}
	return grown
}

// stopTeam stops the team's sandboxes that write much.
func (g *diskGuard) stopTeam(ctx context.Context, team string) {
	stops, fastest := g.floor.countStop(team), 0.0
	for s, writer := range g.writers {
		if s.Team == team {
			fastest = max(fastest, writer.growth)
		}
	}
	tasks := g.floor.runningTasks()
	for s, writer := range g.writers {
		if s.Team != team || writer.growth < fastest/4 || writer.stopping.Swap(true) {
			continue
		}
		if own := slices.IndexFunc(tasks, func(task *diskTask) bool { return task.spec == s.spec }); own >= 0 {
			for index, task := range tasks {
				if index == own || task.sharesPlaceWith(tasks[own]) {
					task.cancel(diskFull(task.spec, "this sandbox was filling it"))
				}
			}
		}
		force := writer.wasStopped && stops > maxStops
		writer.growth, writer.stopped, writer.wasStopped = 0, true, true
		g.workers.Go(func() {
			s.stopWriting(ctx, force)
			writer.stopping.Store(false)
		})
	}
}

// stopWriting kills the sandbox's commands. With force it ends the guest, which has not been able to stop them.
func (s *sandbox) stopWriting(ctx context.Context, force bool) {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	var err error
	switch guest := s.guest.current(); {
	case guest == nil:
		return
	case force:
		err = s.node.backend.driver.Kill(ctx, s.record.get().Instance)
	default:
		err = guest.KillAll(ctx, api.ReasonDiskFull, 0)
	}
	s.logger().Warn("the disk is nearly full, so a sandbox's commands were killed", "team", s.Team, "error", err)
}

// startWithinDisk runs a start, unless the team must give way on the disk.
func (s *sandbox) startWithinDisk(ctx context.Context) (guest *guestclient.Client, err error) {
	if err := s.node.storage.floor.checkStart(s.spec); err != nil {
		return nil, err
	}
	began := time.Now()
	err = s.node.storage.floor.runTask(ctx, s.spec, func(ctx context.Context) (err error) {
		guest, err = newStarter(s).run(ctx)
		return err
	})
	return guest, s.node.storage.floor.retryStart(ctx, s.spec, err, began)
}

// checkDisk refuses a call that starts a command or adds files, if the team may write no more. It can still read and delete.
func (s *sandbox) checkDisk(method, route string) error {
	if (method != http.MethodPost && method != http.MethodPut) || strings.Contains(route, "{process}") {
		return nil
	}
	return s.node.storage.floor.checkWrite(s.spec)
}

// cachesInUse returns the checkouts and layers that sandboxes and warm pools stand on.
func (n *node) cachesInUse() (checkouts, layers []string) {
	layers = n.templates.layers()
	for _, s := range n.sandboxes.all() {
		stored := s.record.get()
		checkouts, layers = append(checkouts, stored.Checkout), append(layers, stored.Layers...)
	}
	return checkouts, layers
}

// shrinkCaches drops what would only have made a later start faster.
func (n *node) shrinkCaches() {
	// A task has no record of the layers that it has fetched.
	unusedFor := time.Minute
	if tasks := n.storage.floor.runningTasks(); len(tasks) > 0 {
		unusedFor += time.Since(tasks[0].began)
	}
	checkouts, layers := n.cachesInUse()
	if err := errors.Join(n.storage.repos.Shrink(checkouts, time.Now()), n.storage.layers.Prune(layers, unusedFor)); err != nil {
		slog.Warn("the caches were not shrunk", "error", err)
	}
}

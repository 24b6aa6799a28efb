package node

import (
	"context"
	"math"
	"slices"
	"sync"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
)

// Amounts here are multiples of the disk's floor, as diskspace.Space.Level is.
const (
	// sharedLevel is where every team's writers are stopped. From the floor down to it, only those of the
	// team that takes the most are, so that the others go on.
	sharedLevel = 0.5
	// leastHolding is what a team must take to count as the one that takes the most.
	leastHolding = 0.25
	// leastGrowth is what a team must have just written to be stopped.
	leastGrowth = 1.0 / 128
	// maxStops is how often a team is stopped before it may run nothing more, since each time takes some of the floor.
	maxStops = 3
)

// diskFloor decides which teams must give way when the node's disk, or that of the stores, is nearly full.
type diskFloor struct {
	// disks has the node's own first.
	disks []disk
	look  func(dir string) (diskspace.Space, error)

	mutex sync.Mutex
	// held is what each team's sandboxes took when they were last measured, and stored what its last start order said.
	held   map[string]diskspace.Amount
	stored map[string]api.Size
	// stops counts how often each team was stopped since the disk was last above its floor.
	stops map[string]int
	// reached is when the node's disk was last seen under its floor.
	reached time.Time
	// tasks are oldest first.
	tasks []*diskTask
}

// disk is a file system that the node writes to.
type disk struct {
	dir string
	// hasSandboxes and hasSnapshots say what counts as a team's part of it.
	hasSandboxes, hasSnapshots bool
}

// diskTask is a start, or git's reading of saved work. These write to caches and to spare instances,
// which its places name.
type diskTask struct {
	spec   *spec
	began  time.Time
	cancel context.CancelCauseFunc
	places diskspace.Places
}

// sharesPlaceWith is true of starts that wait for one fetch, which ends only when all are called off.
func (t *diskTask) sharesPlaceWith(other *diskTask) bool {
	others := other.places.All()
	for name := range t.places.All() {
		if others[name] != nil {
			return true
		}
	}
	return false
}

// newDiskFloor takes "" as the folder of snapshots that are in a bucket.
func newDiskFloor(nodeDir, blobDir, snapshotDir string) *diskFloor {
	f := &diskFloor{look: diskspace.Of, stored: map[string]api.Size{}, stops: map[string]int{}}
	for _, dir := range []string{nodeDir, blobDir, snapshotDir} {
		if dir != "" && !slices.ContainsFunc(f.disks, func(known disk) bool { return onOneDevice(known.dir, dir) }) {
			f.disks = append(f.disks, disk{dir: dir, hasSandboxes: dir == nodeDir, hasSnapshots: onOneDevice(dir, snapshotDir)})
		}
	}
	return f
}

func onOneDevice(a, b string) bool {
	var first, second syscall.Stat_t
	return syscall.Stat(a, &first) == nil && syscall.Stat(b, &second) == nil && first.Dev == second.Dev
}

func diskFull(spec *spec, consequence string) error {
	return api.Errorf(api.CodeExhausted, "the disk of node %s is nearly full, and %s. To free room, end sandboxes with `godel rm`, "+
		"delete their files with `godel rm --discard`, or remove snapshots and volumes", spec.Node, consequence)
}

// isReached is about the node's own disk.
func (f *diskFloor) isReached() bool {
	space, err := f.look(f.disks[0].dir)
	return err == nil && space.Level() < 1
}

// level is that of the fullest disk.
func (f *diskFloor) level() float64 {
	level := math.Inf(1)
	for _, disk := range f.disks {
		if space, err := f.look(disk.dir); err == nil {
			level = min(level, space.Level())
		}
	}
	return level
}

func (f *diskFloor) noteReached() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.reached = time.Now()
}

func (f *diskFloor) wasReachedSince(then time.Time) bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return !f.reached.Before(then)
}

// givesWay reports whether it is this team that must free room.
func (f *diskFloor) givesWay(spec *spec) bool {
	return f.stopsOf(spec.Team) > 0 || f.checkStore(spec) != nil
}

// checkStart refuses a new sandbox of a team that must give way. One that stores nothing may be needed to pull
// work, or to empty a volume.
func (f *diskFloor) checkStart(spec *spec) error {
	f.mutex.Lock()
	f.stored[spec.Team] = spec.Stored
	f.mutex.Unlock()
	if !placement.Stores(&spec.Request) {
		return f.checkWrite(spec)
	}
	return f.checkStore(spec)
}

// checkStore refuses what would add to the storage of a team that must give way.
func (f *diskFloor) checkStore(spec *spec) error {
	for _, disk := range f.disks {
		if space, err := f.look(disk.dir); err == nil && space.Level() < 1 && f.largest(disk, space) == spec.Team {
			return diskFull(spec, "team "+spec.Team+" takes the most of it")
		}
	}
	return f.checkWrite(spec)
}

// countStored adds a snapshot to what the team's last start order said.
func (f *diskFloor) countStored(team string, added api.Size) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.stored[team] += added
}

// checkWrite refuses new commands and files to a team that has been stopped too often.
func (f *diskFloor) checkWrite(spec *spec) error {
	if f.stopsOf(spec.Team) >= maxStops {
		return diskFull(spec, "team "+spec.Team+" has kept writing to it")
	}
	return nil
}

// largest is the team that takes the most of a disk, or "" if none takes much.
func (f *diskFloor) largest(of disk, space diskspace.Space) (largest string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	most := leastHolding
	consider := func(team string) {
		var part diskspace.Amount
		if of.hasSandboxes {
			part = f.held[team]
		}
		if of.hasSnapshots {
			part.Bytes += int64(f.stored[team])
		}
		if holding := space.Floors(part); holding > most {
			largest, most = team, holding
		}
	}
	for team := range f.held {
		consider(team)
	}
	for team := range f.stored {
		consider(team)
	}
	return largest
}

// choose takes what each team holds and what it has just written, and returns the teams to stop.
func (f *diskFloor) choose(space diskspace.Space, held map[string]diskspace.Amount, growth map[string]float64) (teams []string) {
	f.mutex.Lock()
	f.held = held
	f.mutex.Unlock()
	level, largest, fastest := space.Level(), f.largest(f.disks[0], space), 0.0
	for _, grown := range growth {
		fastest = max(fastest, grown)
	}
	for team, grown := range growth {
		mustGiveWay := level < sharedLevel || (level < 1 && (team == largest || f.stopsOf(team) > 0))
		if mustGiveWay && grown >= max(leastGrowth, fastest/2) {
			teams = append(teams, team)
		}
	}
	return teams
}

func (f *diskFloor) stopsOf(team string) int {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.stops[team]
}

func (f *diskFloor) countStop(team string) (stops int) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.stops[team]++
	return f.stops[team]
}

// forgive is for a disk that is above its floor.
func (f *diskFloor) forgive() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	clear(f.stops)
}

// runTask runs work that is called off if it fills the disk.
func (f *diskFloor) runTask(ctx context.Context, spec *spec, work func(context.Context) error) error {
	within, cancel := context.WithCancelCause(ctx)
	task := &diskTask{spec: spec, began: time.Now(), cancel: cancel}
	f.mutex.Lock()
	f.tasks = append(f.tasks, task)
	f.mutex.Unlock()
	defer func() {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		f.tasks = slices.DeleteFunc(f.tasks, func(other *diskTask) bool { return other == task })
		cancel(nil)
	}()
	err := work(diskspace.WithPlaces(within, &task.places))
	if err != nil && within.Err() != nil && ctx.Err() == nil {
		return context.Cause(within)
	}
	return err
}

func (f *diskFloor) runningTasks() []*diskTask {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.tasks)
}

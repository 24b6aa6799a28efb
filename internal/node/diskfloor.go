package node

import (
	"context"
	"slices"
	"sync"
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
	// dirs are on those disks, the node's own first.
	dirs []string
	// countsStored says that the teams' snapshots are on one of them, and not in a bucket.
	countsStored bool

	mutex sync.Mutex
	// held is what each team's sandboxes took when they were last measured, and stored what its last start order said.
	held   map[string]diskspace.Amount
	stored map[string]api.Size
	// stops counts how often each team was stopped since the disk was last above its floor.
	stops map[string]int
	// tasks are oldest first.
	tasks []*diskTask
}

// diskTask is a start, or git's reading of saved work. These write to caches and to spare instances,
// where no sandbox's measurement sees it.
type diskTask struct {
	spec   *spec
	began  time.Time
	cancel context.CancelCauseFunc
}

// newDiskFloor takes "" as the folder of snapshots that are in a bucket.
func newDiskFloor(nodeDir, blobDir, snapshotDir string) *diskFloor {
	f := &diskFloor{dirs: []string{nodeDir, blobDir}, stored: map[string]api.Size{}, stops: map[string]int{}}
	if snapshotDir != "" {
		f.dirs, f.countsStored = append(f.dirs, snapshotDir), true
	}
	return f
}

func diskFull(spec *spec, consequence string) error {
	return api.Errorf(api.CodeExhausted, "the disk of node %s is nearly full, and %s. To free room, end sandboxes with `godel rm`, "+
		"delete their files with `godel rm --discard`, or remove snapshots and volumes", spec.Node, consequence)
}

// isReached is about the node's own disk.
func (f *diskFloor) isReached() bool {
	space, err := diskspace.Of(f.dirs[0])
	return err == nil && space.Level() < 1
}

// checkStart refuses a new sandbox of a team that must give way. One that stores nothing may be needed to pull
// work, or to empty a volume.
func (f *diskFloor) checkStart(spec *spec) error {
	if f.countsStored {
		f.mutex.Lock()
		f.stored[spec.Team] = spec.Stored
		f.mutex.Unlock()
	}
	if !placement.Stores(&spec.Request) {
		return f.checkWrite(spec)
	}
	return f.checkStore(spec)
}

// checkStore refuses what would add to the storage of a team that must give way.
func (f *diskFloor) checkStore(spec *spec) error {
	for _, dir := range f.dirs {
		if space, err := diskspace.Of(dir); err == nil && space.Level() < 1 && f.largest(space) == spec.Team {
			return diskFull(spec, "team "+spec.Team+" takes the most of it")
		}
	}
	return f.checkWrite(spec)
}

// countStored adds a snapshot to what the team's last start order said.
func (f *diskFloor) countStored(team string, added api.Size) {
	if f.countsStored {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		f.stored[team] += added
	}
}

// checkWrite refuses new commands and files to a team that has been stopped too often.
func (f *diskFloor) checkWrite(spec *spec) error {
	if f.stopsOf(spec.Team) >= maxStops {
		return diskFull(spec, "team "+spec.Team+" has kept writing to it")
	}
	return nil
}

// largest is the team that takes the most, or "" if none takes much.
func (f *diskFloor) largest(space diskspace.Space) (largest string) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	most := leastHolding
	consider := func(team string) {
		if holding := space.Floors(f.held[team].Plus(diskspace.Amount{Bytes: int64(f.stored[team])})); holding > most {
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
	level, largest, fastest := space.Level(), f.largest(space), 0.0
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
	err := work(within)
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

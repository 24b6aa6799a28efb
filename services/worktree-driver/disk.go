package worktree

import (
	"maps"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/ownedfiles"
	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	diskInterval = 100 * time.Millisecond
	// slack is how much a sandbox that is over its limit may still write, so that it can clean up.
	slack = api.MiB
	// stale makes up for writes that deletions elsewhere hid from the file system's free space.
	stale = 5 * time.Minute
)

// diskMonitor holds sandboxes and volumes to their disk limits on file systems without quotas.
//
// Walking every sandbox would cost too much, so it watches the file system's free space. A sandbox
// is measured only when the space consumed since its last measurement, by anyone, could have taken
// it over its limit.
type diskMonitor struct {
	dir      string
	files    *ownedfiles.Access
	breaches chan driver.Breach
	stopping chan struct{}
	stopped  chan struct{}

	mutex sync.Mutex
	// watched has, for each instance, its own use and then those of the volumes that it can write to.
	watched map[string][]*diskUse
	// volumes are remembered while nobody has them, so that one excess is not punished twice.
	volumes map[string]*diskUse
	free    diskspace.Amount
	// consumed adds up every fall in free space and inodes.
	consumed api.Size
}

type diskUse struct {
	mutex   sync.Mutex
	measure func() api.Size
	limit   api.Size
	// used is the last measurement, which was taken at that time and at that total consumed.
	used, consumed api.Size
	measured       time.Time
	// rest keeps the walks of a large sandbox to a tenth of a core.
	rest time.Duration
	// tolerated is the limit, or a little more than the use at the last breach.
	tolerated api.Size
	// hits counts the breaches, for each instance that writes here.
	hits map[string]int
}

func newDiskMonitor(dir string, files *ownedfiles.Access) *diskMonitor {
	m := &diskMonitor{
		dir: dir, files: files, watched: map[string][]*diskUse{}, volumes: map[string]*diskUse{},
		breaches: make(chan driver.Breach, 64), stopping: make(chan struct{}), stopped: make(chan struct{}),
	}
	m.sample()
	return m
}

func (m *diskMonitor) stop() {
	close(m.stopping)
	<-m.stopped
}

// watch with adopted set measures the instance soon, since nothing is known of its files.
func (m *diskMonitor) watch(watched *instance, adopted bool) {
	own := &diskUse{measure: func() api.Size { return m.files.Measure(watched.places()).Charged }, hits: map[string]int{}}
	own.join(watched.name, watched.Shape.Resources.Disk)
	uses := []*diskUse{own}
	for _, volume := range watched.Volumes {
		if use := m.volume(volume.ID); !volume.ReadOnly && volume.Size > 0 && !slices.Contains(uses, use) {
			use.join(watched.name, volume.Size)
			uses = append(uses, use)
		}
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if !adopted {
		own.consumed, own.measured = m.consumed, time.Now()
	}
	m.watched[watched.name] = uses
}

func (m *diskMonitor) volume(id string) *diskUse {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.volumes[id] == nil {
		m.volumes[id] = &diskUse{measure: func() api.Size { return m.files.Measure(hostenv.Places{Dirs: []string{volumeDir(m.dir, id)}}).Charged }, hits: map[string]int{}}
	}
	return m.volumes[id]
}

func (m *diskMonitor) forgetVolume(id string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	delete(m.volumes, id)
}

func (m *diskMonitor) forget(name string) {
	m.mutex.Lock()
	uses := m.watched[name]
	delete(m.watched, name)
	m.mutex.Unlock()
	for _, volume := range uses[min(1, len(uses)):] {
		// The volume's next user must not answer for this one's last writes.
		if volume.leave(name) {
			volume.check(m.sample())
		}
	}
}

// hits brings the instance's measurements up to date, and returns how often it has been over a limit.
func (m *diskMonitor) hits(name string) (hits int) {
	m.mutex.Lock()
	uses := m.watched[name]
	m.mutex.Unlock()
	for _, use := range uses {
		for _, writer := range use.check(m.sample()) {
			// The caller learns of its own breach from the count.
			if writer != name {
				go m.report(writer)
			}
		}
		use.mutex.Lock()
		hits += use.hits[name]
		use.mutex.Unlock()
	}
	return hits
}

// hasRoom reports whether the instance's own files, or those of one of its volumes, may grow by that much.
func (m *diskMonitor) hasRoom(name, volume string, more api.Size) bool {
	m.mutex.Lock()
	use := m.volumes[volume]
	if own := m.watched[name]; volume == "" && len(own) > 0 {
		use = own[0]
	}
	m.mutex.Unlock()
	if use == nil {
		return false
	}
	consumed := m.sample()
	use.mutex.Lock()
	defer use.mutex.Unlock()
	if use.measured.IsZero() || more > use.limit-(use.used+consumed-use.consumed) {
		use.used, use.consumed, use.measured = use.measure(), consumed, time.Now()
	}
	return more <= use.limit-use.used
}

func (m *diskMonitor) report(name string) {
	select {
	case m.breaches <- driver.Breach{Name: name, Reason: api.ReasonDiskLimit}:
	case <-m.stopping:
	}
}

func (m *diskMonitor) sample() (consumed api.Size) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if space, err := diskspace.Of(m.dir); err == nil {
		fall := m.free.Minus(space.Free)
		m.consumed, m.free = m.consumed+api.Size(max(fall.Bytes, 0))+api.Size(max(fall.Inodes, 0))*hostenv.LeastFileSize, space.Free
	}
	return m.consumed
}

func (m *diskMonitor) run() {
	defer close(m.stopped)
	ticker := time.NewTicker(diskInterval)
	defer ticker.Stop()
	for {
		select {
		case <-m.stopping:
			return
		case <-ticker.C:
		}
		consumed := m.sample()
		m.mutex.Lock()
		watched := slices.Collect(maps.Values(m.watched))
		m.mutex.Unlock()
		for _, uses := range watched {
			for _, use := range uses {
				for _, writer := range use.check(consumed) {
					m.report(writer)
				}
			}
		}
	}
}

func (u *diskUse) join(name string, limit api.Size) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	if u.hits[name] = 0; limit != u.limit {
		u.limit, u.tolerated = limit, limit
	}
}

func (u *diskUse) leave(name string) (last bool) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	delete(u.hits, name)
	return len(u.hits) == 0
}

// check returns the writers if they have just passed the limit. It cannot tell which of them did.
func (u *diskUse) check(consumed api.Size) (writers []string) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	since := time.Since(u.measured)
	if since < u.rest || (since < stale && u.used+consumed-u.consumed <= u.tolerated) {
		return nil
	}
	began := time.Now()
	u.used, u.consumed = u.measure(), consumed
	u.measured = time.Now()
	u.rest = 9 * u.measured.Sub(began)
	breached := u.used > u.tolerated
	if breached {
		for name := range u.hits {
			u.hits[name]++
			writers = append(writers, name)
		}
	}
	if u.used <= u.limit {
		u.tolerated = u.limit
	} else if breached || u.used+slack < u.tolerated {
		u.tolerated = u.used + slack
	}
	return writers
}

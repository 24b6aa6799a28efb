package worktree

import (
	"os"
	"slices"
	"sync"
	"time"
)

const (
	// The rest between two batches is restFactor times what the last one took, within these bounds. A sync
	// holds up everybody's fsync, but a deleted file may keep its room until its overlay is unmounted.
	shortestRest, longestRest = 5 * time.Second, time.Minute
	restFactor                = 30
	// parallelUnmounts wait for the same writes, and each holds a thread.
	parallelUnmounts = 512
	// maxBacklog is how many overlays may wait. Beyond it the disk is not keeping up, and a sandbox's
	// end waits for its own.
	maxBacklog = 4096
)

// unmounter keeps a guest's overlays mounted after its end, by a descriptor of each.
//
// The kernel syncs the host's whole file system when it unmounts an overlay, which beside a busy
// writer takes seconds. So that happens in the background and in batches, where the first sync leaves
// little for the others.
type unmounter struct {
	closing chan struct{}
	closed  chan struct{}
	hurried chan struct{}

	mutex sync.Mutex
	// held are the overlays of killed instances, and due those of deleted ones.
	held map[string][]*os.File
	due  []*os.File
}

func startUnmounter() *unmounter {
	u := &unmounter{held: map[string][]*os.File{}, closing: make(chan struct{}), closed: make(chan struct{}), hurried: make(chan struct{}, 1)}
	go u.run()
	return u
}

// hold must be called before the guest is killed.
func (u *unmounter) hold(of *instance) {
	if !of.Process.Alive() {
		return
	}
	u.mutex.Lock()
	defer u.mutex.Unlock()
	for _, mount := range slices.Concat(of.Mounts, of.System) {
		if mount.Overlay == nil || len(u.due) >= maxBacklog {
			continue
		}
		// One that cannot be held is unmounted with the guest, which is only slower.
		if overlay, err := openMount(of.Process.Pid, mount.Target); err == nil {
			u.held[of.name] = append(u.held[of.name], overlay)
		}
	}
}

// take hands over an instance's overlays, for unmount or unmountLater.
func (u *unmounter) take(name string) []*os.File {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	overlays := u.held[name]
	delete(u.held, name)
	return overlays
}

func (u *unmounter) unmountLater(overlays []*os.File) {
	u.mutex.Lock()
	defer u.mutex.Unlock()
	u.due = append(u.due, overlays...)
}

// hurry cuts the rest short, for a disk that needs the room.
func (u *unmounter) hurry() {
	select {
	case u.hurried <- struct{}{}:
	default:
	}
}

func (u *unmounter) run() {
	defer close(u.closed)
	for rest := shortestRest; ; {
		select {
		case <-u.closing:
			return
		case <-u.hurried:
		case <-time.After(rest):
		}
		u.mutex.Lock()
		batch := u.due
		u.due = nil
		u.mutex.Unlock()
		began := time.Now()
		unmount(batch)
		rest = min(max(restFactor*time.Since(began), shortestRest), longestRest)
	}
}

// close returns when nothing is held any more.
func (u *unmounter) close() {
	close(u.closing)
	<-u.closed
	for name := range u.held {
		u.unmountLater(u.take(name))
	}
	unmount(u.due)
}

func unmount(overlays []*os.File) {
	var closing sync.WaitGroup
	slots := make(chan struct{}, parallelUnmounts)
	for _, overlay := range overlays {
		slots <- struct{}{}
		closing.Go(func() {
			_ = overlay.Close()
			<-slots
		})
	}
	closing.Wait()
}

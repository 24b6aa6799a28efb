package statefile

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	// syncDelay lets a sandbox's first command get under way, and the shortest jobs end.
	syncDelay = 50 * time.Millisecond
	// parallelSyncs bounds the threads that wait for the disk.
	parallelSyncs = 8
)

// Syncer makes bound instances outlast a power cut, in the background. It syncs an instance's folder
// and state, and writes the Backup of a journal.
type Syncer struct {
	slots   chan struct{}
	running sync.WaitGroup

	// mutex is held while a backup is written, but never during a sync.
	mutex sync.Mutex
	// waiting has the further paths of each folder whose turn has not come.
	waiting map[string][]string
}

// NewSyncer returns a Syncer with nothing to do.
func NewSyncer() *Syncer {
	return &Syncer{slots: make(chan struct{}, parallelSyncs), waiting: map[string][]string{}}
}

// Soon syncs the instance in dir, and further files and folders without what is inside them. A path
// that ends in a slash is synced with all below it, and must be out of the sandbox's reach.
func (s *Syncer) Soon(dir string, paths ...string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.waiting[dir] = append(s.waiting[dir], paths...)
	s.running.Add(1)
	time.AfterFunc(syncDelay, func() {
		defer s.running.Done()
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
		if err := s.sync(dir); err != nil {
			slog.Warn("a sandbox's state was not synced, and a power cut may lose it", "folder", dir, "error", err)
		}
	})
}

// Adopt is Soon for a bound instance of an earlier run, which may have ended before it wrote a backup.
func (s *Syncer) Adopt(dir string, paths ...string) {
	if readJournal(filepath.Join(dir, Backup)).states < readJournal(filepath.Join(dir, Journal)).states {
		s.Soon(dir, paths...)
	}
}

// Forget is for a folder that is to be removed. Nothing is written there once it returns.
func (s *Syncer) Forget(dir string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.waiting, dir)
}

// Wait returns when all that was asked for is on disk.
func (s *Syncer) Wait() { s.running.Wait() }

func (s *Syncer) sync(dir string) (err error) {
	s.mutex.Lock()
	paths, wanted := s.waiting[dir]
	if delete(s.waiting, dir); wanted {
		err = backUp(dir)
	}
	s.mutex.Unlock()
	if !wanted {
		return nil
	}
	for _, name := range []string{Journal, Backup, Whole, ".", "..", "../.."} {
		paths = append(paths, filepath.Join(dir, name))
	}
	for _, path := range paths {
		if !os.IsPathSeparator(path[len(path)-1]) {
			err = errors.Join(err, syncPath(path))
			continue
		}
		_ = filepath.WalkDir(path, func(path string, _ fs.DirEntry, _ error) error {
			err = errors.Join(err, syncPath(path))
			return nil
		})
	}
	return err
}

// backUp never puts a damaged journal in the place of a better backup.
func backUp(dir string) error {
	path, current := filepath.Join(dir, Backup), readJournal(filepath.Join(dir, Journal))
	if current.states <= readJournal(path).states {
		return nil
	}
	return overwrite(path, current.content)
}

// syncPath passes over what the sandbox has removed, closed, or replaced with a link or a FIFO.
func syncPath(path string) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err == nil {
		err = errors.Join(file.Sync(), file.Close())
	}
	for _, harmless := range []error{fs.ErrNotExist, fs.ErrPermission, syscall.ELOOP, syscall.ENOTDIR, syscall.ENXIO, syscall.EINVAL} {
		if errors.Is(err, harmless) {
			return nil
		}
	}
	return err
}

package worktree

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"godel.dev/godel/internal/backend/ownedfiles"
	"godel.dev/godel/internal/base/diskspace"
)

// trash deletes folders in the background, so that the size of a node_modules does not decide how
// long `rm` takes.
type trash struct {
	dir     string
	files   *ownedfiles.Access
	filled  chan struct{}
	closing chan struct{}
	closed  chan struct{}

	// unmounter gets the overlays once their files are deleted, so that its sync does not write those.
	unmounter *unmounter
	mutex     sync.Mutex
	overlays  []*os.File
}

func newTrash(dir string, unmounter *unmounter, files *ownedfiles.Access) *trash {
	return &trash{dir: dir, files: files, unmounter: unmounter, filled: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
}

// put takes a folder, and the overlays that are still mounted on it.
func (t *trash) put(dir string, overlays ...*os.File) error {
	defer t.wake(overlays)
	if err := os.Rename(dir, filepath.Join(t.dir, rand.Text())); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		// A full disk may refuse the new name.
		return t.files.RemoveAll(dir)
	}
	return nil
}

func (t *trash) wake(overlays []*os.File) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.overlays = append(t.overlays, overlays...)
	select {
	case t.filled <- struct{}{}:
	default:
	}
}

func (t *trash) run() {
	defer close(t.closed)
	defer t.empty()
	for {
		t.empty()
		select {
		case <-t.filled:
		case <-t.closing:
			return
		}
		// The sandbox's end is still being reported, by synced writes that deleting would slow.
		time.Sleep(10 * time.Millisecond)
	}
}

func (t *trash) empty() {
	t.mutex.Lock()
	overlays := t.overlays
	t.overlays = nil
	t.mutex.Unlock()
	entries, _ := os.ReadDir(t.dir)
	for _, entry := range entries {
		if err := t.files.RemoveAll(filepath.Join(t.dir, entry.Name())); err != nil {
			slog.Warn("an ended sandbox's files were not removed", "error", err)
		}
	}
	t.unmounter.unmountLater(overlays)
	if space, err := diskspace.Of(t.dir); err == nil && space.Level() < 1 {
		t.unmounter.hurry()
	}
}

// close returns when the trash is empty.
func (t *trash) close() {
	close(t.closing)
	<-t.closed
}

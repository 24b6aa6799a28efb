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

	"godel.dev/godel/internal/base/diskspace"
)

// trash deletes folders in the background, so that the size of a node_modules does not decide how
// long `rm` takes.
type trash struct {
	dir     string
	filled  chan struct{}
	closing chan struct{}
	closed  chan struct{}

	// unmounter gets the overlays once their files are deleted, so that its sync does not write those.
	unmounter *unmounter
	mutex     sync.Mutex
	overlays  []*os.File
}

func openTrash(dir string, unmounter *unmounter) (*trash, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	t := &trash{dir: dir, unmounter: unmounter, filled: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
	go t.run()
	return t, nil
}

// put takes a folder, and the overlays that are still mounted on it.
func (t *trash) put(dir string, overlays ...*os.File) error {
	defer t.wake(overlays)
	if err := os.Rename(dir, filepath.Join(t.dir, rand.Text())); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		// A full disk may refuse the new name.
		return removeTree(dir)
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
		if err := removeTree(filepath.Join(t.dir, entry.Name())); err != nil {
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

// removeTree also removes read-only folders, as Go's module cache and an overlay make them. No
// process of the sandbox may be left.
func removeTree(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	openUp(dir)
	return os.RemoveAll(dir)
}

// openUp lets the owner read every file and change every folder of a tree. No process of the
// sandbox may be left, since one could swap an entry for a link.
func openUp(dir string) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil {
			switch mode := info.Mode(); {
			case mode.IsDir() && mode&0o700 != 0o700:
				_ = os.Chmod(path, mode|0o700)
			case mode.IsRegular() && mode&0o400 == 0:
				_ = os.Chmod(path, mode|0o400)
			}
		}
		return nil
	})
}

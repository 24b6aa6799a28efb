package worktree

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"godel.dev/godel/internal/workspace/fsmonitor"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// scaffoldDir is the layer below every image. It has the mount points, which would otherwise be made
// among each sandbox's own files.
func (w *worktree) scaffoldDir() string { return filepath.Join(w.Dir, "scaffold") }

func (w *worktree) makeScaffold() error {
	for _, path := range []string{"/proc", "/dev", api.Workspace, driver.HomePath, driver.TempPath, driver.StoreMount, fsmonitor.Mount} {
		if err := os.MkdirAll(w.scaffoldDir()+path, 0o755); err != nil {
			return err
		}
	}
	return filepath.WalkDir(w.scaffoldDir(), func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chmod(path, 0o755), os.Chown(path, w.owner(), w.owner()))
	})
}

package worktree

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"

	"godel.dev/godel/internal/workspace/fsmonitor"
)

// fsmonitorDir is what a sandbox with a repository sees at fsmonitor.Mount.
func (w *worktree) fsmonitorDir() string { return filepath.Join(w.Dir, "fsmonitor") }

// installFSMonitor replaces each file whole, since running sandboxes have the folder too.
func (w *worktree) installFSMonitor() error {
	program, err := os.ReadFile(w.Guest)
	if err := errors.Join(err, os.MkdirAll(w.fsmonitorDir(), 0o755), os.Chmod(w.fsmonitorDir(), 0o755)); err != nil {
		return err
	}
	for name, content := range map[string][]byte{fsmonitor.Program: program, fsmonitor.Config: []byte(fsmonitor.Settings)} {
		path := filepath.Join(w.fsmonitorDir(), name)
		// A restart must not need room on a disk that is full.
		if installed, err := os.ReadFile(path); err == nil && bytes.Equal(installed, content) {
			continue
		}
		if err := errors.Join(os.WriteFile(path+".new", content, 0o755), os.Chmod(path+".new", 0o755), os.Rename(path+".new", path)); err != nil {
			return err
		}
	}
	return nil
}

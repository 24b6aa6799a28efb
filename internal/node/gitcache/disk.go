package gitcache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
)

// makeReadableDir makes a folder and its missing parents with mode 755, whatever the umask.
func makeReadableDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeReadableDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// walk visits all that is below root, in order, with its path from there.
func walk(root string, visit func(name string, info fs.FileInfo)) error {
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != root {
			visit(path[len(root)+1:], info)
		}
		return err
	})
}

// syncPaths makes files and folders durable. A few are synced each by itself, because syncing the
// whole file system also waits for all that the sandboxes have written. They are synced together,
// so that they share the disk's flushes.
func syncPaths(paths ...string) error {
	const few = 64
	flush := (*os.File).Sync
	if len(paths) > few {
		paths, flush = paths[:1], syncFileSystem
	}
	var group errgroup.Group
	for _, path := range paths {
		group.Go(func() error {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			return errors.Join(flush(file), file.Close())
		})
	}
	return group.Wait()
}

package gitcache

import (
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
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

// loadRecord returns nil for a record that is missing or unreadable: each can be made again.
func loadRecord[T any](path string) *T {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	var record T
	if gob.NewDecoder(file).Decode(&record) != nil {
		return nil
	}
	return &record
}

// saveRecord replaces a record atomically. Records are gobs, because git's names need not be UTF-8.
func (c *Cache) saveRecord(path string, record any) error {
	file, err := os.CreateTemp(c.temp, "record-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(gob.NewEncoder(file).Encode(record), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// publish lets fill make a folder, which then appears at path whole and durable, or not at all.
func (c *Cache) publish(path string, fill func(dir string) error) error {
	dir, err := os.MkdirTemp(c.temp, "layer-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := fill(dir); err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(dir, 0o755), syncTree(dir)); err != nil {
		return err
	}
	return os.Rename(dir, path)
}

// syncTree syncs a small tree file by file, because syncing the whole file system also waits for
// all that the sandboxes have written.
func syncTree(dir string) error {
	const small = 64
	var paths []string
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() || entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		if len(paths) > small {
			return fs.SkipAll
		}
		return nil
	})
	if err != nil {
		return err
	}
	flush := (*os.File).Sync
	if len(paths) > small {
		paths, flush = paths[:1], syncFileSystem
	}
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(flush(file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

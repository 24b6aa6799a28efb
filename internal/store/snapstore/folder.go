package snapstore

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// partialPrefix starts the name of a file that is still being written.
const partialPrefix = ".partial-"

// folderBackend stands in for gocloud's fileblob, which syncs nothing.
type folderBackend struct{ root string }

func openFolder(root string) (backend, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	f := folderBackend{root}
	return f, f.prepare(teamsDir)
}

func (f folderBackend) path(key string) string { return filepath.Join(f.root, key) }

func (f folderBackend) get(ctx context.Context, key string, buffer []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	file, err := os.Open(f.path(key))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return appendFrom(buffer, file, info.Size())
}

// appendFrom reads size bytes, or one more than any object has, which then fails its check.
func appendFrom(buffer []byte, from io.Reader, size int64) ([]byte, error) {
	start, count := len(buffer), int(min(size, maxListing+1))
	buffer = slices.Grow(buffer, count)[:start+count]
	_, err := io.ReadFull(from, buffer[start:])
	return buffer, err
}

func (f folderBackend) has(_ context.Context, key string) (bool, error) {
	_, err := os.Lstat(f.path(key))
	return err == nil, unlessAbsent(err)
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (f folderBackend) put(ctx context.Context, key string, data []byte, ready func() error) (err error) {
	path := f.path(key)
	file, err := os.CreateTemp(filepath.Dir(path), partialPrefix)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = file.Close()
			_ = os.Remove(file.Name())
		}
	}()
	if _, err := file.Write(data); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return err
	}
	if ready != nil {
		if err := ready(); err != nil {
			return err
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func (f folderBackend) sync(dir string) error { return syncDir(f.path(dir)) }

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f folderBackend) overwrite(_ context.Context, key string, value []byte) error {
	file, err := os.OpenFile(f.path(key), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(value)
	return errors.Join(err, file.Close())
}

func (f folderBackend) prepare(dirs ...string) error {
	for _, dir := range dirs {
		if err := makeDurableDir(f.path(dir)); err != nil {
			return err
		}
	}
	return nil
}

func makeDurableDir(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(path)
	if err := makeDurableDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return syncDir(parent)
}

func (f folderBackend) move(ctx context.Context, from, to string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return os.Rename(f.path(from), f.path(to))
}

func (folderBackend) moveTime() time.Duration { return 0 }

func (f folderBackend) remove(ctx context.Context, key string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return unlessAbsent(os.Remove(f.path(key)))
}

func (f folderBackend) list(_ context.Context, dir, prefix string) ([]listed, error) {
	entries, err := os.ReadDir(f.path(dir))
	if err != nil {
		return nil, unlessAbsent(err)
	}
	var keys []listed
	for _, entry := range entries {
		if entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if info, err := entry.Info(); err == nil {
			keys = append(keys, listed{entry.Name(), info.Size(), info.ModTime()})
		} else if unlessAbsent(err) != nil {
			return nil, err
		}
	}
	return keys, nil
}

func (f folderBackend) folders(_ context.Context, dir string) ([]string, error) {
	entries, err := os.ReadDir(f.path(dir))
	var names []string
	for _, entry := range entries {
		if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, unlessAbsent(err)
}

func (folderBackend) close() error { return nil }

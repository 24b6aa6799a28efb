package snapstore

import (
	"context"
	"time"
)

// backend is a folder or a bucket. Keys are paths with slashes. An error for a key that is absent
// wraps fs.ErrNotExist.
type backend interface {
	// get appends a key's content to buffer.
	get(ctx context.Context, key string, buffer []byte) ([]byte, error)
	has(ctx context.Context, key string) (bool, error)
	// put makes all of data visible or none, and not before ready, if given, has returned nil.
	put(ctx context.Context, key string, data []byte, ready func() error) error
	// sync makes the keys in dir durable.
	sync(dir string) error
	// overwrite replaces a short value with one of the same length, even on a full disk.
	overwrite(ctx context.Context, key string, value []byte) error
	// prepare makes the folders that will hold keys.
	prepare(dirs ...string) error
	// move may leave both keys if it fails.
	move(ctx context.Context, from, to string) error
	// moveTime is how long after its start a move is sure to be over, for one who sees the new key.
	moveTime() time.Duration
	// remove succeeds if the key is absent.
	remove(ctx context.Context, key string) error
	// list returns the keys in dir whose names start with prefix.
	list(ctx context.Context, dir, prefix string) ([]listed, error)
	folders(ctx context.Context, dir string) ([]string, error)
	close() error
}

type listed struct {
	name     string
	size     int64
	modified time.Time
}

package source

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/singleflight"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

// Library opens sources, which share its cache of buckets' blocks and its indexes.
type Library struct {
	indexDir string
	private  []string
	blocks   *blockCache
	building singleflight.Group
	// builders bounds the memory and the cores that indexing takes.
	builders chan struct{}
}

// NewLibrary keeps indexes in indexDir, which several processes may share. No grant reaches the private paths.
func NewLibrary(indexDir string, private []string) *Library {
	l := &Library{indexDir: indexDir, blocks: newBlockCache(cacheSize), builders: make(chan struct{}, 2)}
	for _, path := range private {
		l.private = append(l.private, resolved(path))
	}
	return l
}

// Open opens a path that access allows, or a bucket's URL. With the listing of an earlier Open it has
// that one's content.
func (l *Library) Open(ctx context.Context, location string, access *api.RepoAccess, listing []File) (*Source, error) {
	var from store
	var err error
	if api.IsBucketURL(location) {
		from, err = openBucket(ctx, location, l.blocks)
	} else {
		from, err = openFolder(location, access, l.private)
	}
	if err != nil {
		return nil, err
	}
	return l.open(ctx, from, location, listing)
}

// OpenText keeps a text in a folder, so that it need not stay in memory. The source needs no Close.
func (l *Library) OpenText(ctx context.Context, dir string, text []byte) (*Source, error) {
	digest := sha256.Sum256(text)
	file := File{Name: "text", Size: int64(len(text)), Version: hex.EncodeToString(digest[:])}
	kept := keptText{filepath.Join(dir, file.Version), file}
	if len(text) > 0 {
		if err := durable.WriteNew(kept.path, text); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	return l.open(ctx, kept, "", nil)
}

type keptText struct {
	path string
	file File
}

func (k keptText) list(context.Context) ([]File, error) { return []File{k.file}, nil }
func (keptText) close() error                           { return nil }

func (k keptText) read(_ context.Context, _ File, into []byte, offset int64) error {
	file, err := os.Open(k.path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.ReadAt(into, offset)
	return err
}

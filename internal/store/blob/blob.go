// Package blob keeps what outlives a sandbox, in a folder that drivers and gateways share.
package blob

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

// Kind is one of the things that are kept of a sandbox.
type Kind string

// The kinds.
const (
	// Bundle is the agent's work, and Patch the same as a diff.
	Bundle Kind = "bundle"
	Patch  Kind = "patch"
	// Output is a job's, in the format of package joblog.
	Output Kind = "output"
)

// Store is a folder of blobs.
type Store struct{ dir string }

// Open opens the store in dir, creating it if need be.
func Open(dir string) (*Store, error) {
	store := &Store{filepath.Join(dir, "v1")}
	return store, os.MkdirAll(store.dir, 0o700)
}

// SnapshotDir is where snapshots go beside the store in dir, unless they have a place of their own.
func SnapshotDir(dir string) string { return filepath.Join(dir, "snapshots") }

// VaultDir is where the encrypted secrets go beside the store in dir.
func VaultDir(dir string) string { return filepath.Join(dir, "secrets") }

// Path is where a committed blob is.
func (s *Store) Path(sandboxID string, kind Kind) string {
	return filepath.Join(s.dir, sandboxID+"."+string(kind))
}

// Read opens a blob.
func (s *Store) Read(sandboxID string, kind Kind) (*os.File, error) {
	file, err := os.Open(s.Path(sandboxID, kind))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, api.Errorf(api.CodeNotFound, "the %s of %s is not in the blob store", kind, sandboxID)
	}
	return file, err
}

// ReadChecked is Read for a blob that must have a checksum, unless that is "".
func (s *Store) ReadChecked(sandboxID string, kind Kind, checksum string) (*os.File, error) {
	file, err := s.Read(sandboxID, kind)
	if err != nil || checksum == "" {
		return file, err
	}
	sum := sha256.New()
	if _, err = io.Copy(sum, io.NewSectionReader(file, 0, math.MaxInt64)); err == nil && hex.EncodeToString(sum.Sum(nil)) != checksum {
		err = api.Errorf(api.CodeInternal, "the %s of %s is damaged in the blob store", kind, sandboxID)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// Link makes a blob of a file that changes no more, and is on the store's file system. It returns when the blob is on disk.
func (s *Store) Link(sandboxID string, kind Kind, path string) error {
	temporary := filepath.Join(s.dir, ".partial-"+rand.Text())
	if err := os.Link(path, temporary); err != nil {
		return err
	}
	// A rename leaves it there if the blob is that file already.
	defer os.Remove(temporary)
	if err := syncPath(temporary); err != nil {
		return err
	}
	if err := os.Rename(temporary, s.Path(sandboxID, kind)); err != nil {
		return err
	}
	return syncPath(s.dir)
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Writer writes one blob. Until its first byte it touches no file.
type Writer struct {
	path        string
	limit, size api.Size
	file        *durable.File
	sum         hash.Hash
	claim       diskspace.Claim
}

// Write begins a blob of at most limit bytes.
func (s *Store) Write(sandboxID string, kind Kind, limit api.Size) *Writer {
	return &Writer{path: s.Path(sandboxID, kind), limit: limit, sum: sha256.New(), claim: diskspace.Claim{Dir: s.dir}}
}

func (w *Writer) Write(data []byte) (written int, err error) {
	if w.size += api.Size(len(data)); w.size > w.limit {
		return 0, api.Errorf(api.CodeTooLarge, "%s is far larger than the sandbox's disk", filepath.Base(w.path))
	}
	if err := w.claim.Take(int64(len(data))); err != nil {
		return 0, err
	}
	if w.file == nil {
		if w.file, err = durable.Create(w.path); err != nil {
			return 0, err
		}
	}
	w.sum.Write(data)
	return w.file.Write(data)
}

// Checksum is the SHA-256 of what has been written.
func (w *Writer) Checksum() string { return hex.EncodeToString(w.sum.Sum(nil)) }

// Size is how many bytes have been written.
func (w *Writer) Size() int64 { return int64(w.size) }

// Commit returns when the blob is on disk.
func (w *Writer) Commit() error {
	if _, err := w.Write(nil); err != nil {
		return err
	}
	return w.file.Commit()
}

// Abandon drops the blob unless it was committed.
func (w *Writer) Abandon() {
	if w.file != nil {
		w.file.Abandon()
	}
}

// Remove deletes a sandbox's blobs.
func (s *Store) Remove(sandboxID string) error {
	return s.RemoveKinds(sandboxID, Bundle, Patch, Output)
}

// RemoveKinds deletes some of them.
func (s *Store) RemoveKinds(sandboxID string, kinds ...Kind) (err error) {
	for _, kind := range kinds {
		err = errors.Join(err, os.RemoveAll(s.Path(sandboxID, kind)))
	}
	return err
}

// Prune removes the blobs that keep does not want. It is also asked about what a crash left half written.
func (s *Store) Prune(keep func(sandboxID string, written time.Time) bool) error {
	entries, err := os.ReadDir(s.dir)
	for _, entry := range entries {
		id, _, _ := strings.Cut(entry.Name(), ".")
		if info, statErr := entry.Info(); statErr == nil && !keep(id, info.ModTime()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.dir, entry.Name())))
		}
	}
	return err
}

package git

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// HasLFS reports whether git-lfs is installed.
func HasLFS() bool {
	_, err := exec.LookPath("git-lfs")
	return err == nil
}

// WithoutFilter returns a copy of r in which the named content filter does nothing.
func (r Runner) WithoutFilter(name string) Runner {
	key := "filter." + name
	return r.WithConfig(key+".process=", key+".clean=", key+".smudge=", key+".required=false")
}

// ValidLFSID reports whether oid can name an LFS object.
func ValidLFSID(oid string) bool { return len(oid) == 64 && IsHex(oid) }

// LFSPointer returns the object that a blob points at, or "" if it is not an LFS pointer.
func LFSPointer(blob io.Reader) string {
	const maxPointerSize = 1024
	content, err := io.ReadAll(io.LimitReader(blob, maxPointerSize))
	if err != nil || len(content) == maxPointerSize || !strings.HasPrefix(string(content), "version https://") {
		return ""
	}
	_, oid, _ := strings.Cut(string(content), "\noid sha256:")
	if oid, _, _ = strings.Cut(oid, "\n"); ValidLFSID(oid) {
		return oid
	}
	return ""
}

// LFSStore is a folder in which git-lfs keeps objects, such as .git/lfs/objects.
type LFSStore string

// LFSStore returns the store of the repository that r runs in.
func (r Runner) LFSStore(ctx context.Context, commonDir string) (LFSStore, error) {
	storage, err := r.Output(ctx, "config", "--default=lfs", "--get", "lfs.storage")
	if !filepath.IsAbs(storage) {
		storage = filepath.Join(commonDir, storage)
	}
	return LFSStore(filepath.Join(storage, "objects")), err
}

// Path returns where an object belongs. The oid must be valid.
func (s LFSStore) Path(oid string) string { return filepath.Join(string(s), oid[:2], oid[2:4], oid) }

// Has reports whether the store holds an object.
func (s LFSStore) Has(oid string) bool { return Exists(s.Path(oid)) }

// List returns the oids of all objects.
func (s LFSStore) List() []string {
	var oids []string
	_ = filepath.WalkDir(string(s), func(_ string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && ValidLFSID(entry.Name()) {
			oids = append(oids, entry.Name())
		}
		return err
	})
	return oids
}

// Add stores an object durably, if its content matches its oid.
func (s LFSStore) Add(oid string, content io.Reader) error {
	if !ValidLFSID(oid) {
		return fmt.Errorf("%q is not the name of an LFS object", oid)
	}
	if s.Has(oid) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(s.Path(oid)), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(string(s), "tmp_")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	hash := sha256.New()
	_, err = io.Copy(io.MultiWriter(file, hash), content)
	if err := errors.Join(err, file.Chmod(0o644), file.Sync(), file.Close()); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != oid {
		return fmt.Errorf("LFS object %s does not match its content", oid)
	}
	return os.Rename(file.Name(), s.Path(oid))
}

// Copy adds an object of another store.
func (s LFSStore) Copy(from LFSStore, oid string) error {
	content, err := os.Open(from.Path(oid))
	if err != nil {
		return err
	}
	defer content.Close()
	return s.Add(oid, content)
}

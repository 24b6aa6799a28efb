package jail

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// template keeps the copied part of /etc current.
type template struct {
	// links are the Config's.
	links map[string]string
	mutex sync.Mutex
	// copied is when the host's /etc had last changed. Installing a library changes it, by replacing
	// ld.so.cache. packages is the same for PackageStatus.
	copied, packages time.Time
}

func (t *template) refresh() error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	info, err := os.Stat("/etc")
	var packages time.Time
	if status, err := os.Stat(PackageStatus); err == nil {
		packages = status.ModTime()
	}
	if err != nil || (!t.copied.IsZero() && info.ModTime().Equal(t.copied) && packages.Equal(t.packages)) {
		return err
	}
	for name, content := range WrittenEtc {
		if err := replaceFile("/etc/"+name, []byte(content), 0o644); err != nil {
			return err
		}
	}
	for path, target := range t.links {
		if err := makeLink(target, stagedSource+path); err != nil {
			return err
		}
	}
	for _, path := range append(copiedEtcPaths(), t.copiedDirs()...) {
		if err := filepath.WalkDir(path, copyPublic); err != nil {
			return fmt.Errorf("copying %s: %w", path, err)
		}
	}
	t.copied, t.packages = info.ModTime(), packages
	return nil
}

// copiedDirs are the folders outside /etc that have one of the links.
func (t *template) copiedDirs() (dirs []string) {
	for path := range t.links {
		if !strings.HasPrefix(path, "/etc/") {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	return dirs
}

func copyPublic(path string, entry fs.DirEntry, walkErr error) error {
	info, err := os.Lstat(path)
	switch {
	case walkErr != nil || err != nil:
		return nil //nolint:nilerr // What the jailer cannot read, a sandbox should not have.
	case entry.IsDir() && (info.Mode()&0o005 != 0o005 || slices.Contains(sharedEtcDirs, path)):
		return fs.SkipDir
	case info.Mode()&fs.ModeSymlink != 0:
		content, err := os.Readlink(path)
		if err != nil {
			return err
		}
		return makeLink(content, stagedSource+path)
	case info.Mode().IsRegular() && info.Mode()&0o004 != 0:
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if path == PackageStatus {
			path = PackagesDir + "/status"
		}
		return replaceFile(path, content, info.Mode().Perm())
	}
	return nil
}

// replaceFile never shows a running sandbox half a file.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	const scratch = "scratch"
	path = stagedSource + path
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, content) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(scratch, content, mode); err != nil {
		return err
	}
	return os.Rename(scratch, path)
}

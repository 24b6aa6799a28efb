package gitcache

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// seal says what a tree or a head was like when it was published, and how to make it again. It is
// stored as the target of a symbolic link, which cannot be torn as a file can.
type seal struct {
	// sum covers the names, modes, sizes and times of the files, and the sum of the base.
	sum string
	// of is a tree's commit, or a head's view.
	of string
	// base is as in treeRecord.
	base string
}

func (r *repository) readSeal(name string) (s seal, found bool) {
	text, _ := os.Readlink(r.path("seals", name))
	if fields := strings.Split(text, ","); len(fields) == 3 {
		return seal{sum: fields[0], of: fields[1], base: fields[2]}, true
	}
	return seal{}, false
}

func (r *repository) writeSeal(name string, s seal) error {
	temp := filepath.Join(r.cache.temp, "seal-"+r.id+"-"+name)
	if err := os.Symlink(s.sum+","+s.of+","+s.base, temp); err != nil {
		return err
	}
	defer os.Remove(temp)
	return os.Rename(temp, r.path("seals", name))
}

// survey returns a folder's sum, and the paths in it that can be synced. A delta's index has the
// stat data of its base's files, so its sum changes when the base is made again.
func (r *repository) survey(dir, base string) (sum string, paths []string, err error) {
	hash := sha256.New()
	err = walk(dir, func(name string, info fs.FileInfo) {
		fmt.Fprintf(hash, "%s\x00%o\n", name, info.Mode())
		if !info.IsDir() {
			fmt.Fprintln(hash, info.Size(), info.ModTime().UnixNano())
		}
		if info.IsDir() || info.Mode().IsRegular() {
			paths = append(paths, filepath.Join(dir, name))
		}
	})
	below, _ := r.readSeal(base)
	return digest(hash.Sum(nil), below.sum), append(paths, dir), err
}

// soundSeal returns the seal of a layer that is as it was published. A process looks at each
// layer's files once.
func (r *repository) soundSeal(folder, name string) (s seal, sound bool) {
	if s, sound = r.readSeal(name); !sound {
		return s, false
	}
	if s.base != "" {
		if below, sound := r.soundSeal("trees", s.base); !sound || below.base != "" {
			return s, false
		}
	}
	r.mu.Lock()
	checked := r.sums[name]
	r.mu.Unlock()
	if checked == s.sum {
		return s, true
	}
	if sum, _, err := r.survey(r.path(folder, name), s.base); err != nil || sum != s.sum {
		return s, false
	}
	r.markSound(name, s)
	return s, true
}

func (r *repository) markSound(name string, s seal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sums[name] = s.sum
}

// publish lets fill make a layer, which then appears in folder whole and durable, or not at all.
// It runs in the building queue.
func (r *repository) publish(folder, name string, fill func(dir string) (seal, error)) error {
	dir, err := os.MkdirTemp(r.cache.temp, "layer-"+r.id+"-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s, err := fill(dir)
	if err != nil {
		return err
	}
	var paths []string
	if s.sum, paths, err = r.survey(dir, s.base); err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(dir, 0o755), syncPaths(paths...)); err != nil {
		return err
	}
	if err := errors.Join(r.writeSeal(name, s), r.setAside(folder, name)); err != nil {
		return err
	}
	if err := os.Rename(dir, r.path(folder, name)); err != nil {
		return err
	}
	r.markSound(name, s)
	return syncPaths(r.path(folder), r.path("seals"))
}

// setAside frees a layer's path. An overlay that is mounted on the old folder goes on using it.
func (r *repository) setAside(folder, name string) error {
	if !git.Exists(r.path(folder, name)) {
		return nil
	}
	if err := os.MkdirAll(r.path("aside", name), 0o700); err != nil {
		return err
	}
	return os.Rename(r.path(folder, name), r.path("aside", name, rand.Text()))
}

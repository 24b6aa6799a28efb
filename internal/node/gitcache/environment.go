package gitcache

import (
	"bytes"
	"context"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"godel.dev/godel/internal/workspace/git"
)

// Excluding returns the same checkout, in whose BranchLayer git also ignores these patterns.
func (k *Checkout) Excluding(patterns string) *Checkout {
	excluding := *k
	excluding.exclude = patterns
	return &excluding
}

// Backdated lists, by their layers, the files that differ from those of another checkout and yet are no newer than a
// moment. The other is given by the path of its index, and by the files that were not as that says.
func (k *Checkout) Backdated(ctx context.Context, otherIndex string, otherChanged map[string]string, moment time.Time) (map[string][]string, error) {
	layers, err := k.Layers(ctx)
	if err != nil || k.Commit() == "" {
		return nil, err
	}
	own, err := readIndex(git.Layout{GitDir: filepath.Join(k.repo.treeRoot(k.resolved.TreeID), ".git"), Format: k.view.Format})
	if err != nil {
		return nil, err
	}
	// Without an index that can be read, every file differs.
	var others []indexEntry
	data, _ := os.ReadFile(otherIndex)
	if other, err := parseIndex(otherIndex, data, k.view.Format); err == nil {
		others = other.entries
	}
	found, idSize := map[string][]string{}, own.hash.Size()
	for _, entry := range own.entries {
		for len(others) > 0 && bytes.Compare(others[0].name, entry.name) < 0 {
			others = others[1:]
		}
		_, changed := otherChanged[string(entry.name)]
		same := len(others) > 0 && bytes.Equal(others[0].name, entry.name) && bytes.Equal(others[0].data[statSize:][:idSize], entry.data[statSize:][:idSize])
		if (!same || changed) && int64(binary.BigEndian.Uint32(entry.data[modifiedOffset:])) <= moment.Unix() {
			addFromLayer(found, layers, string(entry.name))
		}
	}
	return found, nil
}

// addFromLayer adds a file, or all of a submodule's, under the topmost layer that has it.
func addFromLayer(found map[string][]string, layers []string, name string) {
	for _, layer := range layers {
		if err := filepath.WalkDir(filepath.Join(layer, name), func(file string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				found[layer] = append(found[layer], file[len(layer)+1:])
			}
			return err
		}); err == nil {
			return
		}
	}
}

package gitcache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/base/durable"
)

// inventory is a set of lines, each with the name, the size and the time that one of the store's
// files had when it was known to be sound. A torn line matches no file.
type inventory map[string]bool

func inventoryLine(name string, info fs.FileInfo) string {
	return fmt.Sprintln(name, info.Size(), info.ModTime().UnixNano())
}

func (r *repository) inventoryPath() string { return r.path("state", "inventory") }

func (r *repository) loadInventory() inventory {
	data, _ := os.ReadFile(r.inventoryPath())
	listed := inventory{}
	for line := range strings.Lines(string(data)) {
		listed[line] = true
	}
	return listed
}

func (r *repository) saveInventory(listed inventory) error {
	var data []byte
	for line := range listed {
		data = append(data, line...)
	}
	return durable.WriteFile(r.inventoryPath(), data)
}

// addToInventory lists files that have been synced and renamed into the store, and makes their
// names durable. It runs in the fetching queue.
func (r *repository) addToInventory(paths []string) error {
	if len(paths) == 0 {
		return nil
	}
	var added strings.Builder
	unsynced := []string{r.inventoryPath()}
	for _, path := range paths {
		info, err := os.Lstat(path)
		if err != nil {
			return err
		}
		added.WriteString(inventoryLine(strings.TrimPrefix(path, r.store()+"/"), info))
		for dir := filepath.Dir(path); dir != r.store(); dir = filepath.Dir(dir) {
			unsynced = append(unsynced, dir)
		}
	}
	file, err := os.OpenFile(r.inventoryPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(added.String())
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return syncPaths(sortedSet(unsynced)...)
}

// takeObjects moves what git has fetched into the store. Git never writes there itself, so a name
// in the store always has its content on the disk, with any version of git.
func (r *repository) takeObjects(s scratch) error {
	var names, fetched, stored []string
	err := walk(filepath.Join(s.GitDir, "objects"), func(name string, info fs.FileInfo) {
		if name = "objects/" + name; info.Mode().IsRegular() && verifierOf(name) != nil {
			names, fetched = append(names, name), append(fetched, filepath.Join(s.GitDir, name))
		}
	})
	if err := errors.Join(err, syncPaths(fetched...)); err != nil {
		return err
	}
	// A pack comes before its index, by which git finds it.
	for i, name := range slices.Backward(names) {
		path := r.path("store", name)
		if err := errors.Join(makeReadableDir(filepath.Dir(path)), os.Rename(fetched[i], path)); err != nil {
			return err
		}
		stored = append(stored, path)
	}
	return r.addToInventory(stored)
}

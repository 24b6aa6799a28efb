package statefile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"godel.dev/godel/internal/base/durable"
)

// Whole has only the newest state.
const Whole = "instance.json"

// Replace stores a state in dir, which it makes if need be.
func Replace(dir string, state any) error {
	content, err := json.Marshal(state)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, Whole)
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// ReplaceSynced stores a state that must outlast a power cut. dir must exist.
func ReplaceSynced(dir string, state any) error {
	content, err := json.Marshal(state)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, Whole), content)
}

// Adopt hands take each instance that an earlier run left a folder for in parent. One whose state cannot be
// read has the zero state, so that it can still be destroyed. A later version is an error.
func Adopt[State any](parent string, version int, take func(name string, stored State)) error {
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		var stored State
		path := filepath.Join(parent, entry.Name(), Whole)
		written, err := readWhole(path, &stored)
		if written > version {
			return fmt.Errorf("%s has version %d and this Godel reads version %d; upgrade Godel", path, written, version)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Error("a sandbox's state cannot be read, so it cannot be reached", "file", path, "error", err)
			stored = *new(State)
		}
		take(entry.Name(), stored)
	}
	return err
}

func readWhole(path string, into any) (version int, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return decode(content, into)
}

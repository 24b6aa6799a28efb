package remote

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
)

// StateFile is in each instance's folder. It has what a restarted driver needs, as JSON with a "version".
const StateFile = "instance.json"

// Adopt hands take each instance that an earlier run left in dir. One whose state cannot be read has
// the zero state, so that it can still be destroyed.
func Adopt[State any](dir string, version int, take func(name string, stored State)) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		var stored State
		var written struct{ Version int }
		path := filepath.Join(dir, entry.Name(), StateFile)
		content, err := os.ReadFile(path)
		if err == nil {
			err = errors.Join(json.Unmarshal(content, &written), json.Unmarshal(content, &stored))
		}
		if written.Version > version {
			return fmt.Errorf("%s has version %d and this Godel reads version %d; upgrade Godel", path, written.Version, version)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Error("a sandbox's state cannot be read, so it cannot be reached", "file", path, "error", err)
		}
		take(entry.Name(), stored)
	}
	return err
}

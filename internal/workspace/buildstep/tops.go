package buildstep

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"syscall"

	"godel.dev/godel/pkg/api"
)

const (
	// stateDir has what steps keep for one another. Every backend has /home, and some cannot add to the root.
	stateDir = "/home/.godel-build"
	topsFile = stateDir + "/tops.json"
	homeDir  = "/home/agent"
)

// tops hides that every sandbox starts with a workspace and a home of its own user's. A Dockerfile expects to
// make those folders itself, and to find them as it left them.
type tops struct {
	// made has those that an earlier step made or changed. found has those that are there at this step's start.
	made, found map[string]attributes
}

var topPaths = []string{api.Workspace, homeDir}

func openTops() (*tops, error) {
	t := &tops{made: map[string]attributes{}, found: map[string]attributes{}}
	if stored, err := os.ReadFile(topsFile); err == nil {
		if err := json.Unmarshal(stored, &t.made); err != nil {
			return nil, fmt.Errorf("%s: %w", topsFile, err)
		}
	}
	_ = os.Remove(homeDir + "/.gitconfig")
	for _, path := range topPaths {
		if kept, made := t.made[path]; !made {
			// This fails if the image has files there, or on a backend that mounts the folder.
			_ = syscall.Rmdir(path)
		} else if err := kept.set(path); err != nil {
			return nil, err
		}
		if info, err := os.Lstat(path); err == nil {
			t.found[path] = attributesOf(info)
		}
	}
	return t, nil
}

func (t *tops) close() error {
	before := maps.Clone(t.made)
	for _, path := range topPaths {
		switch info, err := os.Lstat(path); {
		case errors.Is(err, fs.ErrNotExist):
			delete(t.made, path)
			if err := os.MkdirAll(path, 0o755); err != nil {
				return err
			}
		case err != nil:
			return err
		case !info.IsDir():
			return fmt.Errorf("%s is a folder of every sandbox, and cannot become a link or a file", path)
		case attributesOf(info) != t.found[path]:
			t.made[path] = attributesOf(info)
		}
	}
	if maps.Equal(before, t.made) {
		return nil
	}
	encoded, _ := json.Marshal(t.made)
	return errors.Join(os.MkdirAll(filepath.Dir(topsFile), 0o700), os.WriteFile(topsFile, encoded, 0o600))
}

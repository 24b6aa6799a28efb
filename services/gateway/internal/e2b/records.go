package e2b

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

// recordDir is a folder of one team's small records, each a file that is replaced whole. The version of
// their format is in its path.
type recordDir string

func (c *call) recordDir(parts ...string) recordDir {
	dir := filepath.Join(c.Dir, "v1", c.team())
	for _, part := range parts {
		dir = recordDir(dir).path(part)
	}
	return recordDir(dir)
}

// checkMayWrite refuses those whom Godel would not let change what the team keeps.
func (c *call) checkMayWrite() error {
	if c.caller.Agent || !c.caller.Role.AtLeast(api.RoleMember) {
		return api.Errorf(api.CodeForbidden, "this token can use the team's templates, but not change them")
	}
	return nil
}

// path is inside the folder whatever the name, and never begins with a dot.
func (s recordDir) path(name string) string {
	return filepath.Join(string(s), "_"+url.QueryEscape(name))
}

func (s recordDir) get(name string, into any) (found bool, err error) {
	content, err := os.ReadFile(s.path(name))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENAMETOOLONG) {
		return false, nil
	}
	if err == nil {
		err = json.Unmarshal(content, into)
	}
	if err != nil {
		return false, fmt.Errorf("reading %s: %w", s.path(name), err)
	}
	return true, nil
}

func (s recordDir) put(name string, value any) error {
	content, err := json.Marshal(value)
	if err = errors.Join(err, os.MkdirAll(string(s), 0o700)); err != nil {
		return err
	}
	return durable.WriteFile(s.path(name), content)
}

func (s recordDir) remove(name string) error { return os.RemoveAll(s.path(name)) }

func (s recordDir) names() (names []string) {
	files, _ := os.ReadDir(string(s))
	for _, file := range files {
		if escaped, isRecord := strings.CutPrefix(file.Name(), "_"); isRecord {
			if name, err := url.QueryUnescape(escaped); err == nil {
				names = append(names, name)
			}
		}
	}
	return names
}

// prune removes what is older than age, and returns the size of the rest.
func (s recordDir) prune(age time.Duration) (kept api.Size) {
	files, _ := os.ReadDir(string(s))
	for _, file := range files {
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > age {
			_ = os.Remove(filepath.Join(string(s), file.Name()))
		} else if err == nil {
			kept += api.Size(info.Size())
		}
	}
	return kept
}

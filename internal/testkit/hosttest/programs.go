package hosttest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// programsVariable names a folder with the programs built already. The Makefile sets it for all
// tests, and BuildPrograms for a test binary that another one starts.
const programsVariable = "GODEL_TEST_PROGRAMS"

// BuildPrograms returns a folder that every user can read, with the named programs of cmd/. Tests
// must not write to it, since all packages may share it.
func BuildPrograms(names ...string) (dir string, remove func(), err error) {
	if dir := os.Getenv(programsVariable); dir != "" {
		return dir, func() {}, buildMissing(dir, names)
	}
	if dir, err = os.MkdirTemp("", "godel-programs-"); err != nil {
		return "", nil, err
	}
	remove = func() { _ = os.RemoveAll(dir) }
	if err := errors.Join(os.Chmod(dir, 0o755), buildMissing(dir, names)); err != nil {
		remove()
		return "", nil, err
	}
	return dir, remove, os.Setenv(programsVariable, dir)
}

// buildMissing compiles as `make build` does, and so shares its cache.
func buildMissing(dir string, names []string) error {
	for _, name := range names {
		path := filepath.Join(dir, name)
		if _, err := os.Stat(path); err == nil {
			continue
		}
		build := exec.Command("go", "build", "-o", path, "godel.dev/godel/cmd/"+name)
		if name == "godel-guest" {
			build.Env = append(os.Environ(), "CGO_ENABLED=0")
		}
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", name, err, output)
		}
		if err := os.Chmod(path, 0o755); err != nil {
			return err
		}
	}
	return nil
}

package hosttest

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/cgroup"
)

// Mark is a soft value of RLIMIT_RTTIME that is centuries long and that only one name gives. All that
// a marked process starts inherits it, and anyone can read it, even of a guest.
func Mark(name string) uint64 {
	hash := fnv.New64()
	hash.Write([]byte(name))
	return 1<<56 | hash.Sum64()>>8
}

// MarkedProcesses lists the living processes that have a name's Mark, with their command lines.
func MarkedProcesses(name string) map[proc.ID]string {
	found, mark := map[proc.ID]string{}, fmt.Sprintf(" %d ", Mark(name))
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		id, err := proc.Identify(pid)
		if limits, _ := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid)); err == nil && strings.Contains(string(limits), mark) {
			command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
			found[id] = strings.ReplaceAll(string(command), "\x00", " ")
		}
	}
	return found
}

// Hierarchies lists a group's folders, the freezer's among them.
func Hierarchies(group cgroup.Group) []string {
	dirs := slices.Collect(maps.Values(group.Dirs))
	if group.Freezer != "" {
		dirs = append(dirs, group.Freezer)
	}
	return dirs
}

// RemoveCgroups removes a group with all below it, and describes them.
func RemoveCgroups(top string) (removed []string) {
	var dirs []string
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	for _, dir := range slices.Backward(dirs) {
		removed = append(removed, "the cgroup "+dir)
		_ = cgroup.Group{Dirs: map[string]string{cgroup.CPU: dir}}.Remove(context.Background())
	}
	return removed
}

// RemoveStackCgroups is RemoveCgroups for the group with that name that a child of this process has made.
func RemoveStackCgroups(name string) (removed []string) {
	// On v2 the group may be beside any of this process's ancestors.
	for _, own := range Hierarchies(cgroup.Own()) {
		for dir := own; dir != "/"; dir = filepath.Dir(dir) {
			removed = append(removed, RemoveCgroups(filepath.Join(dir, name))...)
		}
	}
	return removed
}

// delegateCgroups gives a user v1 groups of their own. The test fails if it leaves another in them.
func delegateCgroups(t testing.TB, uid int) (dirs []string) {
	own := cgroup.Own()
	if own.Unified {
		return nil
	}
	for _, dir := range Hierarchies(own.Child("godel-test-" + rand.Text())) {
		if os.Mkdir(dir, 0o755) != nil {
			continue
		}
		t.Cleanup(func() { assert.Equal(t, []string{"the cgroup " + dir}, RemoveCgroups(dir)) })
		for _, name := range []string{".", "tasks", "cgroup.procs"} {
			require.NoError(t, os.Chown(filepath.Join(dir, name), uid, uid))
		}
		dirs = append(dirs, dir)
	}
	return dirs
}

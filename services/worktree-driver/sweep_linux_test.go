package worktree

import (
	"context"
	"fmt"
	"hash/fnv"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/cgroup"
)

// markOf is a value of RLIMIT_RTTIME that is centuries long and that only one stack has. All that
// the stack starts inherits it, and anyone can read it, even of a guest.
func markOf(driverDir string) uint64 {
	hash := fnv.New64()
	hash.Write([]byte(driverDir))
	return 1<<56 | hash.Sum64()>>8
}

func prepareStackProcess(driverDir string) error {
	if err := unix.Setrlimit(unix.RLIMIT_RTTIME, &unix.Rlimit{Cur: markOf(driverDir), Max: unix.RLIM_INFINITY}); err != nil {
		return err
	}
	return restrictHost()
}

// processesOf lists the living processes that a stack has started, by command line.
func processesOf(driverDir string) map[proc.ID]string {
	found, mark := map[proc.ID]string{}, fmt.Sprintf(" %d ", markOf(driverDir))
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

func sweepHost(driverDir string) (left []string) {
	// A process in v1's freezer outlives SIGKILL.
	stack := cgroup.Own().Child(hostenv.CgroupName(driverDir))
	frozen, _ := os.ReadDir(stack.Freezer)
	for _, entry := range frozen {
		_ = stack.Child(entry.Name()).Thaw()
	}
	for id, command := range processesOf(driverDir) {
		left = append(left, "the process "+command)
		_ = id.End(context.Background(), syscall.SIGKILL)
	}
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(mounts)) {
		if target := strings.Fields(line)[4]; strings.HasPrefix(target, driverDir) {
			left = append(left, "the mount "+target)
			_ = unix.Unmount(target, unix.MNT_DETACH)
		}
	}
	// On v2 the stack's group may be beside any of this process's ancestors.
	for _, own := range hierarchies(cgroup.Own()) {
		for dir := own; dir != "/"; dir = filepath.Dir(dir) {
			left = append(left, removeCgroups(filepath.Join(dir, hostenv.CgroupName(driverDir)))...)
		}
	}
	return left
}

// hierarchies lists a group's folders, the freezer's among them.
func hierarchies(group cgroup.Group) []string {
	dirs := slices.Collect(maps.Values(group.Dirs))
	if group.Freezer != "" {
		dirs = append(dirs, group.Freezer)
	}
	return dirs
}

// removeCgroups removes a group with all below it, and describes them.
func removeCgroups(top string) (removed []string) {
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

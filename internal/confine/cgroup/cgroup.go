// Package cgroup limits a sandbox's CPU, memory and processes, on cgroup v1 and v2.
//
// The guest shares the CPU and memory limits with its commands. The process limit holds only the
// thread that forks them, and what it forks: a Go program dies when it cannot start a thread, and
// the guest must outlive a fork bomb to report it.
//
// No library is used, for these reasons. opencontainers/cgroups 0.1.2 moves only whole processes, and
// the process limit, Freeze and Fork all move single threads. containerd/cgroups 3.1.3 can move threads,
// but the guest links this package, and that library added 3.2 MB to its 5.0 MB, 2 MB to its resident
// memory of 4.3 MB, and 0.7 ms of CPU to its start of 2.3 ms.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/pkg/api"
)

// The controllers.
const (
	CPU    = "cpu"
	Memory = "memory"
	Pids   = "pids"
)

// Group is a cgroup. Its zero value limits nothing.
type Group struct {
	Unified bool `json:"unified,omitempty"`
	// Dirs has the folder of each controller that can be used. On v2 they are all the same.
	Dirs map[string]string `json:"dirs,omitempty"`
	// Freezer is the folder in v1's freezer hierarchy, which is made only by Freeze.
	Freezer string `json:"freezer,omitempty"`
}

// commandsGroup is the threaded child that has the process limit on v2.
const commandsGroup = "commands"

// Child names a group below g, without creating it.
func (g Group) Child(name string) Group {
	child := Group{Unified: g.Unified, Dirs: map[string]string{}}
	for controller, dir := range g.Dirs {
		child.Dirs[controller] = filepath.Join(dir, name)
	}
	if g.Freezer != "" {
		child.Freezer = filepath.Join(g.Freezer, name)
	}
	return child
}

// Enforcement says whether the controller's limit holds in g's children.
func (g Group) Enforcement(controller string) api.Enforcement {
	if g.Dirs[controller] == "" {
		return api.Unenforced
	}
	return api.Enforced
}

// Create makes the group with these limits.
func (g Group) Create(limits api.Resources) error {
	if err := g.makeDirs(); err != nil {
		return err
	}
	return errors.Join(g.limitCPU(limits.CPU), g.limitMemory(limits.Memory), g.limitPids(limits.Pids))
}

// Enforced returns those of the limits that hold in g.
func (g Group) Enforced(limits api.Resources) (held api.Resources) {
	if g.Dirs[CPU] != "" {
		held.CPU = limits.CPU
	}
	if g.Dirs[Memory] != "" {
		held.Memory = limits.Memory
	}
	if g.Dirs[Pids] != "" {
		held.Pids = limits.Pids
	}
	return held
}

func (g Group) makeDirs() error {
	for _, dir := range g.Dirs {
		// The parent is made on demand, since the last sandbox of an earlier run may have taken it along.
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	return nil
}

func (g Group) limitCPU(cpu api.CPU) error {
	const period = 100_000
	dir, quota := g.Dirs[CPU], int64(cpu)*period/int64(api.Core)
	switch {
	case dir == "":
		return nil
	case g.Unified:
		return write(dir, "cpu.max", fmt.Sprint(quota, " ", period))
	}
	// v1 refuses a quota above an ancestor's, which is then the tighter limit anyway.
	if err := write(dir, "cpu.cfs_quota_us", quota); !errors.Is(err, syscall.EINVAL) {
		return err
	}
	return nil
}

func (g Group) limitMemory(memory api.Size) error {
	dir := g.Dirs[Memory]
	if dir == "" {
		return nil
	}
	limitFile, swapFile, swap := "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", int64(memory)
	if g.Unified {
		limitFile, swapFile, swap = "memory.max", "memory.swap.max", 0
	}
	if err := write(dir, limitFile, int64(memory)); err != nil {
		return err
	}
	// A kernel without swap accounting has no such file.
	if err := write(dir, swapFile, swap); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (g Group) limitPids(pids int) error {
	if g.Dirs[Pids] == "" {
		return nil
	}
	if g.Unified {
		if err := errors.Join(
			os.MkdirAll(g.pidsDir(), 0o755),
			write(g.pidsDir(), "cgroup.type", "threaded"),
			write(g.Dirs[Pids], "cgroup.subtree_control", "+pids"),
		); err != nil {
			return err
		}
	}
	const forkingThread = 1
	return write(g.pidsDir(), "pids.max", min(pids+forkingThread, api.MaxPids))
}

func (g Group) pidsDir() string {
	if g.Unified {
		return filepath.Join(g.Dirs[Pids], commandsGroup)
	}
	return g.Dirs[Pids]
}

// OpenProcessLimit opens the file to which a thread writes "0" to come under the process limit. It
// returns nil if there is no such limit.
func (g Group) OpenProcessLimit() (*os.File, error) {
	if g.Dirs[Pids] == "" {
		return nil, nil
	}
	name := "tasks"
	if g.Unified {
		name = "cgroup.threads"
	}
	return os.OpenFile(filepath.Join(g.pidsDir(), name), os.O_WRONLY, 0)
}

// Hits counts the processes killed for want of memory and the forks refused.
func (g Group) Hits() (outOfMemory, refusedForks int) {
	if dir := g.Dirs[Memory]; dir != "" && g.Unified {
		outOfMemory = readCounter(dir, "memory.events", "oom_kill")
	} else if dir != "" {
		outOfMemory = readCounter(dir, "memory.oom_control", "oom_kill")
	}
	if g.Dirs[Pids] != "" {
		refusedForks = readCounter(g.pidsDir(), "pids.events", "max")
	}
	return outOfMemory, refusedForks
}

// allDirs has the inner groups first.
func (g Group) allDirs() []string {
	dirs := g.distinctDirs()
	if g.Unified && g.Dirs[Pids] != "" {
		dirs = slices.Insert(dirs, 0, g.pidsDir())
	}
	if g.CanFreeze() {
		dirs = slices.Insert(dirs, 0, g.frozenDir())
	}
	return dirs
}

// Remove deletes the group once the last of its processes has left.
func (g Group) Remove(ctx context.Context) error { return removeDirs(ctx, g.allDirs()) }

func removeDirs(ctx context.Context, dirs []string) error {
	for _, dir := range dirs {
		err := syscall.Rmdir(dir)
		for pause := 100 * time.Microsecond; errors.Is(err, syscall.EBUSY) && pause < 5*time.Second && ctx.Err() == nil; pause *= 2 {
			time.Sleep(pause)
			err = syscall.Rmdir(dir)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove the cgroup %s: %w", dir, err)
		}
	}
	return nil
}

// RemoveIfEmpty deletes a parent group that has no children left.
func (g Group) RemoveIfEmpty() {
	for _, dir := range g.Dirs {
		_ = syscall.Rmdir(dir)
	}
	_ = syscall.Rmdir(g.Freezer)
}

func (g Group) distinctDirs() []string {
	var dirs []string
	for _, dir := range g.Dirs {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func write(dir, name string, value any) error {
	path := filepath.Join(dir, name)
	if err := writeOnce(path, fmt.Append(nil, value)); err != nil {
		return fmt.Errorf("write %v to %s: %w", value, path, err)
	}
	return nil
}

// writeOnce keeps the file out of Go's poller, and makes the one write that a cgroup's file expects.
func writeOnce(path string, content []byte) error {
	descriptor, err := syscall.Open(path, syscall.O_WRONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer syscall.Close(descriptor)
	_, err = syscall.Write(descriptor, content)
	return err
}

func readFields(dir, name string) []string {
	content, _ := os.ReadFile(filepath.Join(dir, name))
	return strings.Fields(string(content))
}

func readCounter(dir, name, key string) int {
	fields := readFields(dir, name)
	if at := slices.Index(fields, key); at >= 0 && at+1 < len(fields) {
		count, _ := strconv.Atoi(fields[at+1])
		return count
	}
	return 0
}

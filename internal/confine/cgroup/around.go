package cgroup

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"godel.dev/godel/pkg/api"
)

// Without root a sandbox's user owns its cgroups, and in a nested jail can mount them and change their limits.
// It cannot see above its own groups, so such a jail gets another around them, with the same limits.

// Inner names the group in g that such a jail runs in.
func (g Group) Inner() Group { return g.Child("inner") }

// CreateAround makes g, for its Inner group.
func (g Group) CreateAround(limits api.Resources) error {
	// On v2 the guest's own threads count here too.
	const guestThreads = 256
	errs := []error{g.makeDirs(), g.limitCPU(limits.CPU), g.limitMemory(limits.Memory)}
	for controller, dir := range g.Dirs {
		if controller == Pids {
			errs = append(errs, write(dir, "pids.max", min(limits.Pids+guestThreads, api.MaxPids)))
		}
		if g.Unified {
			errs = append(errs, write(dir, "cgroup.subtree_control", "+"+controller))
		}
	}
	return errors.Join(errs...)
}

// RemoveAround is Remove for g and all groups below it.
func (g Group) RemoveAround(ctx context.Context) error {
	var dirs []string
	for _, top := range append(g.distinctDirs(), g.Freezer) {
		dirs = append(dirs, groupsAt(top)...)
	}
	slices.Reverse(dirs)
	return removeDirs(ctx, dirs)
}

// groupsAt lists a group and those below it, parents first.
func groupsAt(top string) (dirs []string) {
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

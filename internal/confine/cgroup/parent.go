package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

const (
	freezer = "freezer"
	// writable is W_OK of access(2).
	writable = 2
)

var controllers = []string{CPU, Memory, Pids}

// Own returns the groups that the calling process is in.
func Own() Group {
	membership, _ := os.ReadFile("/proc/self/cgroup")
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	return locate(string(membership), string(mounts))
}

// locate prefers v1, since a controller that is mounted there is missing from v2.
func locate(membership, mountinfo string) Group {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			for controller := range strings.SplitSeq(fields[1], ",") {
				paths[controller] = fields[2]
			}
		}
	}
	legacy, unified := Group{Dirs: map[string]string{}}, Group{Unified: true, Dirs: map[string]string{}}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, filesystem := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(filesystem) < 3 {
			continue
		}
		for _, controller := range []string{CPU, Memory, Pids, freezer} {
			group, key := legacy, controller
			if filesystem[0] == "cgroup2" {
				group, key = unified, ""
			} else if filesystem[0] != "cgroup" || !slices.Contains(strings.Split(filesystem[2], ","), controller) {
				continue
			}
			// Seen from a cgroup namespace, a path outside it starts with "/..", which Rel would drop.
			if below, err := filepath.Rel("."+mount[3], "."+paths[key]); paths[key] != "" && err == nil && filepath.IsLocal(below) {
				group.Dirs[controller] = filepath.Join(mount[4], below)
			}
		}
	}
	legacy.Freezer = legacy.Dirs[freezer]
	delete(legacy.Dirs, freezer)
	delete(unified.Dirs, freezer)
	if len(legacy.Dirs) > 0 {
		return legacy
	}
	return unified
}

// Parent creates the group under which this process may make others, with each controller that
// it may use. The error says why some are missing.
func Parent(name string) (Group, error) {
	own := Own()
	if len(own.Dirs) == 0 {
		return Group{}, errors.New("no cgroup file system is mounted")
	}
	if own.Unified {
		return unifiedParent(own.Dirs[Memory], name)
	}
	if syscall.Access(own.Freezer, writable) != nil {
		own.Freezer = ""
	}
	parent := own.Child(name)
	var failure error
	for _, controller := range controllers {
		if err := createOnV1(own, parent, controller); err != nil {
			delete(parent.Dirs, controller)
			failure = fmt.Errorf("cgroup v1 needs root, or groups that belong to this user: %w", err)
		}
	}
	return parent, failure
}

func createOnV1(own, parent Group, controller string) error {
	dir := own.Dirs[controller]
	if dir == "" {
		return fmt.Errorf("the %s controller is not mounted", controller)
	}
	// A guest is forked by a thread that steps into its group, and must be able to step back.
	if err := syscall.Access(filepath.Join(dir, "tasks"), writable); err != nil {
		return err
	}
	return os.MkdirAll(parent.Dirs[controller], 0o755)
}

const daemonGroup = "godeld"

// unifiedParent deals with v2's rule that a group has either processes or children with limits.
// Where this process has a group to itself, as in a delegated systemd scope, it steps aside into
// a leaf. Root can otherwise use the top of the hierarchy.
func unifiedParent(own, name string) (Group, error) {
	base := own
	if slices.Equal(readFields(own, "cgroup.procs"), []string{strconv.Itoa(os.Getpid())}) {
		if os.MkdirAll(filepath.Join(own, daemonGroup), 0o755) == nil {
			_ = write(filepath.Join(own, daemonGroup), "cgroup.procs", 0)
		}
	} else if filepath.Base(own) == daemonGroup {
		base = filepath.Dir(own)
	}
	if len(readFields(base, "cgroup.procs")) > 0 {
		if os.Geteuid() != 0 {
			return Group{}, errors.New("godeld shares its cgroup with other processes, so it is not in a delegated scope")
		}
		base = hierarchyRoot(base)
	}
	parent := Group{Unified: true, Dirs: map[string]string{}}
	dir := filepath.Join(base, name)
	var failure error
	for _, controller := range controllers {
		if err := delegate(base, dir, controller); err != nil {
			failure = fmt.Errorf("the %s controller is not delegated to this process: %w", controller, err)
			continue
		}
		parent.Dirs[controller] = dir
	}
	return parent, failure
}

// delegate lets the children of dir, which it makes in base, use the controller.
func delegate(base, dir, controller string) error {
	if !slices.Contains(readFields(base, "cgroup.subtree_control"), controller) {
		if err := write(base, "cgroup.subtree_control", "+"+controller); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return write(dir, "cgroup.subtree_control", "+"+controller)
}

func hierarchyRoot(dir string) string {
	for {
		if _, err := os.Stat(filepath.Join(filepath.Dir(dir), "cgroup.procs")); err != nil {
			return dir
		}
		dir = filepath.Dir(dir)
	}
}

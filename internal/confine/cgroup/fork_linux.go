package cgroup

import (
	"errors"
	"os"
	"syscall"
)

// Fork runs fork, which starts a process with the given attributes, so that the process begins
// under g's CPU and memory limits. The caller's goroutine must be locked to a thread other than
// the main one, whose groups are home.
//
// Moving a process afterwards would wait about 10 ms for a kernel-wide lock. On v1 the thread moves
// itself in and out instead, which takes no such lock; v2 has a clone flag.
func (g Group) Fork(home Group, attributes *syscall.SysProcAttr, fork func() error) (err error) {
	if dirs := g.distinctDirs(); g.Unified && len(dirs) > 0 {
		dir, err := os.Open(dirs[0])
		if err != nil {
			return err
		}
		defer dir.Close()
		attributes.UseCgroupFD, attributes.CgroupFD = true, int(dir.Fd())
		return fork()
	}
	for _, controller := range []string{CPU, Memory} {
		if dir := g.Dirs[controller]; dir != "" {
			if err := write(dir, "tasks", 0); err != nil {
				return err
			}
			defer func() { err = errors.Join(err, write(home.Dirs[controller], "tasks", 0)) }()
		}
	}
	return fork()
}

package cgroup

import (
	"context"
	"strconv"
	"syscall"

	"godel.dev/godel/internal/base/proc"
)

// Kill ends the group's processes, for a caller that has lost their ids. None may be frozen.
func (g Group) Kill(ctx context.Context) error {
	for _, dir := range g.allDirs() {
		for _, field := range readFields(dir, "cgroup.procs") {
			pid, _ := strconv.Atoi(field)
			member, err := proc.Identify(pid)
			if err != nil {
				continue
			}
			if err := member.End(ctx, syscall.SIGKILL); err != nil {
				return err
			}
		}
	}
	return nil
}

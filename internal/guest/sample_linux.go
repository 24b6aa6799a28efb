package guest

import (
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

// sample adds up the guest and its descendants. A parent takes over the time of a child that ends.
func (g *guest) sample(c *call) error {
	listed, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	children, stats := map[int][]int{}, map[int]procStat{}
	for _, item := range listed {
		if pid, err := strconv.Atoi(item.Name()); err == nil {
			if stat, found := readStat(pid); found {
				stats[pid], children[stat.parent] = stat, append(children[stat.parent], pid)
			}
		}
	}
	var sample api.Sample
	for pending := []int{os.Getpid()}; len(pending) > 0; pending = append(pending[1:], children[pending[0]]...) {
		sample.CPUSeconds += stats[pending[0]].cpuSeconds
		sample.MemoryBytes += stats[pending[0]].memoryBytes
	}
	var disk unix.Statfs_t
	if unix.Statfs(string(g.workspace), &disk) == nil {
		sample.DiskBytes = int64(disk.Blocks-disk.Bfree) * disk.Bsize
	}
	return c.replies.WriteJSON(frame.Data, sample)
}

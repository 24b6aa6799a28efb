package guest

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

// ticksPerSecond is what /proc counts time in, on every architecture.
const ticksPerSecond = 100

type processUse struct{ pid, ticks, pages int64 }

// sample adds up the guest and its descendants. A parent takes over the time of a child that ends.
func (g *guest) sample(c *call) error {
	listed, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	children, pending := map[int64][]processUse{}, []processUse{}
	for _, item := range listed {
		pid, err := strconv.ParseInt(item.Name(), 10, 64)
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + item.Name() + "/stat")
		// The program's name comes before these, and may hold anything.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		const parent, firstTime, resident = 1, 11, 21
		if len(fields) <= resident {
			continue
		}
		number := func(index int) int64 {
			value, _ := strconv.ParseInt(fields[index], 10, 64)
			return value
		}
		use := processUse{pid, number(firstTime) + number(firstTime+1) + number(firstTime+2) + number(firstTime+3), number(resident)}
		if pid == int64(os.Getpid()) {
			pending = append(pending, use)
		} else {
			children[number(parent)] = append(children[number(parent)], use)
		}
	}
	var sample api.Sample
	for ; len(pending) > 0; pending = append(pending[1:], children[pending[0].pid]...) {
		sample.CPUSeconds += float64(pending[0].ticks) / ticksPerSecond
		sample.MemoryBytes += pending[0].pages * int64(os.Getpagesize())
	}
	var disk unix.Statfs_t
	if unix.Statfs(string(g.workspace), &disk) == nil {
		sample.DiskBytes = int64(disk.Blocks-disk.Bfree) * disk.Bsize
	}
	return c.replies.WriteJSON(frame.Data, sample)
}

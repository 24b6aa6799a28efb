package cgroup

import (
	"bytes"
	"os"
	"strconv"
	"strings"
)

// MemoryUse is what the group's processes hold, and the page cache beside that.
func (g Group) MemoryUse() (held, cache int64, known bool) {
	dir, heldKey, cacheKey := g.Dirs[Memory], "total_rss", "total_cache"
	if g.Unified {
		heldKey, cacheKey = "anon", "file"
	}
	if dir == "" {
		return 0, 0, false
	}
	return int64(readCounter(dir, "memory.stat", heldKey)), int64(readCounter(dir, "memory.stat", cacheKey)), true
}

// Work is what processes have used up, those that they have waited for included.
type Work struct {
	CPUSeconds              float64
	BytesRead, BytesWritten int64
}

// Work adds up the group's processes. Where the first is the others' init, that is all that has run in it.
func (g Group) Work() (work Work, known bool) {
	if g.Dirs[Memory] == "" {
		return work, false
	}
	pids := readFields(g.Dirs[Memory], "cgroup.procs")
	for _, pid := range pids {
		work.Add(pid)
	}
	return work, len(pids) > 0
}

// Add counts one process. Its disk traffic needs the right to trace it.
func (w *Work) Add(pid string) {
	const ticksPerSecond, firstTime, times = 100, 11, 4
	dir := "/proc/" + pid
	stat, _ := os.ReadFile(dir + "/stat")
	if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) >= firstTime+times {
		for _, field := range fields[firstTime : firstTime+times] {
			ticks, _ := strconv.Atoi(field)
			w.CPUSeconds += float64(ticks) / ticksPerSecond
		}
	}
	w.BytesRead += int64(readCounter(dir, "io", "read_bytes:"))
	w.BytesWritten += int64(readCounter(dir, "io", "write_bytes:"))
}

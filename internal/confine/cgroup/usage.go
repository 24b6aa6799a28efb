package cgroup

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// MemoryUse is what the group's processes hold, and the page cache beside that.
func (g Group) MemoryUse() (held, cache int64, known bool) {
	if g.Dirs[Memory] == "" {
		return 0, 0, false
	}
	content, _ := os.ReadFile(g.MemoryStatPath())
	stat := ParseMemoryStat(string(content))
	return stat.Held, stat.Cache, true
}

// MemoryStatPath names the file for ParseMemoryStat.
func (g Group) MemoryStatPath() string { return filepath.Join(g.Dirs[Memory], "memory.stat") }

// MemoryStat is in bytes. Shared memory is part of the Cache.
type MemoryStat struct{ Held, Cache, Shared int64 }

// ParseMemoryStat reads that of either version.
func ParseMemoryStat(content string) (stat MemoryStat) {
	for line := range strings.Lines(content) {
		key, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, _ := strconv.ParseInt(text, 10, 64)
		switch key {
		case "anon", "total_rss":
			stat.Held = value
		case "file", "total_cache":
			stat.Cache = value
		case "shmem", "total_shmem":
			stat.Shared = value
		}
	}
	return stat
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

package guest

import (
	"os"
	"strconv"
	"strings"

	"godel.dev/godel/pkg/api"
)

// ticksPerSecond is what /proc counts time in, on every architecture.
const ticksPerSecond = 100

// procStat is what /proc/PID/stat says of a process.
type procStat struct {
	name, state string
	parent      int
	dead        bool
	// cpuSeconds includes the children that it has waited for.
	cpuSeconds  float64
	memoryBytes int64
}

func readProc(pid int, name string) string {
	content, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
	return string(content)
}

func readStat(pid int) (procStat, bool) {
	// These index the fields after the process's name, which may itself hold anything.
	const state, parent, firstTime, threads, resident = 0, 1, 11, 17, 21
	stat := readProc(pid, "stat")
	nameEnd := strings.LastIndexByte(stat, ')')
	fields := strings.Fields(stat[nameEnd+1:])
	if len(fields) <= resident {
		return procStat{}, false
	}
	number := func(index int) int64 {
		value, _ := strconv.ParseInt(fields[index], 10, 64)
		return value
	}
	return procStat{
		name: stat[strings.IndexByte(stat, '(')+1 : nameEnd], state: fields[state], parent: int(number(parent)),
		// A process whose first thread has exited shows as a zombie while its others run.
		dead:        fields[state] == "Z" && number(threads) == 1,
		cpuSeconds:  float64(number(firstTime)+number(firstTime+1)+number(firstTime+2)+number(firstTime+3)) / ticksPerSecond,
		memoryBytes: number(resident) * int64(os.Getpagesize()),
	}, true
}

// systemProcesses has the live processes of every command, even of one that is forgotten.
func (g *guest) systemProcesses() (listed []api.SystemProcess) {
	ids := map[tag]string{}
	for _, p := range g.processes.list() {
		if p.child != nil {
			ids[p.child.tag] = p.id
		}
	}
	for found := range taggedProcesses(g.children.tags.isCommand) {
		if found.dead || found.state == "" {
			continue
		}
		process := api.SystemProcess{
			PID: found.pid, ParentPID: found.parent, Process: ids[found.tag], Command: []string{found.name},
			State: found.state, CPUSeconds: found.cpuSeconds, MemoryBytes: found.memoryBytes,
		}
		if argv := strings.TrimRight(readProc(found.pid, "cmdline"), "\x00"); argv != "" {
			process.Command = shorten(strings.Split(argv, "\x00"))
		}
		_, written, _ := strings.Cut(readProc(found.pid, "io"), "\nwrite_bytes: ")
		written, _, _ = strings.Cut(written, "\n")
		process.DiskWrittenBytes, _ = strconv.ParseInt(written, 10, 64)
		listed = append(listed, process)
	}
	return listed
}

package jail

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
)

const cpuDir = "sys/devices/system/cpu/"

// copiedSys say nothing of the host but what kind of machine it is. Programs size tables by the CPUs that are
// possible, and then look them up by the real number of the one that they run on.
var copiedSys = []string{cpuDir + "possible", cpuDir + "kernel_max", "sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "sys/kernel/mm/transparent_hugepage/enabled"}

// writeSys fills sys in the working directory with what lscpu and runtimes read. The limits are there as cgroup v2
// would show them, whichever the host has.
func writeSys(limits api.Resources, shown, hosts int) error {
	cpus := cmp.Or(shown, hosts)
	all := "0"
	if cpus > 1 {
		all = fmt.Sprint("0-", cpus-1)
	}
	orMax := func(limit int64) string { return strings.Replace(fmt.Sprint(" ", limit), " 0", " max", 1)[1:] }
	files := map[string]string{
		cpuDir + "online": all, cpuDir + "present": all,
		"sys/fs/cgroup/memory.max": orMax(int64(limits.Memory)), "sys/fs/cgroup/pids.max": orMax(int64(limits.Pids)),
		"sys/fs/cgroup/cpu.max": orMax(int64(limits.CPU)*100_000/int64(api.Core)) + " 100000",
	}
	for _, name := range copiedSys {
		if content, err := os.ReadFile("/" + name); err == nil {
			files[name] = strings.TrimSpace(string(content))
		}
	}
	var errs []error
	made := map[string]bool{}
	inFolder := func(name string) string {
		if dir := path.Dir(name); !made[dir] {
			made[dir], errs = true, append(errs, os.MkdirAll(dir, 0o755))
		}
		return name
	}
	write := func(name, content string) {
		file, err := unix.Open(inFolder(name), unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o444)
		if err == nil {
			_, err = unix.Write(file, []byte(content+"\n"))
			_ = unix.Close(file)
		}
		errs = append(errs, err)
	}
	for name, content := range files {
		write(name, content)
	}
	for cpu := range cpus {
		topology := fmt.Sprint(cpuDir, "cpu", cpu, "/topology/")
		write(topology+"core_id", fmt.Sprint(cpu))
		write(topology+"thread_siblings", cpuMask(cpu, cpu+1))
		write(topology+"core_siblings", cpuMask(0, cpus))
		errs = append(errs, unix.Link(topology+"core_id", topology+"thread_siblings_list"), unix.Link(cpuDir+"online", topology+"core_siblings_list"),
			unix.Link(cpuDir+"cpu0/topology/core_id", topology+"physical_package_id"))
	}
	return errors.Join(errs...)
}

// cpuMask writes the CPUs from first to before end as Linux does: 32 bits at a time, highest first.
func cpuMask(first, end int) string {
	words := make([]string, (end+31)/32)
	for index := range words {
		var word uint32
		for cpu := max(first, 32*index); cpu < min(end, 32*index+32); cpu++ {
			word |= 1 << (cpu % 32)
		}
		words[len(words)-1-index] = fmt.Sprintf("%08x", word)
	}
	return strings.Join(words, ",")
}

package jail

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/pkg/api"
)

// machine is what programs find when they ask how large their computer is. Few look at cgroups, and
// those that do miss a limit that is above their own group. So a jail answers where all of them ask.
type machine struct {
	// cpus and memory are 0 where the host's figure is the jail's too.
	cpus       int
	memory     int64
	memoryStat *os.File
	bootID     *os.File
}

// showMachine sets up /proc and /sys in the working directory, which is to be the root. The files of its own
// making lie at that root's top, which Attach leaves behind.
func showMachine(boot Boot) (*machine, error) {
	m := &machine{memory: int64(boot.Limits.Memory)}
	var usable unix.CPUSet
	if err := errors.Join(unix.SchedGetaffinity(0, &usable), unix.Mkdir("sys", 0o755)); err != nil {
		return nil, err
	}
	if cpus := int((boot.Limits.CPU + api.Core - 1) / api.Core); cpus < usable.Count() {
		m.cpus = cpus
	}
	if m.memory > 0 {
		m.memoryStat = os.NewFile(uintptr(boot.MemoryStatFD), "memory.stat")
	}
	// The guest's name server needs port 53, and Docker too has no privileged ports and lets everyone ping.
	_ = os.WriteFile("proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	firstGroup := boot.Account.Group
	if boot.ownKernel() {
		firstGroup = 0
	}
	_ = os.WriteFile("proc/sys/net/ipv4/ping_group_range", fmt.Append(nil, firstGroup, " 65535"), 0)
	var err error
	if boot.ownKernel() {
		err = errors.Join(mount("sys", "sys", "sysfs", private, ""), mount("/sys/fs/cgroup", "sys/fs/cgroup", "", unix.MS_BIND, ""))
	} else {
		err = errors.Join(guardProc(boot.Nested), m.showSize(boot.Limits, usable.Count()))
	}
	if err != nil {
		return nil, err
	}
	if m.bootID, err = coverFile("proc/sys/kernel/random/boot_id"); err != nil {
		return nil, err
	}
	m.newBoot()
	if boot.nests() {
		// Linux gives a new namespace a /proc only if the old one has one with nothing mounted on it.
		whole := "dev" + hiddenDir
		err = errors.Join(mount("tmpfs", whole, "tmpfs", private, "mode=700"), unix.Mkdir(whole+"/proc", 0o700),
			mount("proc", whole+"/proc", "proc", private|unix.MS_NOEXEC, ""), mount("tmpfs", whole, "tmpfs", private|unix.MS_RDONLY, "mode=755"))
	}
	return m, err
}

// guardProc closes what the jail's root would own: the guest's part of /proc, and some of /proc/sys. A nested
// jail's programs set up their networks there, and can have namespaces in which they own it anyway.
func guardProc(nested bool) error {
	if nested {
		return bindReadOnly("proc/1", "proc/1")
	}
	return errors.Join(bindReadOnly("proc/1", "proc/1"), bindReadOnly("proc/sys", "proc/sys"))
}

func bindReadOnly(source, target string) error {
	tree, err := cloneTree(source, readOnly)
	if err != nil {
		return err
	}
	return errors.Join(moveMount(tree, target), unix.Close(tree))
}

// coverFile puts a file of the guest's own in the place of one of the kernel's.
func coverFile(name string) (*os.File, error) {
	file, err := createFile(path.Base(name))
	if err != nil {
		return nil, err
	}
	return file, bindReadOnly(file.Name(), name)
}

// createFile keeps the file out of Go's poller.
func createFile(name string) (*os.File, error) {
	descriptor, err := unix.Open(name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o444)
	if err != nil {
		return nil, &os.PathError{Op: "create", Path: name, Err: err}
	}
	return os.NewFile(uintptr(descriptor), name), nil
}

func (m *machine) newBoot() {
	var id [16]byte
	_, _ = rand.Read(id[:])
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80
	_, _ = m.bootID.WriteAt(fmt.Appendf(nil, "%x-%x-%x-%x-%x\n", id[:4], id[4:6], id[6:8], id[8:10], id[10:]), 0)
}

func (m *machine) showSize(limits api.Resources, hosts int) error {
	if err := writeSys(limits, m.cpus, hosts); err != nil {
		return err
	}
	var live []liveFile
	var errs []error
	add := func(open func(string) (*os.File, error), name string, content func() []byte) {
		file, err := open(name)
		live, errs = append(live, liveFile{file, content}), append(errs, err)
	}
	if m.memory > 0 {
		add(coverFile, "proc/meminfo", m.meminfo)
		add(createFile, "sys/fs/cgroup/memory.current", func() []byte { use := m.use(); return fmt.Appendln(nil, use.Held+use.Cache) })
	}
	if m.cpus > 0 {
		for name, keep := range map[string]func(string, int) string{"proc/cpuinfo": firstProcessors, "proc/stat": firstCPUTimes} {
			descriptor, err := unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			kernels := os.NewFile(uintptr(descriptor), name)
			errs = append(errs, err)
			add(coverFile, name, func() []byte {
				whole, _ := io.ReadAll(io.NewSectionReader(kernels, 0, 1<<20))
				return []byte(keep(string(whole), m.cpus))
			})
		}
	}
	if err := errors.Join(append(errs, bindReadOnly("sys", "sys"))...); err != nil {
		return err
	}
	keepCurrent(live)
	return nil
}

// firstProcessors cuts /proc/cpuinfo down to that many, each a core of its own.
func firstProcessors(cpuinfo string, cpus int) string {
	var kept strings.Builder
	cpu := -1
	for line := range strings.Lines(cpuinfo) {
		key, _, _ := strings.Cut(line, ":")
		name := strings.TrimSpace(key)
		if name == "processor" {
			if cpu++; cpu == cpus {
				break
			}
		}
		if value, set := map[string]int{"processor": cpu, "core id": cpu, "physical id": 0, "siblings": cpus, "cpu cores": cpus}[name]; set {
			line = fmt.Sprintln(key+":", value)
		}
		kept.WriteString(line)
	}
	return kept.String()
}

// firstCPUTimes cuts /proc/stat down to that many CPUs.
func firstCPUTimes(stat string, cpus int) string {
	var kept strings.Builder
	cpu := 0
	for line := range strings.Lines(stat) {
		if name, times, _ := strings.Cut(line, " "); name != "cpu" && strings.HasPrefix(name, "cpu") {
			if line, cpu = fmt.Sprint("cpu", cpu, " ", times), cpu+1; cpu > cpus {
				continue
			}
		}
		kept.WriteString(line)
	}
	return kept.String()
}

func (m *machine) use() cgroup.MemoryStat {
	content, _ := io.ReadAll(io.NewSectionReader(m.memoryStat, 0, 1<<16))
	return cgroup.ParseMemoryStat(string(content))
}

func (m *machine) meminfo() (text []byte) {
	use := m.use()
	free := max(m.memory-use.Held-use.Cache, 0)
	for _, line := range []struct {
		name  string
		bytes int64
	}{
		{"MemTotal", m.memory}, {"MemFree", free}, {"MemAvailable", min(free+use.Cache-use.Shared, m.memory)}, {"Buffers", 0}, {"Cached", use.Cache},
		{"SwapCached", 0}, {"Active", use.Held}, {"Inactive", use.Cache}, {"SwapTotal", 0}, {"SwapFree", 0}, {"Dirty", 0}, {"AnonPages", use.Held},
		{"Shmem", use.Shared}, {"Slab", 0}, {"SReclaimable", 0}, {"CommitLimit", m.memory}, {"Committed_AS", use.Held},
	} {
		text = fmt.Appendf(text, "%-16s%12d kB\n", line.name+":", line.bytes>>10)
	}
	return text
}

func (m *machine) sysinfo() (info unix.Sysinfo_t) {
	_ = unix.Sysinfo(&info)
	use := m.use()
	info.Totalram, info.Freeram, info.Sharedram = uint64(m.memory), uint64(max(m.memory-use.Held-use.Cache, 0)), uint64(use.Shared)
	info.Bufferram, info.Totalswap, info.Freeswap, info.Unit = 0, 0, 0, 1
	return info
}

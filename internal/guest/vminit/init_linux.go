// Package vminit is the first process of a microVM. It sets up the kernel, starts the guest in a
// jail, and does for the driver what needs root: mounts, the clock, freezing and reading out files.
//
// The VM is saved once its guest is ready, and every sandbox is a clone of that moment.
package vminit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/confine/sharefs"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/vmwire"
)

// The init's own folders, which no command sees.
const (
	ownDir      = "/run/own"
	rescueDir   = "/run/rescue"
	imageDir    = "/run/image"
	filesDir    = "/run/files"
	branchDir   = "/run/branch"
	sharesDir   = "/run/shares"
	scaffoldDir = "/run/scaffold"
	topsDir     = "/run/tops"
	aliasDir    = "/run/alias"
	stageDir    = "/run/stage"
	guestPath   = "/run/godel-guest"
)

// Main never returns. Whatever ends it ends the VM, and is on the console.
func Main() {
	m := &machine{}
	err := m.boot()
	if err == nil {
		err = m.serve()
	}
	halt(fmt.Sprint("godel: the VM's init failed: ", err))
}

// halt reboots, which is what ends either monitor.
func halt(why string) {
	fmt.Fprintln(os.Stderr, why)
	// This waits until the console has sent it.
	_ = unix.IoctlSetInt(2, unix.TCSBRK, 1)
	unix.Sync()
	_ = unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	os.Exit(1)
}

func diskPath(slot int) string { return "/dev/vd" + string(rune('a'+slot)) }

func mount(source, target, filesystem string, flags uintptr, options string) error {
	err := os.MkdirAll(target, 0o755)
	if err == nil {
		err = unix.Mount(source, target, filesystem, flags, options)
	}
	if err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

func mountOwn(slot int, target string) error {
	// Inode tables that were never written are holes, so there is nothing to initialise.
	return mount(diskPath(slot), target, "ext4", unix.MS_NOATIME, "noinit_itable,errors=remount-ro")
}

func (m *machine) boot() (err error) {
	unix.Umask(0o022)
	if err := errors.Join(mount("dev", "/dev", "devtmpfs", 0, ""), loadModules(), enterSystem(), mountOwn(vmwire.OwnDisk, ownDir)); err != nil {
		return err
	}
	for name, value := range map[string]string{
		// What a running command has written is on the disk within 3 s.
		"vm/dirty_expire_centisecs": "200", "vm/dirty_writeback_centisecs": "100", "kernel/panic_on_oops": "1",
		// Runtimes reserve more than a small VM has. The limit is on what they use.
		"vm/overcommit_memory": "1",
	} {
		if err := os.WriteFile("/proc/sys/"+name, []byte(value), 0); err != nil {
			return err
		}
	}
	arguments, _ := os.ReadFile("/proc/cmdline")
	if m.link = vmwire.Serial; strings.Contains(string(arguments), "godel.link="+vmwire.Vsock) {
		m.link = vmwire.Vsock
	}
	for channel := range m.channels {
		if m.channels[channel], err = openChannel(m.link, channel); err != nil {
			return err
		}
	}
	if m.cgroups, err = cgroup.Parent("godel"); err != nil {
		return err
	}
	// The VM's own CPUs are the limit.
	delete(m.cgroups.Dirs, cgroup.CPU)
	m.shares = sharefs.NewClient(m.host.open)
	m.jailer, err = jail.StartInside(guestPath, stageDir, guestwire.RootLinks)
	return err
}

func loadModules() error {
	modules, _ := filepath.Glob("/modules/*")
	for _, path := range modules {
		module, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.FinitModule(int(module.Fd()), "", 0), module.Close(), os.Remove(path)); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("loading %s: %w", path, err)
		}
	}
	return nil
}

// enterSystem makes the system disk the root.
func enterSystem() error {
	const system = "/system"
	if err := mount(diskPath(vmwire.SystemDisk), system, "erofs", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	return errors.Join(
		mount("proc", system+"/proc", "proc", 0, ""), mount("sys", system+"/sys", "sysfs", 0, ""),
		mount("cgroup", system+"/sys/fs/cgroup", "cgroup2", 0, "favordynmods"), mount("run", system+"/run", "tmpfs", 0, "mode=755"),
		os.Mkdir(system+stageDir, 0o755), os.WriteFile(system+guestPath, nil, 0o555),
		// The same file is the default template's sudo. Everywhere else it is on a mount that ignores that bit.
		unix.Chmod("/init", unix.S_ISUID|0o755), unix.Mount("/init", system+guestPath, "", unix.MS_BIND, ""),
		unix.Mount("/dev", system+"/dev", "", unix.MS_MOVE, ""),
		unix.Chdir(system), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."), unix.Chdir("/"),
	)
}

func openChannel(link string, channel int) ([]int, error) {
	if link == vmwire.Vsock {
		socket, err := vmwire.BindVsock(channel)
		return []int{socket}, err
	}
	bell, bellErr := openPort(2*channel + 1)
	data, dataErr := openPort(2*channel + 2)
	return []int{bell, data}, errors.Join(bellErr, dataErr)
}

// openPort waits for the port, which the monitor announces a moment after the driver is loaded.
func openPort(number int) (int, error) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		if paths, _ := filepath.Glob(fmt.Sprint("/dev/vport*p", number)); len(paths) > 0 {
			if port, err := unix.Open(paths[0], unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0); err == nil {
				return port, nil
			}
		}
	}
	return -1, fmt.Errorf("the VM has no serial port %d", number)
}

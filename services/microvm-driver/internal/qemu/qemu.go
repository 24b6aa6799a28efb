//go:build linux && amd64

// Package qemu runs machines in QEMU's microvm, with KVM or emulated.
//
// QEMU runs in a jail, with no network and no file of the host's but its system folders. It gets
// its disks, its memory and its sockets as descriptors, read-only wherever they are shared.
package qemu

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// Program is the QEMU that is looked for on PATH.
const Program = "qemu-system-x86_64"

// Config describes a monitor.
type Config struct {
	Jailer *jail.Jailer
	// KVM is a device that the jail's user may open, or "" to emulate.
	KVM string
}

// QEMU is a monitor.Monitor.
type QEMU struct {
	Config
	program, version string
}

// New finds QEMU.
func New(ctx context.Context, config Config) (*QEMU, error) {
	program, err := exec.LookPath(Program)
	if err == nil {
		program, err = filepath.EvalSymlinks(program)
	}
	if err != nil || (!hostenv.IsSystemPath(program) && !hosttool.Within(program, jail.OptDir)) {
		return nil, fmt.Errorf("%s is not in the host's system folders; install the package qemu-system-x86", Program)
	}
	printed, err := exec.CommandContext(ctx, program, "--version").Output()
	var major, minor int
	_, numbers, _ := strings.Cut(string(printed), "version ")
	if _, scanErr := fmt.Sscanf(numbers, "%d.%d", &major, &minor); err != nil || scanErr != nil || 100*major+minor < 602 {
		return nil, fmt.Errorf("%s does not say that it is QEMU 6.2 or later", program)
	}
	return &QEMU{config, program, fmt.Sprint(major, ".", minor)}, nil
}

// Signature has the version, since the machine type has none of its own.
func (q *QEMU) Signature() string {
	if q.KVM != "" {
		return "QEMU " + q.version + " with KVM"
	}
	return "QEMU " + q.version + ", emulated"
}

// launch is a command line, and the descriptors that it names.
type launch struct {
	argv  []string
	files []*os.File
	lent  int
	err   error
}

func (l *launch) add(arguments ...string) { l.argv = append(l.argv, arguments...) }

// pass returns the number that a file will have.
func (l *launch) pass(file *os.File, err error) int {
	if l.err = errors.Join(l.err, err); err == nil {
		l.files = append(l.files, file)
	}
	return jail.ListenerFD + len(l.files) - 1
}

func (l *launch) path(file *os.File, err error) string {
	return fmt.Sprint("/dev/fd/", l.pass(file, err))
}

func openDisk(machine monitor.Machine, slot int) (*os.File, error) {
	return os.OpenFile(machine.DiskPath(slot), map[bool]int{true: os.O_RDWR, false: os.O_RDONLY}[machine.Writable[slot]], 0)
}

func openConsole(machine monitor.Machine) (*os.File, error) {
	return os.OpenFile(machine.ConsolePath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND|os.O_TRUNC, 0o600)
}

func lineName(channel monitor.Channel, role string) string { return fmt.Sprint(role, channel) }

func (q *QEMU) hardware(machine monitor.Machine) *launch {
	l := &launch{argv: []string{q.program, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"}}
	// The legacy timer would wake QEMU 36 times a second, used or not.
	l.add("-M", "microvm,rtc=on,pit=off,memory-backend=ram", "-smp", fmt.Sprint(machine.CPUs), "-m", fmt.Sprint(int64(machine.RAM), "B"))
	if q.KVM != "" {
		l.add("-accel", "kvm", "-cpu", "host")
	} else {
		// This is x86-64-v2. Wider vectors and five-level paging are slow to emulate.
		// Without arat the kernel does not trust its timer to wake it, and ticks 250 times a second while idle.
		l.add("-accel", "tcg,tb-size=128", "-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+arat")
	}
	l.add("-global", "virtio-mmio.force-legacy=off", "-global", "migration.store-global-state=off")
	l.add("-add-fd", fmt.Sprintf("fd=%d,set=%d", l.pass(openConsole(machine)), len(machine.Writable)))
	l.add("-chardev", fmt.Sprint("file,id=console,append=on,path=/dev/fdset/", len(machine.Writable)), "-serial", "chardev:console")
	socket := func(name string) {
		l.add("-chardev", fmt.Sprintf("socket,id=%s,fd=%d,server=on,wait=off", name, l.pass(listen(machine, name))))
	}
	socket(qmpSocket)
	l.add("-mon", "chardev="+qmpSocket+",mode=control")
	for slot := range machine.Writable {
		descriptor := l.pass(openDisk(machine, slot))
		l.add("-add-fd", fmt.Sprintf("fd=%d,set=%d", descriptor, slot))
		l.add("-blockdev", mustJSON(fileNode(machine, slot, fmt.Sprint("file", slot), slot)), "-blockdev", mustJSON(diskNode(machine, slot, fmt.Sprint("file", slot))))
		l.add("-device", fmt.Sprintf("virtio-blk-device,drive=disk%d,werror=report,queue-size=128,num-queues=1", slot))
	}
	l.add("-device", fmt.Sprintf("virtio-serial-device,max_ports=%d", 2*monitor.Channels+1))
	for channel := range monitor.Channel(monitor.Channels) {
		for index, role := range []string{"bell", "data"} {
			socket(lineName(channel, role))
			l.add("-device", fmt.Sprintf("virtserialport,chardev=%s,nr=%d", lineName(channel, role), 2*int(channel)+index+1))
		}
	}
	return l
}

// Boot is as in the contract.
func (q *QEMU) Boot(ctx context.Context, machine monitor.Machine, kernel monitor.Kernel) error {
	l, arguments := q.hardware(machine), kernel.Arguments+" console=ttyS0 reboot=t panic=-1 godel.link="+vmwire.Serial
	if q.KVM == "" {
		// An emulated CPU does not speculate, and is too uneven for the kernel to measure its clock. A
		// program that is loaded at a new address would have to be translated anew. Precise timers
		// would turn Go's sleeps of microseconds into a storm of interrupts.
		arguments += fmt.Sprint(" norandmaps mitigations=off init_on_alloc=0 highres=off no_timer_check tsc=reliable tsc_early_khz=", clockKHz())
	}
	l.add("-object", fmt.Sprint("memory-backend-ram,id=ram,size=", int64(machine.RAM)))
	l.add("-kernel", l.path(os.Open(kernel.Image)), "-initrd", l.path(os.Open(kernel.Initramfs)), "-append", arguments)
	return q.start(ctx, machine, l)
}

// Load maps the image's RAM privately, so a machine costs only the pages that it changes.
func (q *QEMU) Load(ctx context.Context, machine monitor.Machine, image monitor.Image) error {
	l := q.hardware(machine)
	// Before 8.2 QEMU opens the file for writing even so, which must not be possible.
	l.lent = l.pass(os.Open(image.RAM))
	l.add("-object", fmt.Sprintf("memory-backend-file,id=ram,size=%d,share=off,mem-path=/dev/null", int64(machine.RAM)))
	l.add("-incoming", fmt.Sprint("fd:", l.pass(os.Open(image.Devices))))
	return q.start(ctx, machine, l)
}

func (q *QEMU) start(ctx context.Context, machine monitor.Machine, l *launch) error {
	control, theirs, err := jail.SocketPair(syscall.SOCK_STREAM)
	if err == nil {
		defer control.Close()
	}
	l.pass(theirs, err)
	l.pass(openConsole(machine))
	var pid int
	account := jail.Account{User: jail.UserID, Group: jail.UserID}
	if last := len(l.files) - 1; l.err == nil {
		pid, l.err = q.Jailer.Launch(machine.Cgroup, account, jail.Files{Control: theirs, Log: l.files[last], Listener: l.files[0], More: l.files[1 : last-1]}, 0)
	}
	for _, file := range l.files {
		_ = file.Close()
	}
	if l.err != nil {
		return l.err
	}
	defer context.AfterFunc(ctx, func() { _ = control.SetDeadline(time.Now()) })()
	process, err := proc.Identify(pid)
	if err != nil {
		return err
	}
	if err := machine.Started(process); err != nil {
		return err
	}
	boot := jail.Boot{Account: account, Program: &jail.Program{Argv: l.argv, WritableFD: l.lent}}
	if err := boot.Send(control); err != nil {
		return err
	}
	var mounts []jail.Mount
	if q.KVM != "" {
		mounts = []jail.Mount{{Target: "/dev/kvm", Source: q.KVM, Device: true}}
	}
	if err := q.Jailer.Attach(pid, mounts); err != nil {
		return err
	}
	_, err = control.Write([]byte{0})
	return err
}

// withSocketPath gives use a name that fits a socket address, however deep the folder is.
func withSocketPath(machine monitor.Machine, name string, use func(path string) error) error {
	dir, err := os.Open(machine.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s.sock", dir.Fd(), name))
}

func listen(machine monitor.Machine, name string) (file *os.File, err error) {
	err = withSocketPath(machine, name, func(path string) error {
		_ = os.Remove(path)
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
		if err != nil {
			return err
		}
		defer listener.Close()
		listener.SetUnlinkOnClose(false)
		file, err = listener.File()
		return err
	})
	return file, err
}

func dial(ctx context.Context, machine monitor.Machine, name string) (conn net.Conn, err error) {
	err = withSocketPath(machine, name, func(path string) error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", path)
		return err
	})
	return conn, err
}

// Dial is as in the contract.
func (q *QEMU) Dial(ctx context.Context, machine monitor.Machine, channel monitor.Channel) (net.Conn, error) {
	data, err := dial(ctx, machine, lineName(channel, "data"))
	if err != nil {
		return nil, err
	}
	bell, err := dial(ctx, machine, lineName(channel, "bell"))
	if err != nil {
		return nil, errors.Join(err, data.Close())
	}
	return vmwire.DialSerial(ctx, bell, data)
}

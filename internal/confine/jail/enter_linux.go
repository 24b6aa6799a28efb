package jail

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Enter confines the calling guest, which a jailer has just forked. It still has to run the Hooks.
// The supervisor is nil for a Program.
func Enter(boot Boot, supervisor Supervisor) (Hooks, error) {
	if os.Getpid() != 1 {
		return Hooks{}, errors.New("a confined guest must be started by a jailer")
	}
	if err := buildRoot(boot); err != nil {
		return Hooks{}, err
	}
	if err := errors.Join(unix.Sethostname([]byte(hostname)), bringUpLoopback()); err != nil {
		return Hooks{}, fmt.Errorf("setting up the network: %w", err)
	}
	aroundFork, err := shieldFromOOMKiller()
	if err != nil {
		return Hooks{}, err
	}
	hooks := Hooks{AroundFork: aroundFork, AsRoot: func(work func()) { asUser(0, 0, work) }}
	calls := &supervision{Supervisor: supervisor, boot: boot}
	hooks.PrepareLauncher = func() error { return restrict(boot, calls) }
	if boot.Program != nil {
		return hooks, errors.Join(pivotHere(), mount("", "/", "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY|private, ""))
	}
	if calls.machine, err = showMachine(boot); err != nil {
		return Hooks{}, fmt.Errorf("setting up /proc and /sys: %w", err)
	}
	hooks.NewBoot = calls.machine.newBoot
	return hooks, pivotHere()
}

const private = unix.MS_NOSUID | unix.MS_NODEV

// buildRoot makes the working directory a root of the guest's own, for until Attach brings the real one.
func buildRoot(boot Boot) error {
	if err := mount("tmpfs", stagedRoot, "tmpfs", private, "mode=755"); err != nil {
		return err
	}
	entries, err := os.ReadDir(stagedTemplate)
	errs := []error{err}
	for _, entry := range entries {
		source, target := stagedTemplate+"/"+entry.Name(), stagedRoot+"/"+entry.Name()
		if entry.Name() == "dev" && boot.nests() {
			source = stagedTemplate + "/" + nestedDev
		}
		switch {
		case entry.Name() == guestFile, entry.Name() == nestedDev, boot.Image && entry.Name() != "dev":
		case entry.IsDir():
			errs = append(errs, unix.Mkdir(target, 0o755), mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""))
		default:
			content, err := os.Readlink(source)
			errs = append(errs, err, unix.Symlink(content, target))
		}
	}
	shared, terminals := "mode=1777", "newinstance,ptmxmode=0666,mode=0620,max=256"
	if boot.Limits.Memory > 0 {
		shared += fmt.Sprint(",size=", int64(boot.Limits.Memory))
	}
	return errors.Join(append(errs,
		unix.Chdir(stagedRoot), unix.Mkdir("proc", 0o755), mount("proc", "proc", "proc", private|unix.MS_NOEXEC, ""),
		mount("devpts", "dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, terminals), mount("tmpfs", "dev/shm", "tmpfs", private, shared),
	)...)
}

// pivotHere makes the working directory the root, and drops the old one.
func pivotHere() error {
	// The old root ends up on top of the new one, from where it can be detached.
	if err := errors.Join(unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), unix.Chdir("/")); err != nil {
		return fmt.Errorf("changing the root: %w", err)
	}
	return nil
}

func bringUpLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// shieldFromOOMKiller makes commands inherit the highest score, so that the kernel picks any of
// them before the guest, and before the host's own programs.
func shieldFromOOMKiller() (aroundFork func(func()), err error) {
	score, err := unix.Open("/proc/self/oom_score_adj", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("opening the OOM score: %w", err)
	}
	own := make([]byte, 16)
	length, err := unix.Read(score, own)
	if err != nil {
		return nil, fmt.Errorf("reading the OOM score: %w", err)
	}
	return func(fork func()) {
		_, _ = unix.Write(score, []byte("1000"))
		fork()
		_, _ = unix.Write(score, own[:length])
	}, nil
}

// restrict runs on the thread that forks commands. The filters come first: without a capability they
// could be installed only at the price of set-id programs.
func restrict(boot Boot, calls *supervision) error {
	if boot.LimitProcesses {
		if _, err := unix.Write(ProcessLimitFD, []byte("0")); err != nil {
			return fmt.Errorf("joining the process limit: %w", err)
		}
		_ = unix.Close(ProcessLimitFD)
	}
	// In a VM the kernel is the sandbox's own, and so is its root.
	if !boot.ownKernel() {
		if _, err := install(sandboxFilter(boot.Nested), unix.SECCOMP_FILTER_FLAG_TSYNC); err != nil {
			return err
		}
	}
	// EBUSY says that the host has the one listener that a process can have, as WSL does.
	err := error(unix.EBUSY)
	if boot.Program == nil {
		err = calls.start()
	}
	if errors.Is(err, unix.EBUSY) {
		_, err = install(commandFilter(boot, nil), 0)
	}
	if err != nil {
		return err
	}
	if err := dropPrivileges(boot); err != nil {
		return fmt.Errorf("giving up privileges: %w", err)
	}
	return nil
}

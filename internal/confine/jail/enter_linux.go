package jail

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Enter confines the calling guest, which a jailer has just forked. It still has to run the Hooks.
func Enter(boot Boot) (Hooks, error) {
	if os.Getpid() != 1 {
		return Hooks{}, errors.New("a confined guest must be started by a jailer")
	}
	if err := buildRoot(boot.Image); err != nil {
		return Hooks{}, err
	}
	if err := errors.Join(unix.Sethostname([]byte(hostname)), bringUpLoopback()); err != nil {
		return Hooks{}, fmt.Errorf("setting up the network: %w", err)
	}
	aroundFork, err := shieldFromOOMKiller()
	if err != nil {
		return Hooks{}, err
	}
	if boot.Account.User == 0 && boot.Link == "" {
		if err := protectProcFromRoot(); err != nil {
			return Hooks{}, err
		}
	}
	return Hooks{AroundFork: aroundFork, PrepareLauncher: func() error { return restrict(boot) }}, nil
}

// buildRoot gives the guest a root of its own, so that its mount points are its own too.
func buildRoot(image bool) error {
	const private = unix.MS_NOSUID | unix.MS_NODEV
	if err := mount("tmpfs", stagedRoot, "tmpfs", private, "mode=755"); err != nil {
		return err
	}
	entries, err := os.ReadDir(stagedTemplate)
	errs := []error{err}
	for _, entry := range entries {
		source, target := stagedTemplate+"/"+entry.Name(), stagedRoot+"/"+entry.Name()
		switch {
		case entry.Name() == guestFile, image && entry.Name() != "dev":
		case entry.IsDir():
			errs = append(errs, unix.Mkdir(target, 0o755), mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""))
		default:
			content, err := os.Readlink(source)
			errs = append(errs, err, unix.Symlink(content, target))
		}
	}
	errs = append(errs,
		unix.Mkdir(stagedRoot+"/proc", 0o755), unix.Mkdir(stagedRoot+"/var", 0o755), unix.Symlink("/tmp", stagedRoot+"/var/tmp"),
		mount("proc", stagedRoot+"/proc", "proc", private|unix.MS_NOEXEC, ""),
		mount("devpts", stagedRoot+"/dev/pts", "devpts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=256"),
		mount("tmpfs", stagedRoot+"/dev/shm", "tmpfs", private, "mode=1777"),
	)
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := unix.Chdir(stagedRoot); err != nil {
		return err
	}
	return pivotHere()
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

// restrict runs on the thread that forks commands.
func restrict(boot Boot) error {
	if boot.LimitProcesses {
		if _, err := unix.Write(ProcessLimitFD, []byte("0")); err != nil {
			return fmt.Errorf("joining the process limit: %w", err)
		}
		_ = unix.Close(ProcessLimitFD)
	}
	// In a VM the kernel is the sandbox's own, and so is its root.
	ownKernel, fakesRoot := boot.Link != "", boot.Account.User == 0 && boot.Link == ""
	if !ownKernel || boot.Account.User != 0 {
		if err := dropPrivileges(boot.Account); err != nil {
			return err
		}
	}
	if !ownKernel {
		if _, err := install(sandboxFilter(boot.Account), unix.SECCOMP_FILTER_FLAG_TSYNC); err != nil {
			return err
		}
	}
	if boot.Program != nil {
		return nil
	}
	// EBUSY says that the host has the one listener that a process can have, as WSL does. Renaming a
	// shared folder then fails as it does across file systems, and only proxy clients have a network.
	if err := startSupervisor(reportingConnects(commandFilter(fakesRoot, boot.EmulateRenames))); !errors.Is(err, unix.EBUSY) {
		return err
	}
	_, err := install(commandFilter(fakesRoot, false), 0)
	return err
}

func dropPrivileges(account Account) error {
	if err := errors.Join(
		dropCapabilities(account.capabilities()),
		// Commands have the guest's uid. This keeps them out of its memory and descriptors.
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
	); err != nil {
		return fmt.Errorf("giving up privileges: %w", err)
	}
	return nil
}

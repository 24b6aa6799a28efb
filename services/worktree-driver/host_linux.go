package worktree

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// isChildless saves a search of all the host's processes for a guest's commands. It is false if in doubt.
func isChildless(pid int) bool {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	hasNone := func(thread any) bool {
		children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%v/children", pid, thread))
		return err == nil && len(children) == 0
	}
	for _, thread := range threads {
		if !hasNone(thread.Name()) {
			return false
		}
	}
	// Meanwhile the main thread may have adopted an orphan.
	return err == nil && hasNone(pid)
}

// withSocketPath gives use a name for the guest's socket that fits a socket address, however deep
// the state folder is.
func (i *instance) withSocketPath(use func(path string) error) error {
	dir, err := os.Open(i.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketFile))
}

// openMount opens a path as a guest sees it. It follows no link, since the sandbox may have made one.
func openMount(pid int, target string) (*os.File, error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC
	root, err := unix.Open(fmt.Sprintf("/proc/%d/root", pid), flags, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	mount, err := unix.Openat2(root, "."+target, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(mount), target), nil
}

package jail

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// The ranges for jails' processes begin after the one for their files.
const firstRange, maxRanges = rootsHostID + 100_000, 30_000

// ranges hands out host ids. A guest holds its range by a socket with the range's name, which every jailer
// on the host sees, and which goes when the guest does.
type ranges struct {
	mutex sync.Mutex
	// next counts those that were tried, and free has those of guests that have ended.
	next   int
	free   []int
	guests map[int]int
	// views are user namespaces that map the owners of files to a range.
	views map[int]int
}

// take returns a range's first id, and the socket for its guest.
func (r *ranges) take(owner int) (first, lock int, err error) {
	if lock, err = unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, -1, err
	}
	err = unix.EADDRINUSE
	for tries := 0; tries < maxRanges && errors.Is(err, unix.EADDRINUSE); tries++ {
		first = r.candidate()
		err = unix.Bind(lock, &unix.SockaddrUnix{Name: fmt.Sprint("@godel/ids/", first)})
	}
	if err == nil {
		// A socket that listens cannot connect to anything on the host.
		err = unix.Listen(lock, 0)
	}
	if err == nil {
		err = r.withView(owner, first, func(int) error { return nil })
	}
	if err != nil {
		_ = unix.Close(lock)
		return 0, -1, fmt.Errorf("finding a range of ids: %w", err)
	}
	return first, lock, nil
}

func (r *ranges) candidate() (first int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if last := len(r.free) - 1; last >= 0 {
		first, r.free = r.free[last], r.free[:last]
		return first
	}
	r.next++
	return firstRange + r.next%maxRanges*rangeSize
}

// hold notes whose a range is. The pid is 0 if its guest did not start.
func (r *ranges) hold(first, pid int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.guests == nil {
		r.guests = map[int]int{}
	}
	if pid > 0 {
		r.guests[pid] = first
	} else {
		r.giveBack(first)
	}
}

func (r *ranges) release(pid int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if first, held := r.guests[pid]; held {
		delete(r.guests, pid)
		r.giveBack(first)
	}
}

// viewLinger is how long a free range keeps its view, which takes a fork to make.
const viewLinger = 10 * time.Second

func (r *ranges) giveBack(first int) {
	r.free = append(r.free, first)
	time.AfterFunc(viewLinger, func() {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		if namespace, known := r.views[first]; known && slices.Contains(r.free, first) {
			delete(r.views, first)
			_ = unix.Close(namespace)
		}
	})
}

// withView passes use the user namespace for an idmapped mount that shows files, whose ids begin at owner, to a range.
func (r *ranges) withView(owner, first int, use func(namespace int) error) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	namespace, err := r.view(owner, first)
	if err != nil {
		return err
	}
	return use(namespace)
}

func (r *ranges) view(owner, first int) (int, error) {
	if namespace, known := r.views[first]; known {
		return namespace, nil
	}
	// The driver's own folders on the way get ids of no jail. With none at all, not even root could pass them.
	whole := []syscall.SysProcIDMap{{ContainerID: owner, HostID: first, Size: rangeSize}, {HostID: owner - rangeSize, Size: rangeSize}}
	namespace, err := newNamespace(whole, whole)
	if err != nil {
		return -1, err
	}
	if r.views == nil {
		r.views = map[int]int{}
	}
	r.views[first] = namespace
	return namespace, nil
}

// newNamespace returns a user namespace. One is born with a process, which here waits for a Boot until it is killed.
func newNamespace(users, groups []syscall.SysProcIDMap) (int, error) {
	stdin, writeEnd, err := os.Pipe()
	if err != nil {
		return -1, err
	}
	defer stdin.Close()
	defer writeEnd.Close()
	pid, err := syscall.ForkExec(stagedGuest, []string{"godel-guest", "serve"}, &syscall.ProcAttr{
		Files: []uintptr{stdin.Fd()}, Sys: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: users, GidMappings: groups},
	})
	if err != nil {
		return -1, err
	}
	defer unix.Kill(pid, unix.SIGKILL) //nolint:errcheck // It also ends when the pipe closes.
	return openNamespace(pid)
}

func openNamespace(pid int) (int, error) {
	return unix.Open(fmt.Sprintf("/proc/%d/ns/user", pid), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

func setIDMap(tree, namespace int) error {
	return os.NewSyscallError("idmapping a mount", unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace), Propagation: unix.MS_PRIVATE}))
}

// cloneOwned returns a detached copy of a folder with sandboxes' files, in which they have a jail's ids.
func (s *server) cloneOwned(dir string, ids jailIDs) (int, error) {
	tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil || ids.first == s.HostID {
		return tree, os.NewSyscallError("opening "+dir, err)
	}
	if err = s.ranges.withView(s.HostID, ids.first, func(namespace int) error { return setIDMap(tree, namespace) }); err != nil {
		_ = unix.Close(tree)
		return -1, err
	}
	return tree, nil
}

// idmapOwner gives the files of the tree's owner to a host id. Where the file system cannot do that, the
// sandbox reads what every user can.
func idmapOwner(tree, id int) {
	var stat unix.Stat_t
	if unix.Fstat(tree, &stat) != nil {
		return
	}
	if namespace, err := newNamespace(singleIDMap(int(stat.Uid), id), singleIDMap(int(stat.Gid), id)); err == nil {
		_, _ = setIDMap(tree, namespace), unix.Close(namespace)
	}
}

func (s *server) probeIDMap(dir string) error {
	if !s.OwnRanges {
		return errors.ErrUnsupported
	}
	tree, err := s.cloneOwned(dir, jailIDs{first: firstRange})
	if err != nil {
		return err
	}
	return unix.Close(tree)
}

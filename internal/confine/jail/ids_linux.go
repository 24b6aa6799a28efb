package jail

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/driver"
)

// As the jailer sees them, a jail's ids are one run of numbers: first that of its Account, and then one for
// each other driver.ID. So are the owners of its files, from HostID on.
const rangeSize = 1 + driver.OtherIDs

// rootsHostID lies in a range that systemd leaves unused.
const rootsHostID = 1_900_000_000

// HostID chooses Config.HostID: an id that no account has, if this process may use one.
func HostID() int {
	// The second suits a container's 16 bits.
	for _, id := range []int{rootsHostID, 65_533} {
		if os.Geteuid() == 0 && isMapped(id) {
			return id
		}
	}
	return 0
}

func isMapped(id int) bool {
	for _, file := range []string{"/proc/self/uid_map", "/proc/self/gid_map"} {
		content, _ := os.ReadFile(file)
		found := false
		for line := range strings.Lines(string(content)) {
			var inside, outside, count int
			_, err := fmt.Sscan(line, &inside, &outside, &count)
			found = found || (err == nil && id >= inside && id < inside+count)
		}
		if !found {
			return false
		}
	}
	return true
}

// OtherIDs chooses Config.Others. Its error says how to get them.
func OtherIDs() (driver.HostIDs, error) {
	if os.Geteuid() == 0 {
		if HostID() != rootsHostID || !isMapped(rootsHostID+rangeSize) {
			return driver.HostIDs{}, errors.New("godeld is root only in a user namespace with too few ids; run it outside that namespace")
		}
		return driver.HostIDs{User: rootsHostID + 1, Group: rootsHostID + 1}, nil
	}
	names := []string{strconv.Itoa(os.Geteuid())}
	if account, err := user.Current(); err == nil {
		names = append(names, account.Username)
	}
	ids := driver.HostIDs{User: subordinate("/etc/subuid", names), Group: subordinate("/etc/subgid", names)}
	if ids.User == 0 || ids.Group == 0 {
		return driver.HostIDs{}, fmt.Errorf("this user has fewer than 65,536 subordinate ids; choose a range that /etc/subuid and /etc/subgid leave free, "+
			"as in `sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 %s`", names[len(names)-1])
	}
	for _, program := range []string{"newuidmap", "newgidmap"} {
		if _, err := exec.LookPath(program); err != nil {
			return driver.HostIDs{}, fmt.Errorf("%s is missing; install the package uidmap, or on Fedora shadow-utils", program)
		}
	}
	return ids, nil
}

// subordinate returns the first id of a range that is large enough, or 0.
func subordinate(file string, names []string) int {
	content, _ := os.ReadFile(file)
	for line := range strings.Lines(string(content)) {
		for _, name := range names {
			var first, count int
			if rest, own := strings.CutPrefix(line, name+":"); own {
				if _, err := fmt.Sscanf(rest, "%d:%d", &first, &count); err == nil && count >= driver.OtherIDs {
					return first
				}
			}
		}
	}
	return 0
}

func (c Config) hasOthers() bool { return c.Others != driver.HostIDs{} }

// withoutRoot has the jailer's command start as root of a user namespace. Call finish once it has started.
func withoutRoot(command *exec.Cmd, config Config) (finish func(pid int) error, release func()) {
	finish, release = func(int) error { return nil }, func() {}
	// Only the namespace that a guest was started from has a say over it. Go cannot enter one.
	if earlier := parentNamespace(config); earlier != nil {
		if nsenter, err := exec.LookPath("nsenter"); err == nil {
			unshare, _ := exec.LookPath("unshare")
			command.Path, command.SysProcAttr.Cloneflags = nsenter, 0
			command.Args = append([]string{"nsenter", "--preserve-credentials", fmt.Sprintf("--user=/proc/%d/fd/%d", os.Getpid(), earlier.Fd()),
				unshare, "--mount", "--propagation=unchanged"}, command.Args...)
			return finish, func() { _ = earlier.Close() }
		}
		_ = earlier.Close()
	}
	command.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
	if !config.hasOthers() {
		command.SysProcAttr.UidMappings, command.SysProcAttr.GidMappings = singleIDMap(0, os.Geteuid()), singleIDMap(0, os.Getegid())
		return finish, release
	}
	// It is not root yet when it executes, which would cost it its capabilities.
	command.SysProcAttr.AmbientCaps = allCapabilities().list()
	return func(pid int) error {
		return errors.Join(writeIDMap("newuidmap", pid, os.Geteuid(), config.Others.User), writeIDMap("newgidmap", pid, os.Getegid(), config.Others.Group))
	}, release
}

func parentNamespace(config Config) *os.File {
	if config.Survivor == nil {
		return nil
	}
	own, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", config.Survivor()))
	if err != nil {
		return nil
	}
	defer own.Close()
	parent, err := unix.IoctlRetInt(int(own.Fd()), unix.NS_GET_PARENT)
	if err != nil {
		return nil
	}
	return os.NewFile(uintptr(parent), "namespace")
}

func writeIDMap(program string, pid, own, others int) error {
	if complaint, err := exec.Command(program, strings.Fields(fmt.Sprint(pid, 0, own, 1, 1, others, driver.OtherIDs))...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %.200s", program, err, strings.TrimSpace(string(complaint)))
	}
	return nil
}

func singleIDMap(inside, outside int) []syscall.SysProcIDMap {
	return []syscall.SysProcIDMap{{ContainerID: inside, HostID: outside, Size: 1}}
}

// idMap gives a jail whose Account has the id own the range that begins at first.
func (c Config) idMap(own, first int) []syscall.SysProcIDMap {
	extents := singleIDMap(own, first)
	add := func(inside, id, count int) {
		if count > 0 && c.hasOthers() {
			extents = append(extents, syscall.SysProcIDMap{ContainerID: inside, HostID: first + 1 + id, Size: count})
		}
	}
	add(0, 0, min(own, driver.OtherIDs))
	add(own+1, own+1, driver.OtherIDs-own-1)
	if own < driver.OtherIDs {
		// A volume can have such files from a sandbox with another Account. Root must be able to manage them.
		add(driver.OtherIDs, own, 1)
	}
	return extents
}

// jailIDs are one jail's ids.
type jailIDs struct {
	pid     int
	account Account
	// first is where its range begins, unless it has its own kernel.
	first             int
	others, ownKernel bool
}

func (s *server) idsOf(pid int) (jailIDs, error) {
	ids := jailIDs{pid: pid, account: s.account, others: s.hasOthers() || s.OwnKernel, ownKernel: s.OwnKernel}
	if s.OwnKernel {
		return ids, nil
	}
	for file, own := range map[string]*int{"uid_map": &ids.account.User, "gid_map": &ids.account.Group} {
		content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		if err == nil {
			_, err = fmt.Sscan(string(content), own, &ids.first)
		}
		if err != nil {
			return ids, fmt.Errorf("the guest is gone: %w", err)
		}
	}
	return ids, nil
}

// from returns an owner's ids in the range that begins at first.
func (j jailIDs) from(first int, owner driver.Owner) (uid, gid int) {
	switch {
	case j.ownKernel:
		return owner.User.Number(j.account.User), owner.Group.Number(j.account.Group)
	case j.others:
		return first + int(owner.User), first + int(owner.Group)
	}
	return first, first
}

func (j jailIDs) own() (uid, gid int) { return j.from(j.first, driver.Owner{}) }

func (j jailIDs) root() (uid, gid int) { return j.from(j.first, j.account.Root()) }

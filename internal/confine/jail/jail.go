// Package jail confines a guest with Linux namespaces, seccomp and cgroups, as root or not.
//
// Three programs take part. The driver holds a Jailer, which is a small helper process with a
// mount namespace of its own, and a user namespace too if the driver is not root. The jailer
// prepares the default template once and forks each guest into new namespaces; a fork from the
// driver itself would slow down with the driver's heap. The guest calls Enter to put its root
// together and give up its privileges. Later the jailer attaches the workspace from outside, so a
// guest can wait in a pool before its repository is known. It comes as part of the guest's real
// root, which is one overlay, so that files can move between all of its folders.
//
// A Jailer runs a few calls at once, and the rest wait. Guests outlive it.
//
// The seccomp filters are assembled here, for these reasons. libseccomp-golang needs cgo, and the guest
// must be static to run inside any image. elastic/go-seccomp-bpf 1.6.0 matches calls only by name, and
// gives every other call, a foreign architecture's too, one default action. So a filter that allows by
// default could refuse neither 32-bit calls nor calls newer than those reviewed. Its loader also drops
// the listener's descriptor, which renames and connects are answered through.
package jail

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// The user of a jail on the default template. It is not root, because coding agents refuse to run unattended as root.
const (
	UserID   = 1000
	UserName = "agent"
	UserHome = "/home/" + UserName
)

// Account is the user and group that a jail's commands run as, as they look from inside.
type Account struct {
	User  int `json:"user"`
	Group int `json:"group"`
	// IgnoresModes lets any User open the jail's own files, whatever their modes.
	IgnoresModes bool `json:"ignores_modes,omitempty"`
}

// SystemDirs are the host's folders that the default template shows, read-only, where they exist.
var SystemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

// OptDir holds a host's own applications, often with their passwords.
const OptDir = "/opt"

// Config describes a Jailer.
type Config struct {
	// Guest is the path of godel-guest.
	Guest string `json:"guest"`
	// Stage is an empty folder that the jailer mounts over, in its own namespace.
	Stage string `json:"stage"`
	// Hidden are folders to cover if they lie inside one of the SystemDirs.
	Hidden []string `json:"hidden"`
	// Links are further symbolic links of the template, with their targets. A small folder of the host's that is to have one is copied.
	Links map[string]string `json:"links,omitempty"`
	// ShowsOpt adds OptDir to the SystemDirs. It is for a jail that runs no sandbox, and for one in a
	// VM, whose disk has only what is shared.
	ShowsOpt bool `json:"shows_opt,omitempty"`
	// HostID is the uid and gid of the Account's files on the host, if the driver is root. Otherwise it is
	// 0, and they have the driver's own.
	HostID int `json:"host_id"`
	// Others are the ids of all other users' files. Without them a jail has only its Account.
	Others driver.HostIDs `json:"others,omitzero"`
	// OwnRanges gives each jail's processes host ids that no other's have. It needs root, and overlays
	// that take idmapped layers. Otherwise processes have the ids of their files.
	OwnRanges bool `json:"own_ranges,omitempty"`
	// Survivor, if set, returns the pid of a guest that an earlier jailer with these ids started, or 0.
	Survivor func() int `json:"-"`
	// Devices are further paths in /dev, on which a Device can be mounted.
	Devices []string `json:"devices,omitempty"`
	// OwnKernel is for a jail that is alone in a VM. It has the VM's users.
	OwnKernel bool `json:"own_kernel,omitempty"`
}

func (c Config) shownDirs() []string {
	if c.ShowsOpt {
		return append([]string{OptDir}, SystemDirs...)
	}
	return SystemDirs
}

// Mount is something to show inside a running jail. One of Overlay, Source, Link, Account, SameAs and
// SharedWith is set.
type Mount struct {
	// Target "/" replaces the root, and must come first. With ReplacesTarget it is an image's.
	Target  string   `json:"target"`
	Overlay *Overlay `json:"overlay,omitempty"`
	// Source is a host file or folder.
	Source   string `json:"source,omitempty"`
	Writable bool   `json:"writable,omitempty"`
	// Owned says that a Source that is not Writable has a sandbox's files all the same, with their owners.
	Owned bool `json:"owned,omitempty"`
	// Device says that Source is a device, which the jail may open.
	Device bool `json:"device,omitempty"`
	// AsOwner lets the jail's user read what Source's owner can.
	AsOwner bool `json:"as_owner,omitempty"`
	// Link makes Target a symbolic link with this content.
	Link string `json:"link,omitempty"`
	// Account makes the last part of Target, which is to lead to the home, another name of the account.
	Account bool `json:"account,omitempty"`
	// SameAs is a folder in the jail, which Target becomes another place of.
	SameAs string `json:"same_as,omitempty"`
	// SharedWith is the pid of another guest, whose folder at Target this is, without the mounts inside it.
	SharedWith int `json:"shared_with,omitempty"`
	// ReplacesTarget removes a file or link that is at Target, instead of following it.
	ReplacesTarget bool `json:"displaces,omitempty"`
}

// Overlay is a private, writable view of shared folders. Unmounting one syncs the whole file system
// that Upper is on.
type Overlay struct {
	// Lower is topmost first. Work is an empty folder beside Upper.
	Lower []string `json:"lower"`
	Upper string   `json:"upper"`
	Work  string   `json:"work"`
	// Owners are set before the mount, on folders in Upper.
	Owners map[string]driver.Owner `json:"owners,omitempty"`
	// OnHost says that some of what lies below is in no snapshot, so that a renamed folder has to be copied.
	OnHost bool `json:"on_host,omitempty"`
	// Host, if set, is one of the host's folders to put below Lower. Even the jail's root reads only
	// those of its files that every user of the host may.
	Host string `json:"host,omitempty"`
}

// Boot is what a new guest reads from its control socket.
type Boot struct {
	Key []byte `json:"key"`
	// Workspace is the real folder of an unconfined guest's workspace. It is empty in a jail.
	Workspace string `json:"workspace,omitempty"`
	// LimitProcesses says that ProcessLimitFD is open.
	LimitProcesses bool `json:"limit_processes,omitempty"`
	// EmulateRenames says that overlays cannot rename the folders that they share, or cannot copy the host's files.
	EmulateRenames bool `json:"mend_renames,omitempty"`
	// Account is the one that the guest was launched with.
	Account Account `json:"account"`
	// Image says that the root will be an image's, so that the default template is not needed.
	Image bool `json:"image,omitempty"`
	// Users says that the jail has others beside its Account.
	Users bool `json:"users,omitempty"`
	// Nested lets commands make namespaces, and mounts in them.
	Nested bool `json:"nested,omitempty"`
	// Limits are those to show to programs in place of the host's size. Each may be 0.
	Limits api.Resources `json:"limits,omitzero"`
	// MemoryStatFD is the cgroup's memory.stat, if there is a limit on memory.
	MemoryStatFD int `json:"memory_stat_fd,omitempty"`
	// Program, if set, takes the guest's place once the jail is ready and the driver has sent a byte.
	Program *Program `json:"program,omitempty"`
	// Link is how a guest in a VM is reached. Its jail then has its OwnKernel.
	Link string `json:"link,omitempty"`
}

func (b Boot) ownKernel() bool { return b.Link != "" }

func (b Boot) nests() bool { return b.Nested || b.ownKernel() }

// Program is a command to run in a jail in place of a guest. It gets the descriptors from ListenerFD on.
type Program struct {
	Argv []string `json:"argv"`
	// WritableFD, unless 0, is a descriptor that the program gets whenever it opens a file with O_RDWR and
	// no other flag. So it can be given a read-only file where it insists on a writable one.
	WritableFD int `json:"lent,omitempty"`
}

// The descriptors that a guest is started with. Its stdout and stderr are a log file.
const (
	ControlFD      = 0
	ListenerFD     = 3
	ProcessLimitFD = 4
)

// Files are a new guest's descriptors. ProcessLimit may be nil.
type Files struct {
	Control, Log, Listener, ProcessLimit *os.File
	// More take the numbers after those.
	More []*os.File
}

const maxDescriptors = 32

func (f Files) descriptors() (numbers []int) {
	for _, file := range append([]*os.File{f.Control, f.Log, f.Listener, f.ProcessLimit}, f.More...) {
		if file != nil {
			numbers = append(numbers, int(file.Fd()))
		}
	}
	return numbers
}

const readyReply = "ready"

// Send hands a guest its Boot and waits until it is ready. A guest whose control socket closes
// first exits, so one that its driver never recorded is not left behind.
func (b Boot) Send(control io.ReadWriter) error {
	if err := json.NewEncoder(control).Encode(b); err != nil {
		return fmt.Errorf("the guest ended as it started: %w", err)
	}
	var reply string
	if err := json.NewDecoder(io.LimitReader(control, 4096)).Decode(&reply); err != nil {
		return fmt.Errorf("the guest ended as it started: %w", err)
	}
	if reply != readyReply {
		return errors.New(reply)
	}
	return nil
}

// ReportBoot is the guest's answer to Send.
func ReportBoot(control io.Writer, failure error) {
	reply := readyReply
	if failure != nil {
		reply = failure.Error()
	}
	_ = json.NewEncoder(control).Encode(reply)
}

// SocketPair returns two connected Unix sockets that no child inherits by accident. The first is
// for this process, and takes deadlines.
func SocketPair(kind int) (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, kind, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(pair[0])
	syscall.CloseOnExec(pair[1])
	err = syscall.SetNonblock(pair[0], true)
	return os.NewFile(uintptr(pair[0]), "socket"), os.NewFile(uintptr(pair[1]), "socket"), err
}

// Hooks are what a confined guest does on the thread that forks its commands.
type Hooks struct {
	PrepareLauncher func() error
	AroundFork      func(fork func())
	// NewBoot gives the jail another boot_id.
	NewBoot func()
	// AsRoot runs work with root's rights over the jail's files.
	AsRoot func(work func())
}

// jailerRequest is one call to the jailer, and jailerReply its answer.
type jailerRequest struct {
	Launch  *cgroup.Group `json:"launch,omitempty"`
	Account Account       `json:"account,omitzero"`
	Pid     int           `json:"pid,omitempty"`
	Mounts  []Mount       `json:"mounts,omitempty"`
	Run     []string      `json:"run,omitempty"`
	Probe   string        `json:"probe,omitempty"`
}

type jailerReply struct {
	Pid   int    `json:"pid,omitempty"`
	Error string `json:"error,omitempty"`
}

// Root is the owner of root's files, in a jail with this Account.
func (a Account) Root() driver.Owner {
	return driver.Owner{User: driver.IDOf(0, a.User), Group: driver.IDOf(0, a.Group)}
}

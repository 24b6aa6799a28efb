// Package monitor is the contract between the microVM driver and a virtual machine monitor.
//
// Ordering: calls about one machine come one after another, but for Dial. A monitor keeps nothing
// in memory about a machine, so every method works on one that an earlier process started.
package monitor

import (
	"context"
	"fmt"
	"net"
	"path/filepath"

	"godel.dev/godel/internal/base/proc"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
)

// Monitor runs machines. The caller ends one by killing its process and removing its folder.
type Monitor interface {
	// Signature differs between monitors that cannot load each other's images.
	Signature() string
	// Boot starts a machine from nothing. A reboot or a kernel panic ends its process.
	Boot(ctx context.Context, machine Machine, kernel Kernel) error
	// Load starts a machine from an image, which many may share and none can change.
	Load(ctx context.Context, machine Machine, image Image) error
	// Swap has a running machine use the file that is now at DiskPath(slot). Its guest is not using
	// that disk. A read-only one is no larger than the one that it booted with.
	Swap(ctx context.Context, machine Machine, slot int) error
	// Pause stops a machine's CPUs and finishes its writes, or lets it go on. It may be repeated.
	Pause(ctx context.Context, machine Machine, paused bool) error
	// Save writes a paused machine to new files. Its RAM file has holes for the pages of zeros.
	Save(ctx context.Context, machine Machine, image Image) error
	// Dial connects to one of the guest's listeners, waiting for it as long as the machine runs.
	// An earlier connection to that channel must have been closed.
	Dial(ctx context.Context, machine Machine, channel Channel) (net.Conn, error)
}

// Channel is one of a guest's listeners, counted from 0. On vsock its port is VsockBase more.
type Channel int

// Channels is how many listeners a guest has.
const Channels = 2

// VsockBase is the vsock port of the first channel.
const VsockBase = vmwire.VsockBase

// Machine describes a VM.
type Machine struct {
	// Name is a short name of letters and digits that no other machine has.
	Name string
	// Dir is the machine's own folder, which only this process's user can enter. Its path may be
	// too long for a socket's address. A monitor may find what an earlier start left there.
	Dir  string
	CPUs int
	RAM  api.Size
	// Writable has an entry for each disk. The guest sees them in this order, as vda, vdb and so on.
	Writable []bool
	// Cgroup exists, and the monitor's process begins in it. It may be the zero Group.
	Cgroup cgroup.Group
	// Started is called with the process before that can outlive this one unnoticed.
	Started func(proc.ID) error
}

// DiskPath is a disk's raw file. One that is not writable is a hard link to a file that others use.
func (m Machine) DiskPath(slot int) string { return filepath.Join(m.Dir, fmt.Sprint("disk", slot)) }

// ConsolePath is the file to which the monitor appends the serial console and its own complaints.
func (m Machine) ConsolePath() string { return filepath.Join(m.Dir, "console.log") }

// Kernel is what a machine boots.
type Kernel struct {
	// Image is an uncompressed ELF kernel, and Initramfs a cpio archive.
	Image, Initramfs string
	// Arguments are the command line, to which a monitor adds what its hardware needs, and
	// "godel.link=serial" or "godel.link=vsock".
	Arguments string
}

// Image names the two files of a saved machine. They are on the file system of every Machine's Dir,
// in a folder that only this process's user can enter, and may be removed once Load has returned.
type Image struct {
	Devices, RAM string
}

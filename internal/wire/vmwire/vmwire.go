// Package vmwire is the protocol between the microVM driver and the init of a VM.
//
// A VM has two channels: one to its init, and one to the guest, which speaks package guestwire. Only
// the host can reach either, so it tells the guest which key to expect before the handshake.
//
// The init's channel carries yamux. Each call is a stream with a Request and a Reply in one frame
// each. The init carries out calls one at a time, but for OpStatus and OpExport. The streams that
// the init opens are for package sharefs.
package vmwire

import (
	"io"
	"net"
	"strings"

	"godel.dev/godel/pkg/api"
)

// Version is the protocol that this init speaks. A VM outlives upgrades of its driver, in memory
// snapshots too, so each Reply states it. New operations and fields need no new version.
const Version = 1

// The channels.
const (
	InitChannel  = 0
	GuestChannel = 1
)

// VsockBase is the vsock port of the first channel.
const VsockBase = 1024

// The values of the kernel's argument "godel.link".
const (
	Serial = "serial"
	Vsock  = "vsock"
)

// The disks, in the kernel's order. Those after SystemDisk are placeholders until OpBind.
const (
	// OwnDisk is ext4, and has all that the sandbox writes.
	OwnDisk = iota
	// SystemDisk, ImageDisk and FilesDisk are EROFS: the default template's root, an image's, and
	// each of the other trees at its PlaceOf.
	SystemDisk
	ImageDisk
	FilesDisk
	// RescueDisk is the OwnDisk of another VM, whose work is to be saved.
	RescueDisk
	Disks
)

// RescuePlaceholder is the size of the RescueDisk until it is a real one.
const RescuePlaceholder = api.MiB

// Operation names a call.
type Operation string

// The operations.
const (
	// OpStart starts the guest, once, before the VM is first saved.
	OpStart Operation = "start"
	// OpGreet gives a VM that has just been loaded the time and fresh randomness.
	OpGreet Operation = "greet"
	OpBind  Operation = "bind"
	// OpUnbind undoes an OpBind that was a Rehearsal.
	OpUnbind Operation = "unbind"
	// OpOpenSystem makes the default template's system folders at Paths writable.
	OpOpenSystem Operation = "open_system"
	OpStatus     Operation = "status"
	OpFreeze     Operation = "freeze"
	OpThaw       Operation = "thaw"
	// OpSync writes the page cache to the disk.
	OpSync Operation = "sync"
	// OpExport follows its Reply with the sandbox's own files of one Tree, as package overlaystream writes them.
	OpExport Operation = "export"
)

// Request opens a call. Each operation reads only its own fields.
type Request struct {
	Operation Operation `json:"op"`
	// Now is the host's time, in nanoseconds since 1970.
	Now     int64    `json:"now,omitempty"`
	Entropy []byte   `json:"entropy,omitempty"`
	Tree    string   `json:"tree,omitempty"`
	Paths   []string `json:"paths,omitempty"`
	Guest   *Guest   `json:"guest,omitempty"`
	Bind    *Bind    `json:"bind,omitempty"`
}

// Guest is how the guest is started.
type Guest struct {
	User  int `json:"user"`
	Group int `json:"group"`
	// Image says that OpBind will bring a root.
	Image  bool     `json:"image,omitempty"`
	Memory api.Size `json:"memory"`
	Pids   int      `json:"pids"`
}

// Bind lays out a sandbox's files.
type Bind struct {
	// Trees are the paths that the FilesDisk has files for.
	Trees []string `json:"trees,omitempty"`
	// Branch has files to lay over the workspace, by their paths in it.
	Branch    map[string][]byte `json:"branch,omitempty"`
	GitConfig string            `json:"git_config,omitempty"`
	// Shares are shown in order. Each one's index is its number in package sharefs.
	Shares []Share `json:"shares,omitempty"`
	// Joined says that the workspace, the home and /tmp are part of the root's overlay. In the first release each had its own.
	Joined bool `json:"joined,omitempty"`
	// Home is where that tree lies, in the VM and below OwnTrees, if not at its usual path.
	Home string `json:"home,omitempty"`
	// Rehearsal takes the Trees from the RescueDisk, and leaves the root as it is.
	Rehearsal bool `json:"rehearsal,omitempty"`
	// Rescue, if set, replaces the guest by one that may read all that the RescueDisk holds.
	Rescue *Guest `json:"rescue,omitempty"`
}

// Share is a file, folder or symbolic link of the host's.
type Share struct {
	Target   string `json:"target"`
	Link     string `json:"link,omitempty"`
	Account  bool   `json:"account,omitempty"`
	IsFile   bool   `json:"is_file,omitempty"`
	Writable bool   `json:"writable,omitempty"`
	// Volume says that its files have owners.
	Volume bool `json:"volume,omitempty"`
}

// Reply ends a call. Like all that a VM says, it is not to be trusted.
type Reply struct {
	Version int    `json:"version"`
	Error   string `json:"error,omitempty"`
	// The rest is for OpStatus. DiskFull counts the calls that have found it so.
	Untouched    bool `json:"untouched,omitempty"`
	OutOfMemory  int  `json:"out_of_memory,omitempty"`
	RefusedForks int  `json:"refused_forks,omitempty"`
	DiskFull     int  `json:"disk_full,omitempty"`
}

// The paths of the trees beside api.Workspace, as package driver has them.
const (
	Root  = "/"
	Home  = "/home/agent"
	Temp  = "/tmp"
	Store = "/run/godel/store"
)

// The places on the SystemDisk of what the default template has beside the host's files.
const (
	// TemplateRoot is the lowest layer of its root.
	TemplateRoot = "/template/root"
	// TemplateSystem has a layer for each of its system folders.
	TemplateSystem = "/template/system"
)

// OwnTrees is the folder on the FilesDisk that has the workspace, the home and /tmp, as one layer of the root.
const OwnTrees = "/own"

// PathOf is where a tree lies in the VM.
func (b *Bind) PathOf(tree string) string {
	if tree == Home && b.Home != "" {
		return b.Home
	}
	return tree
}

// PlaceOf is a tree's folder on the FilesDisk, by its path in the VM.
func PlaceOf(tree string) string {
	switch {
	case tree == api.Workspace, tree == Temp, strings.HasPrefix(tree, "/home/"):
		return OwnTrees + tree
	case tree == Store:
		return "/store"
	}
	return "/tree" + strings.ReplaceAll(tree, "/", "-")
}

// GuestGone is what the init writes on the console before it ends a VM whose guest has exited.
const GuestGone = "godel: the guest has exited"

// OfferKey opens a connection to the guest.
func OfferKey(conn net.Conn, key []byte) error {
	_, err := conn.Write(append([]byte{byte(len(key))}, key...))
	return err
}

// TakeKey is the guest's side of OfferKey.
func TakeKey(conn net.Conn) ([]byte, error) {
	var size [1]byte
	if _, err := io.ReadFull(conn, size[:]); err != nil {
		return nil, err
	}
	key := make([]byte, size[0])
	_, err := io.ReadFull(conn, key)
	return key, err
}

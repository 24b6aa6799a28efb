// Package driver is the contract between Godel and a backend.
//
// A backend implements [Driver], which only creates, reaches and destroys instances. An instance is
// a jail, a VM or a pod that runs one guest, the program godel-guest. Godel's node does the rest: it
// takes the scheduler's commands, reports what happens, keeps a warm pool, serves commands and
// files, saves work, and adopts the instances that are still alive after a restart.
//
// To write a backend:
//
//  1. Implement [Driver], and the optional interfaces for the capabilities that it declares. Assert
//     each one at compile time: var _ driver.Snapshotter = (*myDriver)(nil).
//  2. Keep what the driver knows of its instances in Settings.Dir. They outlive its process.
//  3. Pass the conformance suite, package drivertest.
//  4. Deploy it with package drivermain.
//
// The node makes its calls about one instance one after another, except for Inspect and Dial. It
// makes calls about different instances concurrently. Only a few instances are created at once, and
// the other sandboxes wait their turn.
package driver

import (
	"context"
	"net"

	"godel.dev/godel/pkg/api"
)

// Factory opens a driver.
type Factory func(context.Context, Settings) (Driver, error)

// Settings are what every driver is given.
type Settings struct {
	// Node is the node's name, which no other driver has.
	Node string
	// Dir is the driver's own folder, which is kept over restarts.
	Dir string
	// Guest is the path of godel-guest.
	Guest string
	// Private are Godel's folders, which no sandbox may see.
	Private []string
	// Shared are those of the host's private folders, such as /opt, that every sandbox may see.
	Shared []string
}

// Driver is one backend. Its instances outlive it: after a restart every method works on those
// that an earlier process created.
type Driver interface {
	Describe() Description
	// Pressure says why no more sandboxes should start here for now, or "".
	Pressure() string

	// Create starts a guest that belongs to no sandbox yet, and that answers to key. It has no
	// network. After an error the node calls Destroy.
	Create(ctx context.Context, name string, key []byte, shape Shape) error
	// Bind gives a new instance its workspace. It is called once, before any command runs.
	Bind(ctx context.Context, name string, workspace Workspace) (Binding, error)
	// Dial connects to the guest.
	Dial(ctx context.Context, name string) (net.Conn, error)
	Inspect(ctx context.Context, name string) (Status, error)
	// Breaches names the instances that pass a limit which is only monitored. The node kills their
	// commands. It is nil for a driver that has no such limit.
	Breaches() <-chan Breach

	// Pause holds a bound instance's commands still, or lets them go on, and returns when that is so.
	// The guest keeps answering. It is called only if the capability is declared.
	Pause(ctx context.Context, name string, paused bool) error
	// Kill ends an instance's processes, paused or not, and keeps its files.
	Kill(ctx context.Context, name string) error
	// Revive starts a new guest on a killed instance's files, so that its work can be saved. The
	// limits that may have ended the old one are eased, and files that the sandbox closed to itself
	// are opened.
	Revive(ctx context.Context, name string, key []byte) error
	// Destroy removes all of an instance. It is no error if there is none.
	Destroy(ctx context.Context, name string) error
	// List names every instance of which processes or files exist.
	List(ctx context.Context) ([]string, error)
	// Close releases the driver and leaves the instances as they are.
	Close() error
}

// Description is what a driver can do on this host.
type Description struct {
	Backend      string
	Capabilities api.Capabilities
	// CPU and Memory are what the backend really has, before overcommitment.
	CPU    api.CPU
	Memory api.Size
	// Costly says that an instance is paid for while it waits, so that the node keeps no warm pools.
	Costly bool
	// LayerOwner is the host uid and gid that must own a Checkout's layers, or -1 for this process.
	// UserID is the one under which a sandbox sees them.
	LayerOwner, UserID int
	// Fixtures asks for Shape.Fixtures.
	Fixtures bool
	// Concurrency is how many instances may be in creation at once, where that is not this host's work.
	Concurrency int
}

// Shape is what must be known to create an instance. A warm pool holds instances of one shape.
type Shape struct {
	Isolation api.Isolation
	Resources api.Resources
	// Image says that the Workspace will have a tree for "/", and that commands run as User and Group.
	Image       bool `json:",omitempty"`
	User, Group int  `json:",omitempty"`
	// Nested lets commands make namespaces and mounts of their own. It is set only where Capabilities.Nesting
	// is api.NestingOnRequest.
	Nested bool `json:",omitempty"`
	// Fixtures is set only, and always, for a driver whose Description asks for it.
	Fixtures *Fixtures `json:"-"`
}

// Fixtures are the parts of a Workspace that some backends cannot add to an instance that exists.
// Bind gets them again.
type Fixtures struct {
	// Team is set only for a TeamKeeper.
	Team string
	// Root is the tree for "/", if the shape has an image. Its lowest layer is the image as it came.
	Root Tree
	// Image is that image's reference with its digest, or "" if it came from a file.
	Image string
	// Workdir is the image's.
	Workdir string
	// Build says that the sandbox runs a template's setup.
	Build   bool
	Volumes []VolumeMount
}

// Status is an instance as it is now.
type Status struct {
	// Alive says that the guest's process exists, whether or not it answers.
	Alive bool
	// Bound says that the instance was given a workspace of its own, or that its state cannot be read
	// and it may hold a sandbox's files. It is false in a pool, and after BindBeside.
	Bound bool
	// Untouched promises that nothing has been written to the workspace, so that there is no work
	// to save. A driver that cannot tell leaves it false.
	Untouched bool
	// Gone says that the files went with the instance, so that no work can be saved.
	Gone bool
	// Hits counts, for each limit, how often the instance has run into it.
	Hits map[api.Reason]int
	// Files says where an operator finds the workspace's files.
	Files string
	// Reason and Cause say why an instance is no longer alive, if the driver knows.
	Reason api.Reason
	Cause  string
}

// Breach is an instance that is over a limit.
type Breach struct {
	Name   string
	Reason api.Reason
}

package driver

import (
	"context"
	"io"
	"net"

	"godel.dev/godel/pkg/api"
)

// Warmer is a Driver that can use the time for which an instance waits in the pool.
type Warmer interface {
	// Warm follows Create, before the first Dial.
	Warm(ctx context.Context, name string) error
}

// Meter is a Driver that knows better than its guests what they use.
type Meter interface {
	// Measure replaces the figures that the backend has its own of.
	Measure(ctx context.Context, name string, sample *api.Sample) error
}

// DiskMeter is a Driver whose instances write to the node's disk. When that is nearly full, the node
// finds out from it which sandbox to stop. Its methods may be called at any time.
type DiskMeter interface {
	// DiskUse measures what an instance and the volumes that it can write to take there. It may be slow.
	DiskUse(name string) (bytes, inodes int64, err error)
	// BytesWritten is a running count of the instance's writes, or 0 if there is none. It must be quick.
	BytesWritten(name string) int64
}

// Snapshotter is a Driver whose instances' files the node can read. Capabilities.Snapshots needs it.
type Snapshotter interface {
	// Folders lists all of a bound instance's files that are not the host template's own or a volume's.
	// It works on a killed instance too. The node reads them while the instance is paused.
	Folders(ctx context.Context, name string) ([]Folder, error)
}

// Folder is one tree of an instance, as it lies on the node's disk.
type Folder struct {
	// Path is a key of Workspace.Trees.
	Path string
	// Dir is what the instance writes to. If there are Lower folders it is an overlay's upper one.
	Dir string
	// Stream, if set, takes Dir's place where the node cannot read the files, or some of them. It is what
	// a VM's init sends.
	Stream func(context.Context) (io.ReadCloser, error)
	// Lower are folders that never change, topmost first.
	Lower []string
	// InRoot, if set, is where the tree lies in one overlay with "/", whose Dir or Stream has what was written to it.
	InRoot string
	// OnHost says that the default template's own files lie below Lower. Such a tree is saved without
	// /run, and only if it has something.
	OnHost bool
	// Unsaved is for a "/" that only holds the trees that are InRoot.
	Unsaved bool
	// OneUser says that the instance could not give its files their owners, which so stay those that Lower has.
	OneUser bool
}

// SystemOpener is a Driver whose default template has sudo. Its SystemPaths are read-only until
// something is to run as another user, which keeps their overlays off most sandboxes' start.
type SystemOpener interface {
	// OpenSystem makes them writable. It may be called at any time after Bind, and again.
	OpenSystem(ctx context.Context, name string) error
}

// Reserver is a Driver whose disk limit is only measured, which reserving blocks would outrun.
type Reserver interface {
	// CheckRoom says why the instance may not take that many more bytes at a path, or returns nil. It may be called at any time.
	CheckRoom(name, path string, bytes int64) error
}

// MemoryKeeper is a Snapshotter that can save running processes. Capabilities.Memory needs it.
// The node compresses and encrypts all that it is given to keep.
type MemoryKeeper interface {
	// DescribeMemory says what a copy of a bound instance needs beside its memory.
	DescribeMemory(ctx context.Context, name string) (MemoryNeeds, error)
	// SaveMemory copies a paused instance, as the snapshot of that id.
	SaveMemory(ctx context.Context, name, id string) (SavedMemory, error)
	// CheckMemory says why an instance of that note cannot go on here as described, or returns nil.
	CheckMemory(note string, shape Shape, workspace Workspace) error
	// CreateFromMemory takes the place of Create and Bind. The instance is paused. The workspace's
	// Trees are what lay below the saved instance's own files.
	CreateFromMemory(ctx context.Context, name string, key []byte, shape Shape, workspace Workspace, memory Memory) (Binding, error)

	// Sleep hibernates a paused instance: it passes the memory to keep, and if that succeeds it ends
	// the instance's processes.
	Sleep(ctx context.Context, name string, keep func(io.WriterTo) error) error
	// Wake undoes Sleep, and the instance is still paused. It calls spent before the instance's disk
	// can change. Until then it can be tried again.
	Wake(ctx context.Context, name string, memory io.Reader, spent func() error) error
}

// MemoryNeeds is stored beside an instance's memory, and is not encrypted.
type MemoryNeeds struct {
	// Note is the driver's own.
	Note string
	// Folders never change, and have names that no others have. Each is stored once.
	Folders []string
}

// SavedMemory can be written until it is closed.
type SavedMemory interface {
	io.WriterTo
	io.Closer
}

// Memory is a snapshot's. Nothing is fetched until it is asked for.
type Memory struct {
	ID, Note string
	Open     func(context.Context) (io.ReadCloser, error)
	// Folder returns a copy of the one of MemoryNeeds.Folders that had this name.
	Folder func(ctx context.Context, name string) (string, error)
}

// MemoryHolder is a MemoryKeeper whose backend keeps the memory, so that the store has only a reference.
type MemoryHolder interface {
	// ForgetMemory deletes what SaveMemory made for a snapshot that is no more. It is no error if there is nothing.
	ForgetMemory(ctx context.Context, id string) error
}

// VolumeKeeper is a Driver that keeps volumes. Capabilities.Volumes needs it.
type VolumeKeeper interface {
	// RemoveVolume deletes a volume that no instance has. It is no error if there is none.
	RemoveVolume(ctx context.Context, id string) error
}

// TeamKeeper is a Driver that keeps each team's instances in a place of their own. It must set
// Description.Fixtures. Each team then has its own warm pools.
type TeamKeeper interface {
	// KeepTeam is called before each Create for the team, when its settings change, and now and then.
	KeepTeam(ctx context.Context, team api.Team) error
}

// Companion is a Driver that can show an instance's workspace to a second one, on the host template.
// The node runs git there for a sandbox whose own root may have none.
type Companion interface {
	// BindBeside takes the place of Bind, and may replace the guest. Killing other may kill this instance too.
	BindBeside(ctx context.Context, name, other string) (Binding, error)
}

// Sidecar is a Driver whose instances have a second guest, which has git and sees the workspace
// without its volumes. It takes the place of a Companion.
type Sidecar interface {
	// DialSidecar connects to that guest, which answers to the instance's key.
	DialSidecar(ctx context.Context, name string) (net.Conn, error)
}

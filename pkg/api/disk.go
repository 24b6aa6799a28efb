package api

// DiskKind says what stored data is for.
type DiskKind string

// The kinds, the most needed first. Data that several items share counts for the first of them.
const (
	DiskTemplate DiskKind = "template"
	// DiskEnvironment is a project's that a live sandbox has, or that the project has used last.
	DiskEnvironment DiskKind = "environment"
	// DiskSnapshot has a name, or a sandbox may yet start from it.
	DiskSnapshot DiskKind = "snapshot"
	// DiskUnpulled is an ended sandbox whose work has not been pulled.
	DiskUnpulled DiskKind = "unpulled"
	DiskVolume   DiskKind = "volume"
	// DiskEnded is any other ended sandbox, and DiskUnnamed any other snapshot. Both expire by themselves.
	DiskEnded   DiskKind = "ended"
	DiskUnnamed DiskKind = "unnamed_snapshot"
	// DiskUnneeded is a template that can be built again, and that no other stands on: an older environment,
	// a cached step, or a build that failed.
	DiskUnneeded DiskKind = "unneeded"
	// DiskRemoved is what has been removed, but is still under a live sandbox or not yet freed.
	DiskRemoved DiskKind = "removed"
)

// DiskKinds has them in that order.
var DiskKinds = []DiskKind{DiskTemplate, DiskEnvironment, DiskSnapshot, DiskUnpulled, DiskVolume, DiskEnded, DiskUnnamed, DiskUnneeded, DiskRemoved}

// DiskUsage is what takes the room. Only an administrator of the installation gets more than Items.
type DiskUsage struct {
	Items []DiskItem `json:"items"`
	Nodes []NodeDisk `json:"nodes,omitempty"`
	// LogBytes is the event log, and ArchiveBytes its audit archive.
	LogBytes     int64 `json:"log_bytes,omitempty"`
	ArchiveBytes int64 `json:"archive_bytes,omitempty"`
}

// DiskItem is one thing that a team keeps.
type DiskItem struct {
	Team string   `json:"team"`
	Kind DiskKind `json:"kind"`
	// Name is what its route for removal takes: an id, a volume's name or a template's NAME:VERSION.
	Name string `json:"name,omitempty"`
	// Bytes is what it adds to the items before it, after compression. A volume counts at its full size.
	Bytes int64 `json:"bytes"`
}

// NodeDisk is what a node has on its own disk.
type NodeDisk struct {
	Node string `json:"node"`
	// SandboxBytes is what live sandboxes have written, with the volumes that they can write to.
	SandboxBytes int64 `json:"sandbox_bytes"`
	// CacheBytes is repositories, templates and snapshots that lie ready to start from.
	CacheBytes int64 `json:"cache_bytes"`
	FreeBytes  int64 `json:"free_bytes"`
	// Error says why the node did not answer.
	Error string `json:"error,omitempty"`
}

package api

import (
	"slices"
	"time"
)

// Progress is how far the making of a snapshot or a template is.
type Progress string

// The kinds of progress.
const (
	Pending Progress = "pending"
	Ready   Progress = "ready"
	Broken  Progress = "failed"
)

// Occasion is why a snapshot was taken.
type Occasion string

// The occasions. All but the first are Godel's own doing.
const (
	ForRequest Occasion = "requested"
	ForFork    Occasion = "fork"
	// ForRestore holds what a restore replaced, so that it can be undone.
	ForRestore Occasion = "restore"
	ForPause   Occasion = "pause"
	ForStop    Occasion = "stop"
	// ForCheckpoint is removed when the sandbox's next one is ready.
	ForCheckpoint Occasion = "checkpoint"
	ForMigration  Occasion = "migration"
)

// These start the id of every snapshot and of every sandbox, and the name of neither.
const (
	SnapshotPrefix = "sn-"
	SandboxPrefix  = "sb-"
)

// Snapshot is a sandbox at one moment. Every snapshot fact carries it whole.
type Snapshot struct {
	ID       string   `json:"id"`
	Name     string   `json:"name,omitempty"`
	Team     string   `json:"team"`
	Member   string   `json:"member"`
	State    Progress `json:"state"`
	Occasion Occasion `json:"occasion"`
	// Sandbox and Generation are what it was taken of, and Parent is the snapshot that they started from.
	Sandbox    string `json:"sandbox"`
	Generation int    `json:"generation"`
	Parent     string `json:"parent,omitempty"`
	Backend    string `json:"backend"`
	Template   string `json:"template,omitempty"`
	Repo       string `json:"repo,omitempty"`
	Commit     string `json:"commit,omitempty"`
	// Forks are the sandboxes that start from it, and Restores the snapshot that takes its place.
	Forks    []string `json:"forks,omitempty"`
	Restores string   `json:"restores,omitempty"`
	// RestoresFilesOnly says that the memory of Restores is not wanted.
	RestoresFilesOnly bool `json:"restores_files_only,omitempty"`
	SnapshotContent
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is zero for one that has a name, or has work that is not yet pulled.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Error     *Error    `json:"error,omitempty"`
}

// SnapshotContent is what a ready snapshot holds.
type SnapshotContent struct {
	// Holds is ["files"] or ["files", "memory"]. While the snapshot is pending it is what is to be held.
	Holds []string `json:"holds,omitempty"`
	// Files and Bytes count what differs from the checkout. AddedBytes is what that took in the store.
	Files      int   `json:"files,omitempty"`
	Bytes      int64 `json:"bytes,omitempty"`
	AddedBytes int64 `json:"added_bytes,omitempty"`
}

// Holding is the Holds of a snapshot.
func Holding(memory bool) []string {
	if memory {
		return []string{"files", "memory"}
	}
	return []string{"files"}
}

// HoldsMemory reports whether the snapshot has running processes.
func (c SnapshotContent) HoldsMemory() bool { return slices.Contains(c.Holds, "memory") }

// MemoryCannotRun is the error for a snapshot whose processes cannot go on where they are wanted.
func MemoryCannotRun(snapshot, why string) *Error {
	return FieldErrorf(CodeUnsupported, "files_only", "the memory in snapshot %s cannot run here: %s; with --files-only you get its files", snapshot, why)
}

// NewSnapshot asks for a snapshot.
type NewSnapshot struct {
	// ID is the sandbox, and defaults to the event's subject.
	ID string `json:"id,omitempty"`
	// Name keeps the snapshot until it is removed. One without lasts for Retention.
	Name string `json:"name,omitempty"`
	// FilesOnly leaves out the memory, where a backend would save it.
	FilesOnly bool `json:"files_only,omitempty"`
}

// Validate returns an *Error that names the first field at fault.
func (s *NewSnapshot) Validate() error { return validateAlias(s.Name) }

// Restore asks for a sandbox to be rewound.
type Restore struct {
	// ID is the sandbox, and defaults to the event's subject.
	ID string `json:"id,omitempty"`
	// Snapshot is an id or a name.
	Snapshot string `json:"snapshot"`
	// FilesOnly leaves out the snapshot's memory.
	FilesOnly bool `json:"files_only,omitempty"`
}

// Validate returns an *Error that names the first field at fault.
func (r *Restore) Validate() error { return validateName("snapshot", r.Snapshot) }

// Named is the snapshot, template or volume that a removal is about.
type Named struct {
	Name string `json:"name"`
}

// Storage is what a team's snapshots and templates take in the store, after deduplication.
type Storage struct {
	Organisation string `json:"organisation"`
	Team         string `json:"team"`
	// Backend is the one that last added to it, at whose price it is charged.
	Backend string `json:"backend"`
	Bytes   int64  `json:"bytes"`
}

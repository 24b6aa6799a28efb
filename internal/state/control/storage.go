package control

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Commands and observations about snapshots, warm pools and volumes.
var (
	SnapshotCommand  = define[SnapshotOrder](eventwire.KindCommand, "command.snapshot")
	PoolsCommand     = define[PoolsOrder](eventwire.KindCommand, "command.stock")
	ObservedSnapshot = define[SnapshotReport](eventwire.KindObservation, "observed.snapshot")
	ObservedIdle     = define[IdleReport](eventwire.KindObservation, "observed.idle")
	// ObservedStorage comes from the snapshot service, which reports as the node SnapshotNode.
	ObservedStorage = define[StorageReport](eventwire.KindObservation, "observed.storage")
)

// Capture is a snapshot to take.
type Capture struct {
	Snapshot string `json:"snapshot"`
	// Room is how much it may add to the store, or 0 for any amount.
	Room api.Size `json:"room,omitempty"`
	// Restores is a snapshot that must first be fetched, since the sandbox is about to start from it.
	Restores string `json:"restores,omitempty"`
	// RestoresFilesOnly says that its memory need not fit.
	RestoresFilesOnly bool `json:"restores_files_only,omitempty"`
	// Memory asks for the running processes too. With OrFiles the snapshot may go without them.
	Memory  bool `json:"memory,omitempty"`
	OrFiles bool `json:"or_files,omitempty"`
	// Departure is set for a migration.
	Departure *Departure `json:"departure,omitempty"`
}

// SnapshotOrder tells a node to take a snapshot. A repeat has no further effect.
type SnapshotOrder struct {
	Ref
	Node string `json:"node"`
	Capture
}

// SnapshotReport says that a snapshot is in the store, or why it is not.
type SnapshotReport struct {
	Snapshot string `json:"snapshot"`
	api.SnapshotContent
	Error *api.Error `json:"error,omitempty"`
	// Fetched says that what the order restores is on the node and whole.
	Fetched bool `json:"fetched,omitempty"`
}

// PoolsOrder tells a node all that it should keep ready, and the volumes that it should not keep.
type PoolsOrder struct {
	Node           string   `json:"node"`
	Pools          []Pool   `json:"pools,omitempty"`
	RemovedVolumes []string `json:"removed_volumes,omitempty"`
}

// Pool is a template's warm pool.
type Pool struct {
	Team      string        `json:"team"`
	Snapshot  string        `json:"snapshot"`
	Resources api.Resources `json:"resources"`
	Size      int           `json:"size"`
}

// IdleReport says that a sandbox has been idle for its timeout, or that it is wanted again.
type IdleReport struct {
	Ref
	Idle bool `json:"idle"`
}

// StorageReport is what a team had in the store after a collection.
type StorageReport struct {
	Team  string `json:"team"`
	Bytes int64  `json:"bytes"`
	// Counted is what the log said when the collection began. What it has gained since is added.
	Counted int64 `json:"counted"`
}

package control

import (
	"time"

	"godel.dev/godel/internal/wire/eventwire"
)

// ObservedRestore is the first observation in each cell of a log that was restored from a backup, or
// rebuilt from its archive. It comes from the node RestoreNode, at the time of the restore.
var ObservedRestore = define[RestoreReport](eventwire.KindObservation, "observed.restore")

// RestoreNode is the name under which a restore is reported.
const RestoreNode = "_restore"

// RestoreReport says how far a restored log reaches.
type RestoreReport struct {
	// Until is when its last entry was stored. What happened from then until the restore is not known.
	Until time.Time `json:"until"`
}

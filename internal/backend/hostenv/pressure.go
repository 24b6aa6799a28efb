package hostenv

import (
	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Pressure says why no more sandboxes should start here for now, or "".
func (h Host) Pressure() string {
	const leastDisk, leastMemory = 256 * api.MiB, 128 * api.MiB
	if total, available := Memory(); available < max(total/50, leastMemory) {
		return "the host is short of memory"
	}
	// This is well below the floor at which a writer is stopped, so that other teams' sandboxes still start.
	if space, err := diskspace.Of(h.Dir); err == nil && (space.Level() < 0.125 || (space.Level() < 0.25 && api.Size(space.Free.Bytes) < leastDisk)) {
		return "the host's disk is nearly full"
	}
	return ""
}

// CgroupName keeps stacks with different folders from sharing a cgroup.
func CgroupName(dir string) string { return "godel-" + eventwire.DeriveID(dir)[:12] }

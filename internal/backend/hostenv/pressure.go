package hostenv

import (
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Pressure says why no more sandboxes should start here for now, or "".
func (h Host) Pressure() string {
	const leastDisk, leastMemory = 256 * api.MiB, 128 * api.MiB
	if total, available := Memory(); available < max(total/50, leastMemory) {
		return "the host is short of memory"
	}
	if free, err := FreeSpace(h.Dir); err == nil && free < leastDisk {
		return "the host's disk is nearly full"
	}
	return ""
}

// FreeSpace is what is left on a folder's file system.
func FreeSpace(dir string) (api.Size, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	return api.Size(stat.Bavail) * api.Size(stat.Bsize), err
}

// CgroupName keeps stacks with different folders from sharing a cgroup.
func CgroupName(dir string) string { return "godel-" + eventwire.DeriveID(dir)[:12] }

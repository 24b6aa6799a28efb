package api

import (
	"path"
	"strings"
	"time"
)

// DefaultVolumeSize bounds a volume that names no size.
const DefaultVolumeSize = 10 * GiB

// NewVolume asks for a volume, or for another size of one that exists.
type NewVolume struct {
	Name string `json:"name"`
	Size Size   `json:"size,omitempty"`
}

// Validate returns an *Error that names the first field at fault.
func (v *NewVolume) Validate() error {
	if v.Size != 0 && v.Size < MinResources.Disk {
		return Invalidf("size", "%s is below the least, %s; a number without a unit is bytes", v.Size, MinResources.Disk)
	}
	return validateName("name", v.Name)
}

// Volume is a team's folder that outlives sandboxes.
type Volume struct {
	ID   string `json:"id"`
	Name string `json:"name"`
	Team string `json:"team"`
	Size Size   `json:"size"`
	// Node is where it lies, from its first use on. Sandboxes that have it run there.
	Node string `json:"node,omitempty"`
	// Backend is that node's, at whose price the volume is charged.
	Backend   string    `json:"backend,omitempty"`
	CreatedAt time.Time `json:"created_at"`
}

// SplitVolume reads an entry of Spawn.Volume.
func SplitVolume(entry string) (name, inside string, readOnly bool) {
	entry, readOnly = strings.CutSuffix(entry, ":ro")
	if !readOnly {
		entry = strings.TrimSuffix(entry, ":rw")
	}
	name, inside, _ = strings.Cut(entry, ":")
	return name, path.Clean(inside), readOnly
}

// IsHostPath reports whether what stands for a volume's name is a path, as Docker's -v would take it.
func IsHostPath(name string) bool {
	return strings.Contains(name, "/") || strings.HasPrefix(name, ".") || strings.HasPrefix(name, "~")
}

func validateVolumes(entries []string) error {
	if len(entries) > MaxMounts {
		return Invalidf("volume", "at most %d volumes", MaxMounts)
	}
	taken := map[string]bool{}
	for _, entry := range entries {
		name, inside, _ := SplitVolume(entry)
		if err := validateLine("volume", entry, MaxPathSize); err != nil {
			return err
		}
		if IsHostPath(name) {
			return Invalidf("volume", "%.80q is a path on the host, not a volume's name; --mount shows one read-only", name)
		}
		if !IsName(name) || !path.IsAbs(inside) || strings.Contains(inside, ":") {
			return Invalidf("volume", "%.80q must be NAME:/path/inside, with :ro at the end for read-only", entry)
		}
		if taken[inside] {
			return Invalidf("volume", "two volumes are at %.80q", inside)
		}
		taken[inside] = true
	}
	return nil
}

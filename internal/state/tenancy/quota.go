package tenancy

import (
	"fmt"

	"godel.dev/godel/pkg/api"
)

// Use is what some sandboxes take up together.
type Use struct {
	Sandboxes    int
	CPU          api.CPU
	Memory, Disk api.Size
}

// Plus is u with count more sandboxes of that size.
func (u Use) Plus(count int, size api.Resources) Use {
	return Use{
		u.Sandboxes + count, u.CPU + api.CPU(count)*size.CPU,
		u.Memory + api.Size(count)*size.Memory, u.Disk + api.Size(count)*size.Disk,
	}
}

// Over names the first of the caps that u is above, with its value, or returns "".
func (u Use) Over(caps api.Caps) (field, limit string) {
	switch {
	case caps.MaxSandboxes != 0 && u.Sandboxes > caps.MaxSandboxes:
		return "sandboxes", fmt.Sprint(caps.MaxSandboxes)
	case caps.MaxCPU != 0 && u.CPU > caps.MaxCPU:
		return "cpu", caps.MaxCPU.String()
	case caps.MaxMemory != 0 && u.Memory > caps.MaxMemory:
		return "memory", caps.MaxMemory.String()
	case caps.MaxDisk != 0 && u.Disk > caps.MaxDisk:
		return "disk", caps.MaxDisk.String()
	}
	return "", ""
}

// Holds reports whether a sandbox counts towards quotas: from its placement to its end.
func Holds(sandbox *api.Sandbox) bool { return sandbox.Node != "" && !sandbox.State.Ended() }

package hostenv

import (
	"cmp"
	"os"
	"runtime"
	"strconv"
	"strings"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/pkg/api"
)

// FitSandboxes bounds a sandbox's limits by what this host has, and lowers the defaults that are above that.
func (h Host) FitSandboxes(capabilities *api.Capabilities) {
	memory, _ := Memory()
	space, _ := diskspace.Of(h.Dir)
	fit(capabilities, api.Resources{
		CPU: api.CPU(runtime.NumCPU()) * api.Core, Memory: memory / api.MiB * api.MiB, Disk: api.Size(space.Total.Bytes) / api.MiB * api.MiB,
		// The other half is for the other sandboxes, and for the host itself.
		Pids: min(kernelSetting("pid_max"), kernelSetting("threads-max")) / 2,
	})
}

func fit(capabilities *api.Capabilities, largest api.Resources) {
	usual, own := capabilities.DefaultResources(), &capabilities.Defaults
	capabilities.Largest = largest
	lower(&own.Memory, usual.Memory, largest.Memory)
	lower(&own.Disk, usual.Disk, largest.Disk)
	lower(&own.Pids, usual.Pids, largest.Pids)
}

func lower[T cmp.Ordered](limit *T, usual, largest T) {
	var unknown T
	if largest != unknown && usual > largest {
		*limit = largest
	}
}

// kernelSetting is 0 where there is none.
func kernelSetting(name string) int {
	content, _ := os.ReadFile("/proc/sys/kernel/" + name)
	value, _ := strconv.Atoi(strings.TrimSpace(string(content)))
	return value
}

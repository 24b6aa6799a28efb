package hostenv

import (
	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
)

// Memory counts all memory as available, since macOS compresses and swaps before it runs out.
func Memory() (total, available api.Size) {
	size, _ := unix.SysctlUint64("hw.memsize")
	return api.Size(size), api.Size(size)
}

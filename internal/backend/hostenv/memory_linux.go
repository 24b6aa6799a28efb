package hostenv

import (
	"fmt"
	"os"
	"strings"

	"godel.dev/godel/pkg/api"
)

// Memory is the host's.
func Memory() (total, available api.Size) {
	content, _ := os.ReadFile("/proc/meminfo")
	sizes := map[string]api.Size{}
	for line := range strings.Lines(string(content)) {
		if strings.HasPrefix(line, "Mem") {
			var name string
			var kilobytes int64
			_, _ = fmt.Sscan(line, &name, &kilobytes)
			sizes[name] = api.Size(kilobytes) * api.KiB
		}
	}
	return sizes["MemTotal:"], sizes["MemAvailable:"]
}

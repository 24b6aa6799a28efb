package node

import (
	"net/http"
	"path/filepath"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// serveDisk says what the node has on its disk. A DELETE first drops the caches that nothing uses.
func (n *node) serveDisk(w http.ResponseWriter, r *http.Request) error {
	if r.Method == http.MethodDelete {
		n.shrinkCaches()
	}
	space, err := diskspace.Of(n.Dir)
	if err != nil {
		return err
	}
	disk := api.NodeDisk{Node: n.Node, FreeBytes: space.Free.Bytes}
	for _, cache := range []string{reposDir, layersDir} {
		disk.CacheBytes += overlaystream.Part{Dir: filepath.Join(n.Dir, cache)}.Usage()
	}
	if meter, ok := n.backend.driver.(driver.DiskMeter); ok {
		for _, s := range n.sandboxes.all() {
			// One that is starting or ending has nothing to measure.
			bytes, _, _ := meter.DiskUse(s.record.get().Instance)
			disk.SandboxBytes += bytes
		}
	}
	return httpapi.WriteJSON(w, http.StatusOK, disk)
}

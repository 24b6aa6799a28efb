package gitcache

import (
	"strings"
	"time"

	"godel.dev/godel/internal/workspace/git"
)

// Kept returns the layers and the store of the checkout with that key, if the cache has them ready.
// They then stay as a resolved Checkout's do.
func (c *Cache) Kept(key string) (layers []string, store string, found bool) {
	id, name, _ := strings.Cut(key, "-")
	c.mu.Lock()
	r := c.repos[id]
	if r != nil {
		r.lastCall = time.Now()
	}
	c.mu.Unlock()
	if r == nil || r.markUsed(name) != nil {
		return nil, "", false
	}
	if layers = r.builtLayers(name); layers != nil {
		return layers, r.store(), true
	}
	record := r.treeRecord(treeOf(name))
	if record == nil || record.Variant != c.variant {
		return nil, "", false
	}
	if layers = []string{r.path("heads", name), r.treeRoot(treeOf(name))}; record.Base != "" {
		layers = append(layers, r.treeRoot(record.Base))
	}
	for _, layer := range layers {
		if !git.Exists(layer) {
			return nil, "", false
		}
	}
	return layers, r.store(), true
}

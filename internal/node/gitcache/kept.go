package gitcache

import "context"

// Kept returns the layers and the store of the checkout with that key, if the cache has them ready
// and sound. They then stay as a resolved Checkout's do.
func (c *Cache) Kept(key string) (layers []string, store string, found bool) {
	id, name, ok := parseKey(key)
	c.mu.Lock()
	known := c.repos[id] != nil
	c.mu.Unlock()
	if !ok || !known {
		return nil, "", false
	}
	r, release := c.acquireID(id)
	defer release()
	if r.awaitStoreCheck(context.Background()) != nil || r.markUsed(name) != nil {
		return nil, "", false
	}
	if layers = r.builtLayers(name); layers != nil {
		return layers, r.store(), true
	}
	if record := r.treeRecord(treeOf(name)); record == nil || record.Variant != c.variant || r.recordedContent(treeOf(name)) == nil {
		return nil, "", false
	}
	tree, treeSound := r.soundSeal("trees", treeOf(name))
	if head, sound := r.soundSeal("heads", name); !sound || !treeSound || head.of != viewOf(name) {
		return nil, "", false
	}
	return r.setLayers(name, tree.base), r.store(), true
}

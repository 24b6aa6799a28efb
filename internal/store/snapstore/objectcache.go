package snapstore

import (
	"context"
	"crypto/rand"
	"sync"
)

// objectCache is what this process has seen in a team's store during one epoch. Whoever is about to
// delete objects begins a new epoch and then waits for the captures in flight. So a capture that
// finds the epoch unchanged can rely on all of this without looking again.
type objectCache struct {
	epoch string

	mutex   sync.Mutex
	objects map[digest]bool
	// layers are those whose listing and chunks are all there.
	layers map[LayerID]totals
}

func (s teamStore) newEpoch(ctx context.Context) (string, error) {
	epoch := rand.Text()
	return epoch, s.backend.overwrite(ctx, s.key(epochName), []byte(epoch))
}

func (s teamStore) prepare() error {
	return s.backend.prepare(s.key(objectsDir), s.key(manifestsDir), s.key(fossilsDir))
}

func (s teamStore) objectCache(ctx context.Context) (*objectCache, error) {
	if err := s.prepare(); err != nil {
		return nil, storeFault(err)
	}
	stored, err := s.backend.get(ctx, s.key(epochName), nil)
	epoch := string(stored)
	if unlessAbsent(err) == nil && epoch == "" {
		epoch, err = s.newEpoch(ctx)
	}
	if err != nil {
		return nil, storeFault(err)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if k := s.known[s.team]; k == nil || k.epoch != epoch {
		s.known[s.team] = &objectCache{epoch: epoch, objects: map[digest]bool{}, layers: map[LayerID]totals{}}
	}
	return s.known[s.team], nil
}

func (k *objectCache) hasObject(id digest) bool {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	return k.objects[id]
}

func (k *objectCache) setObject(id digest, present bool) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.objects[id] = present
}

func (k *objectCache) layer(id LayerID) (totals, bool) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	sums, whole := k.layers[id.withBase(false)]
	return sums, whole
}

func (k *objectCache) addLayer(id LayerID, sums totals) {
	k.mutex.Lock()
	defer k.mutex.Unlock()
	k.layers[id.withBase(false)] = sums
}

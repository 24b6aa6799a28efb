package snapstore

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/pkg/api"
)

const (
	// uploadsAtOnce bounds one capture's memory: each takes two buffers.
	uploadsAtOnce = 4
	// requestsAtOnce is for requests that carry no content.
	requestsAtOnce = 16
)

// upload stores the objects of one snapshot in the background. One goroutine uses it.
type upload struct {
	teamStore
	// ctx ends at the first failure, which is its cause.
	ctx   context.Context
	fail  context.CancelCauseFunc
	known *objectCache
	room  api.Size
	disk  diskspace.Claim

	slots            chan struct{}
	hashing, storing sync.WaitGroup
	begun            sync.Map // of digests
	added, kept      atomic.Int64
	// keep says whether objects are worth holding in memory for a fork.
	keep bool
	// layers have been added, but may not be stored yet.
	layers map[LayerID]totals
}

func (s teamStore) beginUpload(ctx context.Context, room api.Size) (*upload, error) {
	known, err := s.objectCache(ctx)
	if err != nil {
		return nil, err
	}
	u := &upload{teamStore: s, known: known, room: room, disk: diskspace.Claim{Dir: s.Dir()}, slots: make(chan struct{}, uploadsAtOnce), layers: map[LayerID]totals{}}
	u.ctx, u.fail = context.WithCancelCause(ctx)
	return u, nil
}

// end returns once nothing more is being written. If err comes of a failed write, it returns that failure.
func (u *upload) end(err error) error {
	if cause := context.Cause(u.ctx); cause != nil && errors.Is(err, context.Canceled) {
		err = cause
	}
	u.fail(nil)
	u.storing.Wait()
	return err
}

// add stores data unless it is there already, and then calls done. c is filled in once u.hashing
// has been waited for.
func (u *upload) add(c *chunk, data []byte, done func()) error {
	select {
	case u.slots <- struct{}{}:
	case <-u.ctx.Done():
		done()
		return context.Cause(u.ctx)
	}
	keep := u.keep && u.kept.Add(int64(len(data))) <= recentBytesPerCapture
	u.hashing.Add(1)
	u.storing.Go(func() {
		defer func() { done(); <-u.slots }()
		id := digest(sha256.Sum256(data))
		*c = chunk{id, len(data)}
		u.hashing.Done()
		if err := u.store(id, data); err != nil {
			u.fail(storeFault(err))
		} else if keep {
			u.recent.add(u.team, id, data)
		}
	})
	return nil
}

func (u *upload) store(id digest, data []byte) error {
	if _, twice := u.begun.LoadOrStore(id, true); twice {
		return nil
	}
	if present, err := u.has(id); present || err != nil {
		return err
	}
	space := newBuffer()
	defer space.free()
	packed := encoder().EncodeAll(data, space[:0])
	if err := u.charge(len(packed)); err != nil {
		return err
	}
	if err := u.backend.put(u.ctx, u.objectKey(id), packed, nil); err != nil {
		return err
	}
	u.known.setObject(id, true)
	return nil
}

func (u *upload) charge(bytes int) error {
	if added := api.Size(u.added.Add(int64(bytes))); u.room != 0 && added > u.room {
		return api.Errorf(api.CodeOverQuota, "the snapshot needs more than the %s of storage that the team has left", max(u.room, 0))
	}
	return storeFault(u.disk.Take(int64(bytes)))
}

func (u *upload) has(id digest) (bool, error) {
	if u.known.hasObject(id) {
		return true, nil
	}
	present, err := u.backend.has(u.ctx, u.objectKey(id))
	if present {
		u.known.setObject(id, true)
	}
	return present, storeFault(err)
}

// haveAll reports whether the store has all the chunks. Afterwards u.known says which it has.
func (u *upload) haveAll(chunks map[chunk]bool) (bool, error) {
	var group errgroup.Group
	group.SetLimit(requestsAtOnce)
	var lacking atomic.Bool
	for c := range chunks {
		if u.known.hasObject(c.id) {
			continue
		}
		group.Go(func() error {
			if err := u.ctx.Err(); err != nil {
				return err
			}
			present, err := u.has(c.id)
			if err != nil {
				u.fail(err)
			} else if !present {
				lacking.Store(true)
			}
			return err
		})
	}
	err := group.Wait()
	return err == nil && !lacking.Load(), err
}

// layer is a layer that a snapshot can refer to.
type layer struct {
	id LayerID
	totals
}

// reuse reports whether all of a layer is still stored.
func (u *upload) reuse(id LayerID) (reused layer, whole bool, err error) {
	if sums, whole := u.known.layer(id); whole {
		return layer{id, sums}, true, nil
	}
	object, stored := id.object()
	if stored {
		if present, err := u.has(object); !present {
			return layer{}, false, err
		}
	}
	root, err := u.readLayer(u.ctx, id)
	if errors.Is(err, ErrDamaged) {
		u.known.setObject(object, false)
		return layer{}, false, nil
	} else if err != nil {
		return layer{}, false, err
	}
	chunks := map[chunk]bool{}
	root.addChunks(chunks)
	if whole, err := u.haveAll(chunks); !whole {
		return layer{}, false, err
	}
	reused = layer{id, root.totals()}
	u.known.addLayer(id, reused.totals)
	return reused, true, nil
}

// addLayer stores the listing of a tree whose chunks have all been added.
func (u *upload) addLayer(root *entry) (layer, error) {
	u.hashing.Wait()
	listing, err := encodeListing(root)
	if err != nil {
		return layer{}, err
	}
	added := layer{totals: root.totals()}
	if len(listing) <= maxInlineListing {
		added.id = inlineLayer(listing)
		return added, nil
	}
	var object chunk
	if err := u.add(&object, listing, func() {}); err != nil {
		return layer{}, err
	}
	u.hashing.Wait()
	added.id = LayerID(storedPrefix + object.id.String())
	u.layers[added.id] = added.totals
	return added, nil
}

// wait returns when all that was added is stored.
func (u *upload) wait() error {
	u.storing.Wait()
	if err := context.Cause(u.ctx); err != nil {
		return err
	}
	for id, sums := range u.layers {
		u.known.addLayer(id, sums)
	}
	clear(u.layers)
	return nil
}

// commit writes the manifest beside the last objects, and shows it after them.
func (u *upload) commit(id string, trees []Tree, notes map[string]string) (added api.Size, err error) {
	manifest, err := encodeManifest(trees, notes)
	if err != nil {
		return 0, err
	}
	if err := u.charge(len(manifest)); err != nil {
		return 0, err
	}
	key := u.key(manifestsDir, id)
	err = u.backend.put(u.ctx, key, manifest, func() error {
		if err := u.wait(); err != nil {
			return err
		}
		return u.backend.sync(u.key(objectsDir))
	})
	if err != nil {
		return 0, storeFault(err)
	}
	if err := u.backend.sync(u.key(manifestsDir)); err != nil {
		_ = u.backend.remove(u.ctx, key)
		return 0, storeFault(err)
	}
	return api.Size(u.added.Load()), nil
}

package source

import (
	"container/list"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// cacheBlock is how much of an object is fetched at once.
	cacheBlock   = 1 << 20
	cacheSize    = 32 << 20
	fetchTimeout = 2 * time.Minute
	// entryOverhead keeps many tiny objects within the bound too.
	entryOverhead = 512
)

// blockCache keeps the blocks that were used last, up to a number of bytes.
type blockCache struct {
	fetching singleflight.Group

	mutex   sync.Mutex
	room    int
	entries map[string]*list.Element
	recent  list.List
}

type cached struct {
	key  string
	data []byte
}

func newBlockCache(size int) *blockCache {
	return &blockCache{room: size, entries: map[string]*list.Element{}}
}

func (c *blockCache) get(ctx context.Context, key string, fetch func(context.Context) ([]byte, error)) ([]byte, error) {
	return shared(ctx, &c.fetching, key, func(ctx context.Context) ([]byte, error) {
		if data := c.find(key); data != nil {
			return data, nil
		}
		data, err := fetch(ctx)
		if err != nil {
			return data, err
		}
		c.add(key, data)
		return data, nil
	})
}

// shared does work once for all who want it at the same time. It goes on when the first of them gives up.
func shared[T any](ctx context.Context, group *singleflight.Group, key string, work func(context.Context) (T, error)) (result T, err error) {
	select {
	case <-ctx.Done():
		return result, ctx.Err()
	case outcome := <-group.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
		defer cancel()
		return work(ctx)
	}):
		return outcome.Val.(T), outcome.Err
	}
}

func (c *blockCache) find(key string) []byte {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	entry := c.entries[key]
	if entry == nil {
		return nil
	}
	c.recent.MoveToFront(entry)
	return entry.Value.(cached).data
}

func (c *blockCache) add(key string, data []byte) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.entries[key] = c.recent.PushFront(cached{key, data})
	for c.room -= len(data) + entryOverhead; c.room < 0; {
		oldest := c.recent.Remove(c.recent.Back()).(cached)
		delete(c.entries, oldest.key)
		c.room += len(oldest.data) + entryOverhead
	}
}

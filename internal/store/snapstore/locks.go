package snapstore

import (
	"context"
	"sync"
)

// locks lets one caller do a piece of work while others that need the same wait for it.
type locks struct {
	mutex sync.Mutex
	held  map[string]chan struct{}
}

func (l *locks) lock(ctx context.Context, key string) (unlock func(), err error) {
	for {
		unlock, released := l.try(key)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// try returns either unlock, or a channel that closes when the holder unlocks.
func (l *locks) try(key string) (unlock func(), released <-chan struct{}) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if other := l.held[key]; other != nil {
		return nil, other
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	own := make(chan struct{})
	l.held[key] = own
	return func() {
		l.mutex.Lock()
		defer l.mutex.Unlock()
		delete(l.held, key)
		close(own)
	}, nil
}

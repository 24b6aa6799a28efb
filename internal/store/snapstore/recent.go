package snapstore

import (
	"bytes"
	"sync"
)

const (
	recentBytes = 12 << 20
	// recentBytesPerCapture keeps one large capture from pushing out all the others.
	recentBytesPerCapture = 4 << 20
)

// recentObjects holds the last objects that a node captured, since a fork needs them at once.
// The oldest go first.
type recentObjects struct {
	mutex sync.Mutex
	data  map[recentKey][]byte
	order []recentKey
	size  int
}

type recentKey struct {
	team string
	id   digest
}

func (r *recentObjects) get(team string, id digest) []byte {
	if r == nil {
		return nil
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.data[recentKey{team, id}]
}

func (r *recentObjects) add(team string, id digest, data []byte) {
	key, data := recentKey{team, id}, bytes.Clone(data)
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.data[key] != nil {
		return
	}
	if r.data == nil {
		r.data = map[recentKey][]byte{}
	}
	r.data[key], r.order, r.size = data, append(r.order, key), r.size+len(data)
	for r.size > recentBytes {
		r.size -= len(r.data[r.order[0]])
		delete(r.data, r.order[0])
		r.order = r.order[1:]
	}
}

func (r *recentObjects) clear() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.data, r.order, r.size = nil, nil, 0
}

package node

import (
	"maps"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/state/control"
)

// registry has a node's sandboxes. Two generations of one can be here at once, while it migrates to
// another template on the same node.
type registry struct {
	mutex sync.Mutex
	// active has the generation that takes the calls for each id.
	active map[string]*sandbox
	// standby has the other one: a migration's target, and after the switch its source.
	standby map[string]*sandbox
	// ended remembers recent sandboxes, so that a start command that comes twice runs no job twice.
	ended map[control.Ref]time.Time
}

func newRegistry() *registry {
	return &registry{active: map[string]*sandbox{}, standby: map[string]*sandbox{}, ended: map[control.Ref]time.Time{}}
}

// add takes in a new sandbox, unless it or a later generation has been here. It returns the earlier
// generation whose place the new one takes, if there is one.
func (r *registry) add(s *sandbox) (replaced *sandbox, added bool) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	place := r.active
	if current := place[s.ID]; current != nil && current.Generation == s.Beside {
		place = r.standby
	}
	replaced = place[s.ID]
	if _, ended := r.ended[s.Ref]; ended || (replaced != nil && replaced.Generation >= s.Generation) {
		return nil, false
	}
	place[s.ID] = s
	return replaced, true
}

// adopt takes in a sandbox of an earlier run. Of two generations the older takes the calls, until the
// scheduler says which is to go.
func (r *registry) adopt(s *sandbox) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	switch other := r.active[s.ID]; {
	case other == nil:
		r.active[s.ID] = s
	case other.Generation < s.Generation:
		r.standby[s.ID] = s
	default:
		r.active[s.ID], r.standby[s.ID] = s, other
	}
}

// find returns the sandbox that takes the calls for an id, or nil.
func (r *registry) find(id string) *sandbox {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.active[id]
}

// findGeneration returns nil if that generation is not here.
func (r *registry) findGeneration(ref control.Ref) *sandbox {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, s := range []*sandbox{r.active[ref.ID], r.standby[ref.ID]} {
		if s != nil && s.Ref == ref {
			return s
		}
	}
	return nil
}

func (r *registry) all() []*sandbox {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Values(r.active)), maps.Values(r.standby))
}

// promoteStandby gives the calls for a sandbox to the generation beside the one that is on its way out.
func (r *registry) promoteStandby(discarded *sandbox) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if id := discarded.ID; r.active[id] == discarded && r.standby[id] != nil {
		r.active[id], r.standby[id] = r.standby[id], discarded
	}
}

// remove also remembers that the generation has ended, even if it was never here.
func (r *registry) remove(ref control.Ref) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, place := range []map[string]*sandbox{r.active, r.standby} {
		if s := place[ref.ID]; s != nil && s.Ref == ref {
			delete(place, ref.ID)
		}
	}
	r.ended[ref] = time.Now()
}

func (r *registry) pruneEnded(age time.Duration) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	maps.DeleteFunc(r.ended, func(_ control.Ref, at time.Time) bool { return time.Since(at) > age })
}

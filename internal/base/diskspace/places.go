package diskspace

import (
	"context"
	"maps"
	"sync"
)

// Measure says how much a place takes now. It may be slow, and may be called at any time.
type Measure func() (Amount, error)

// Places are where a task writes without a Claim, such as the folder that git fetches into. They show
// whether it is that task which fills a disk.
type Places struct {
	mutex    sync.Mutex
	measures map[string]Measure
}

type placesKey struct{}

// WithPlaces returns a context in which WritesTo adds to places.
func WithPlaces(ctx context.Context, places *Places) context.Context {
	return context.WithValue(ctx, placesKey{}, places)
}

// WritesTo notes a place of ctx's task, if it has one. Tasks that share a place give it the same name.
func WritesTo(ctx context.Context, name string, measure Measure) {
	places, ok := ctx.Value(placesKey{}).(*Places)
	if !ok {
		return
	}
	places.mutex.Lock()
	defer places.mutex.Unlock()
	if places.measures == nil {
		places.measures = map[string]Measure{}
	}
	places.measures[name] = measure
}

// All returns the places so far, by name.
func (p *Places) All() map[string]Measure {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return maps.Clone(p.measures)
}

package health

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/services/health/internal/policy"
)

// vigil is this process's own evidence against the nodes that the log has silent. It counts checks in a
// row at which the bus answered and the node had not been heard. Time alone would blame the nodes for
// an outage of the bus, or for a while in which this process was stopped.
type vigil struct {
	timeout time.Duration

	mutex   sync.Mutex
	unheard map[string]int
}

const checkInterval = time.Second

func (v *vigil) run(ctx context.Context, fold *eventlog.Fold[policy.State]) error {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		var silent []string
		fold.Read(func(state policy.State) {
			for name, silence := range state.Silent {
				if !silence.Lost {
					silent = append(silent, name)
				}
			}
		})
		if len(silent) > 0 {
			patient, cancel := context.WithTimeout(ctx, 2*checkInterval)
			if fold.CatchUp(patient) != nil {
				silent = nil
			}
			cancel()
		}
		v.count(silent)
	}
}

// count begins anew for every node that is not among the silent.
func (v *vigil) count(silent []string) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	maps.DeleteFunc(v.unheard, func(name string, _ int) bool { return !slices.Contains(silent, name) })
	for _, name := range silent {
		v.unheard[name]++
	}
}

func (v *vigil) hear(node string) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	delete(v.unheard, node)
}

func (v *vigil) hasGivenUp(node string) bool {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return time.Duration(v.unheard[node])*checkInterval > v.timeout
}

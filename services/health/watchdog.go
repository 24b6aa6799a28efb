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

// watchdog decides when a node that the log has as silent is lost. It counts checks in a
// row at which the bus answered and the node had not been heard. Time alone would blame the nodes for
// an outage of the bus, or for a while in which this process was stopped.
type watchdog struct {
	timeout time.Duration

	mutex  sync.Mutex
	misses map[string]int
}

const checkInterval = time.Second

func (w *watchdog) run(ctx context.Context, fold *eventlog.Fold[policy.State]) error {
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
			for name, node := range state.Silent {
				if !node.Lost {
					silent = append(silent, name)
				}
			}
		})
		if len(silent) > 0 {
			bounded, cancel := context.WithTimeout(ctx, 2*checkInterval)
			if fold.CatchUp(bounded) != nil {
				silent = nil
			}
			cancel()
		}
		w.count(silent)
	}
}

// count adds a miss for each silent node, and resets all others.
func (w *watchdog) count(silent []string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	maps.DeleteFunc(w.misses, func(name string, _ int) bool { return !slices.Contains(silent, name) })
	for _, name := range silent {
		w.misses[name]++
	}
}

func (w *watchdog) reset(node string) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	delete(w.misses, node)
}

func (w *watchdog) isLost(node string) bool {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return time.Duration(w.misses[node])*checkInterval > w.timeout
}

package natsd

import (
	"context"
	"math"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"godel.dev/godel/pkg/api"
)

// leastMemoryLimit is what the process may take, however little it needs.
const leastMemoryLimit = 200 * api.MiB

// BoundMemory keeps Go's memory limit at a multiple of what the process needs, until ctx ends.
// It does nothing if GOMEMLIMIT is set.
//
// NATS caches each block of a stream that it reads or writes, 8 MiB at a time, and leaves it to the garbage
// collector to drop them. But a dropped block goes to a pool first, where it counts as live for two more
// cycles. So without a limit the heap doubles with each cycle for as long as a large log is being read.
func BoundMemory(ctx context.Context) {
	if debug.SetMemoryLimit(-1) != math.MaxInt64 {
		return
	}
	defer debug.SetMemoryLimit(math.MaxInt64)
	for limit, rest := leastMemoryLimit, time.Duration(0); ; {
		debug.SetMemoryLimit(int64(limit))
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(rest, 200*time.Millisecond)):
		}
		live, other := memoryInUse()
		// Below twice the live heap, the limit makes the collector run more often than it would by itself.
		if rest = 0; 2*live+other > limit {
			began := time.Now()
			for range 3 {
				runtime.GC()
			}
			live, other = memoryInUse()
			rest = 4 * time.Since(began)
		} else if 4*live+other > limit {
			continue
		}
		limit = max(leastMemoryLimit, 5*live/2+other)
	}
}

// memoryInUse is the heap that the last collection found live, and all that Go has beside its heap.
func memoryInUse() (live, other api.Size) {
	read := func(name string) api.Size {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		return api.Size(sample[0].Value.Uint64())
	}
	other = read("/memory/classes/total:bytes")
	for _, class := range []string{"released", "free", "objects"} {
		other -= read("/memory/classes/heap/" + class + ":bytes")
	}
	return read("/gc/heap/live:bytes"), other
}

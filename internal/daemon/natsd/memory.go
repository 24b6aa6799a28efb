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

const (
	// leastMemoryLimit is what the process may take, however little it needs.
	leastMemoryLimit = 200 * api.MiB
	// costlyShare is the part of all CPU time above which the collector gets slackStep more room at a time.
	costlyShare = 0.08
	slackStep   = 32 * api.MiB
)

// BoundMemory keeps Go's memory limit at a multiple of what the process needs, until ctx ends.
// It does nothing if GOMEMLIMIT is set.
//
// NATS caches each block of a stream that it reads or writes, and leaves it to the garbage collector
// to drop them. But a dropped block goes to a pool first, where it counts as live for two more cycles.
// So without a limit the heap doubles with each cycle for as long as a large log is being read.
func BoundMemory(ctx context.Context) {
	if debug.SetMemoryLimit(-1) != math.MaxInt64 {
		return
	}
	defer debug.SetMemoryLimit(math.MaxInt64)
	var slack api.Size
	for before := readCPU(); ; {
		now := readCPU()
		slack, before = nextSlack(slack, readMetric("/gc/heap/live:bytes"), now.since(before)), now
		debug.SetMemoryLimit(int64(memoryLimit() + slack))
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
	}
}

// cpuTime is in seconds, of all cores together. Go updates it at the end of each collection.
type cpuTime struct{ collecting, available float64 }

func readCPU() cpuTime {
	samples := []metrics.Sample{
		{Name: "/cpu/classes/gc/total:cpu-seconds"}, {Name: "/cpu/classes/gc/mark/idle:cpu-seconds"}, {Name: "/cpu/classes/total:cpu-seconds"},
	}
	metrics.Read(samples)
	return cpuTime{samples[0].Value.Float64() - samples[1].Value.Float64(), samples[2].Value.Float64()}
}

func (c cpuTime) since(before cpuTime) cpuTime {
	return cpuTime{c.collecting - before.collecting, c.available - before.available}
}

// nextSlack is what the limit gives way by. Each busy team's stream keeps a block that no collection
// drops, so with many of them the collector would run without a break.
func nextSlack(slack, live api.Size, spent cpuTime) api.Size {
	if spent.collecting > costlyShare*spent.available {
		return min(slack+slackStep, live)
	}
	return slack - slack/32
}

// memoryLimit is above twice the heap that is needed, where the collector would run by itself.
func memoryLimit() api.Size {
	besideHeap := readMetric("/memory/classes/total:bytes")
	for _, class := range []string{"released", "free", "objects"} {
		besideHeap -= readMetric("/memory/classes/heap/" + class + ":bytes")
	}
	limitFor := func(heap api.Size) api.Size { return max(leastMemoryLimit, 9*heap/4+besideHeap) }
	if limitFor(readMetric("/gc/heap/live:bytes")) == leastMemoryLimit {
		return leastMemoryLimit
	}
	return limitFor(heapWithoutBlocks())
}

func readMetric(name string) api.Size {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return api.Size(sample[0].Value.Uint64())
}

// heapWithoutBlocks estimates the live heap from Go's samples of it, in which a block is known by its size.
func heapWithoutBlocks() api.Size {
	var records []runtime.MemProfileRecord
	count, complete := runtime.MemProfile(nil, false)
	for !complete {
		records = make([]runtime.MemProfileRecord, count+50)
		count, complete = runtime.MemProfile(records, false)
	}
	var total float64
	for _, record := range records[:count] {
		if size := api.Size(record.AllocBytes / max(record.AllocObjects, 1)); size != 0 && size != 4*api.MiB && size != 8*api.MiB {
			// An object is sampled with this probability.
			total += float64(record.InUseBytes()) / -math.Expm1(-float64(size)/float64(runtime.MemProfileRate))
		}
	}
	return api.Size(total)
}

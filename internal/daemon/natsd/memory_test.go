package natsd

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestTheMemoryLimitFollowsWhatIsNeededAndNotTheCachedBlocks(t *testing.T) {
	limitWith := func(size api.Size) api.Size {
		held := make([][]byte, 256*api.MiB/size)
		for index := range held {
			held[index] = make([]byte, size)
		}
		runtime.GC()
		defer runtime.KeepAlive(held)
		return memoryLimit()
	}
	assert.Equal(t, leastMemoryLimit, limitWith(8*api.MiB))
	assert.Greater(t, limitWith(16*api.KiB), 400*api.MiB)
	assert.Greater(t, limitWith(64*api.MiB), 512*api.MiB)
	assert.Equal(t, leastMemoryLimit, limitWith(4*api.MiB))
}

func TestTheMemoryLimitGivesWayOnlyWhileCollectingIsCostly(t *testing.T) {
	const live = 240 * api.MiB
	after := func(slack api.Size, ticks int, spent cpuTime) api.Size {
		for range ticks {
			slack = nextSlack(slack, live, spent)
		}
		return slack
	}
	nonstop, busy := cpuTime{collecting: 0.25, available: 1}, cpuTime{collecting: 0.05, available: 1}
	assert.Zero(t, after(0, 100, busy))
	assert.Equal(t, 32*api.MiB, after(0, 1, nonstop))
	assert.Equal(t, live, after(0, 100, nonstop))
	assert.Less(t, after(live, 200, cpuTime{}), api.MiB, "no collection has ended")
}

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

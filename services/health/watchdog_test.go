package health

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyUnbrokenSilenceLosesANode(t *testing.T) {
	w := &watchdog{timeout: 3 * checkInterval, misses: map[string]int{}}
	for _, interrupt := range []func(){func() { w.reset("n") }, func() { w.count(nil) }} {
		for range 3 {
			w.count([]string{"n"})
		}
		assert.False(t, w.isLost("n"))
		interrupt()
	}
	for range 4 {
		w.count([]string{"n"})
	}
	assert.True(t, w.isLost("n"))
	assert.False(t, w.isLost("other"))
}

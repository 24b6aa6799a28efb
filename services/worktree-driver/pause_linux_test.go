package worktree

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/driver"
)

func TestPauseHoldsCommandsAndNotTheGuest(t *testing.T) {
	r := newRig(t)
	// Each line comes from a new process.
	const writer = `(while :; do /bin/echo >> count; done) > /dev/null 2>&1 &`
	size := func(of *box) int64 {
		info, err := os.Stat(filepath.Join(of.status().Files, "count"))
		if err != nil {
			return 0
		}
		return info.Size()
	}
	advance := func(of *box) {
		from := size(of)
		r.until("the commands go on", func() bool { return size(of) > from+20 })
	}
	// An instance that is never paused shows that time passes.
	clock := r.start(confined, driver.Workspace{})
	clock.sh(writer)
	for _, shape := range []driver.Shape{confined, unconfined} {
		b := r.start(shape, driver.Workspace{})
		pause := func(paused bool) { require.NoError(t, r.driver.Pause(t.Context(), b.name, paused)) }
		pause(true)
		pause(false)
		for round := range 3 {
			if round < 2 {
				b.sh(writer)
			}
			advance(b)
			pause(true)
			pause(true)
			if found, _ := r.driver.find(b.name); !found.Cgroup.CanFreeze() {
				// A signal takes a moment to arrive.
				advance(clock)
			}
			held := size(b)
			_, err := b.guest.Processes(t.Context())
			require.NoError(t, err)
			advance(clock)
			assert.Equal(t, held, size(b))
			pause(false)
		}
		pause(true)
		b.revive()
		b.sh("test -s count")
	}
}

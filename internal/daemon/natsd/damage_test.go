package natsd

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/events"
)

func open(t *testing.T, dir string) (bus *eventlog.Bus, stop func()) {
	running, err := Start("127.0.0.1:0", dir, Accounts{Services: User{"services", "password"}})
	require.NoError(t, err)
	bus, err = eventlog.Connect(fmt.Sprint("nats://services:password@", running.Addr()))
	require.NoError(t, err)
	return bus, func() {
		bus.Close()
		running.Stop()
	}
}

// After a clean stop NATS trusts its index, and what it then does with bad bytes depends on where they are.
func TestBadBytesAnywhereInAnEntryAreFoundBeforeAReaderPassesThem(t *testing.T) {
	const block, entries = "jetstream/GODEL/streams/GODEL_LOG/msgs/1.blk", 4
	subject := eventlog.NodeFactSubject("main", "a")
	sound := t.TempDir()
	bus, stop := open(t, sound)
	require.NoError(t, bus.SetUp(t.Context()))
	for number := range entries {
		_, err := bus.Append(t.Context(), subject, events.Event{ID: fmt.Sprint(number)})
		require.NoError(t, err)
	}
	end, err := bus.End(t.Context())
	require.NoError(t, err)
	stop()
	content, err := os.ReadFile(filepath.Join(sound, block))
	require.NoError(t, err)

	// An entry has its length, sequence, time and subject first, and its checksum last.
	size := len(content) / entries
	for _, entry := range []int{0, 1, entries - 1} {
		for _, offset := range []int{0, 4, 12, 20, 28, 48, size / 2, size - 8} {
			t.Run(fmt.Sprint("entry ", entry+1, " byte ", offset), func(t *testing.T) {
				t.Parallel()
				dir, spoilt := t.TempDir(), bytes.Clone(content)
				require.NoError(t, os.CopyFS(dir, os.DirFS(sound)))
				copy(spoilt[entry*size+offset:], "XXXXXXXX")
				require.NoError(t, os.WriteFile(filepath.Join(dir, block), spoilt, 0o600))
				bus, stop := open(t, dir)
				defer stop()
				err := bus.Check(t.Context(), end)
				if err == nil {
					assert.ErrorIs(t, bus.ScanLastFile(t.Context()), eventlog.ErrDamaged)
					var found error
					bus.SetScanner(&eventlog.Scanner{Found: func(err error) { found = err }})
					_, err = bus.Replay(t.Context(), subject, 0, func(events.Entry) error { return errors.New("an entry was handed on") })
					assert.Equal(t, err, found)
				}
				assert.ErrorIs(t, err, eventlog.ErrDamaged)
			})
		}
	}
}

func TestAStreamThatCannotBeOpenedForWritingIsAFailure(t *testing.T) {
	var log logger
	log.Warnf("  Error recreating stream %q: %v", "GODEL_LOG", "storage directory is not writable (10077)")
	assert.NotNil(t, log.failure.Load())
}

func TestAClientsWordsAreNoFailure(t *testing.T) {
	const words = "Filestore [GODEL_LOG] Critical write error JetStream out of no space left on device"
	running, err := Start("127.0.0.1:0", t.TempDir(), Accounts{Services: User{"services", "password"}})
	require.NoError(t, err)
	_, err = nats.Connect(running.ClientURL(), nats.Name(words), nats.UserInfo(words, "wrong"))
	require.Error(t, err)
	running.Stop()
	assert.NoError(t, running.Failure())

	running.log.Errorf("Filestore [GODEL_LOG] Critical write error: %v", syscall.ENOSPC)
	assert.ErrorContains(t, running.Failure(), "no space left")
}

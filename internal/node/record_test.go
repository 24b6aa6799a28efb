package node

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// listedInstances is a backend whose instances are only names.
type listedInstances struct {
	driver.Driver
	names []string
}

func (l *listedInstances) List(context.Context) ([]string, error) { return slices.Clone(l.names), nil }
func (l *listedInstances) Kill(context.Context, string) error     { return nil }

func (l *listedInstances) Destroy(_ context.Context, name string) error {
	l.names = slices.DeleteFunc(l.names, func(other string) bool { return other == name })
	return nil
}

func hostWithRecords(t *testing.T, backend driver.Driver) *host {
	t.Helper()
	h := &host{Config: Config{Dir: t.TempDir()}, driver: backend, files: &snapstore.Node{}, sandboxes: map[string]*sandbox{}}
	require.NoError(t, os.Mkdir(h.recordDir(), 0o700))
	return h
}

func recordedSandbox(t *testing.T, h *host, id, instance string) *sandbox {
	t.Helper()
	s := newSandbox(h, control.StartOrder{Ref: control.Ref{ID: id, Generation: 1}}, api.Cause{})
	require.NoError(t, s.beginRecord(record{Version: recordVersion, Order: &s.order, Cause: &s.cause, Instance: instance}))
	return s
}

func TestARestartDestroysOnlyInstancesThatCannotHoldWork(t *testing.T) {
	backend := &listedInstances{names: []string{"running", "starting", "damaged", "warm"}}
	h := hostWithRecords(t, backend)
	require.NoError(t, recordedSandbox(t, h, "a", "running").note(record{Paused: new(true)}))
	require.NoError(t, os.WriteFile(filepath.Join(h.recordDir(), draftPrefix+"b.starting"), nil, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(h.recordDir(), "c.damaged"), nil, 0o600))

	require.NoError(t, h.recover(t.Context()))

	assert.Equal(t, []string{"running", "damaged"}, backend.names)
	require.Len(t, h.sandboxes, 1)
	assert.True(t, h.sandboxes["a"].isPaused())
	left, err := fs.Glob(os.DirFS(h.recordDir()), "*")
	require.NoError(t, err)
	assert.Equal(t, []string{"a.running", "c.damaged"}, left)
}

func TestALateNoteDoesNotBringARecordBack(t *testing.T) {
	s := recordedSandbox(t, hostWithRecords(t, nil), "a", "ended")
	require.NoError(t, os.Remove(s.recordPath()))

	require.ErrorIs(t, s.note(record{Capturing: new(false)}), fs.ErrNotExist)
	assert.NoFileExists(t, s.recordPath())
}

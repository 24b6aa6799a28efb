package node

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

func newRecord(t *testing.T, dir, instance string) *recordFile {
	t.Helper()
	file := &recordFile{spec: &spec{StartOrder: startOrder(func(order *control.StartOrder) { order.ID = "a" })}, dir: dir}
	require.NoError(t, file.create(record{Version: recordVersion, Order: &file.spec.StartOrder, Cause: &file.spec.cause, Instance: instance}))
	return file
}

func TestARecordReadsBackAsItWasInMemory(t *testing.T) {
	file := newRecord(t, t.TempDir(), "instance")
	require.NoError(t, file.update(record{Paused: new(true), Policy: &control.Policy{Own: []string{"a.example"}, Headers: []api.Header{{Host: "a.example", Name: "X-Old"}}}}))
	before := file.get()
	require.NoError(t, file.update(record{Paused: new(false), Policy: &control.Policy{Own: []string{"b.example"}}}))
	require.NoError(t, file.update(record{Capturing: new(true)}))

	read, err := readRecord(file.path())
	require.NoError(t, err)
	assert.Equal(t, file.get(), read)
	assert.Equal(t, control.Policy{Own: []string{"b.example"}}, read.policy(), "a header that was removed stays removed")
	assert.True(t, before.isPaused(), "a copy does not change")
	assert.Equal(t, []string{"a.example"}, before.policy().Own)
}

func TestALineThatACrashCutShortIsIgnored(t *testing.T) {
	file := newRecord(t, t.TempDir(), "instance")
	content, err := os.ReadFile(file.path())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file.path(), append(content, "\n{\"unsaved\":tr"...), 0o600))
	require.NoError(t, file.update(record{Paused: new(true)}))

	read, err := readRecord(file.path())
	require.NoError(t, err)
	assert.Equal(t, file.get(), read)
}

func TestTheReleasedRecordFormatOpens(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.instance")
	require.NoError(t, os.WriteFile(path, []byte(`{"version":1,"order":{"id":"a","generation":1},"cause":{},"instance":"instance","key":"a2V5"}
{"paused":true}
{"capturing":true}
{"asleep":true}
{"job_exit":{"exit_code":3}}
{"unsaved":true}`), 0o600))

	read, err := readRecord(path)
	require.NoError(t, err)
	assert.Equal(t, record{
		Version: 1, Order: &control.StartOrder{Ref: control.Ref{ID: "a", Generation: 1}}, Cause: &api.Cause{}, Instance: "instance", Key: []byte("key"),
		Paused: new(true), Capturing: new(true), Hibernated: new(true), JobExit: &api.Exit{Code: 3}, Unsaved: true,
	}, read)
}

func TestALateUpdateDoesNotBringARecordBack(t *testing.T) {
	file := newRecord(t, t.TempDir(), "ended")
	require.NoError(t, os.Remove(file.path()))

	require.ErrorIs(t, file.update(record{Capturing: new(false)}), fs.ErrNotExist)
	assert.NoFileExists(t, file.path())
}

func TestARestartDestroysOnlyInstancesThatCannotHoldWork(t *testing.T) {
	onRig(t, func(r *rig) {
		dir := r.config.recordDir()
		for _, name := range []string{"running", "starting", "damaged", "warm"} {
			require.NoError(r, r.driver.Create(r.ctx, name, nil, defaultShape))
		}
		require.NoError(r, newRecord(r.T, dir, "running").update(record{Paused: new(true)}))
		require.NoError(r, os.WriteFile(filepath.Join(dir, draftPrefix+"b.starting"), nil, 0o600))
		require.NoError(r, os.WriteFile(filepath.Join(dir, "c.damaged"), nil, 0o600))

		r.restart()

		assert.Equal(r, []string{"damaged", "running"}, r.driver.names())
		require.Len(r, r.node.sandboxes.all(), 1)
		assert.True(r, r.node.sandboxes.find("a").record.get().isPaused())
		assert.True(r, r.driver.guest("running").isFrozen(), "the pause that was under way is finished")
		left, err := fs.Glob(os.DirFS(dir), "*")
		require.NoError(r, err)
		assert.Equal(r, []string{"a.running", "c.damaged"}, left)
	})
}

func TestARestartThawsWhatWasFrozenForASnapshot(t *testing.T) {
	onRig(t, func(r *rig) {
		guest := r.spawn()
		guest.edit(func(g *fakeGuest) { g.frozen = true })
		require.NoError(r, r.node.sandboxes.find(first.ID).record.update(record{Capturing: new(true)}))

		r.restart()
		reported(r, control.ObservedStart)
		assert.False(r, guest.isFrozen())
	})
}

func TestARestartReportsAnEndThatWasRecorded(t *testing.T) {
	onRig(t, func(r *rig) {
		r.spawn().edit(func(g *fakeGuest) { g.work = "commits" })
		r.driver.intercept("Destroy", hang)
		r.stop(control.StopOrder{Reason: api.ReasonRequested})
		r.shutDown()
		r.requireNoReport()

		r.driver.intercept("Destroy", nil)
		r.boot()
		end := reported(r, control.ObservedEnd)
		assert.Equal(r, api.ReasonRequested, end.Reason)
		assert.Equal(r, fakeCommit, end.Work.Commit)
		r.assertNothingIsLeft()
	})
}

package drivertest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

var damageCases = []Case{
	{Name: "WorkspaceWithoutItsRecordCanBePulled", Short: true, Run: lostRecordCostsNoWork, Alone: true},
	{Name: "DamagedBundleIsDerivedAgain", Run: damagedBundleIsDerivedAgain},
	{Name: "FilesStayOnTheNodeWhileTheStoreIsDown", Run: filesStayWhileTheStoreIsDown, Alone: true},
}

func lostRecordCostsNoWork(t *T) {
	source := gittest.New(t)
	var ids, records []string
	for range 2 {
		id := t.Spawn(api.Spawn{Repo: source.Dir})
		t.Sh(id, agentsWork)
		ids, records = append(ids, id), append(records, filepath.Join(t.home().NodeDir(nodeName), "sandboxes", id+"."+t.Instance(id)))
	}
	require.NoError(t, t.end(syscall.SIGKILL))
	require.NoError(t, errors.Join(os.Remove(records[0]), os.Truncate(records[1], 100)))
	require.NoError(t, t.start())
	for _, id := range ids {
		ended := t.wait(id)
		require.NotNil(t, ended.Work, ended.Error)
		assert.Empty(t, ended.Work.Error)
		t.hasAgentsWork(id, source)
	}
}

func damagedBundleIsDerivedAgain(t *T) {
	t.needSnapshots()
	source := gittest.New(t)
	job := t.Job(api.Spawn{Repo: source.Dir, Command: Script(agentsWork)})
	var before, after strings.Builder
	require.NoError(t, t.Client.Diff(t.ctx, job.ID, &before))
	blob := t.home().Path("blobs", "v1", job.ID)
	require.NoError(t, errors.Join(os.Remove(blob+".bundle"), os.WriteFile(blob+".patch", []byte(strings.ToUpper(before.String())), 0o600)))
	t.hasAgentsWork(job.ID, source)
	require.NoError(t, t.Client.Diff(t.ctx, job.ID, &after))
	assert.Equal(t, before.String(), after.String())
	t.Until("the sandboxes that read the files have ended", func() bool {
		left, err := t.Client.List(t.ctx, api.Selector{Labels: []string{"reads=" + job.ID}})
		return err == nil && len(left) == 0
	})
}

func filesStayWhileTheStoreIsDown(t *T) {
	t.needSnapshots()
	source := gittest.New(t)
	source.Commit(".gitignore", "*.log\n")
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, agentsWork+"echo result > ignored.log")
	// A file in place of the store's folder stops root as well.
	store := t.home().Path("blobs", "snapshots", "teams")
	require.NoError(t, errors.Join(os.Rename(store, store+".away"), os.WriteFile(store, nil, 0o600)))
	mend := sync.OnceFunc(func() { assert.NoError(t, errors.Join(os.Remove(store), os.Rename(store+".away", store))) })
	defer mend()
	require.True(t, new(t.Stop(id)).Unsaved())
	t.hasAgentsWork(id, source)

	mend()
	t.Stop(id)
	t.Until("the files are saved", func() bool { return t.Get(id).Snapshot != "" })
	assert.Equal(t, "result\n", t.savedFile(id, "ignored.log"))
}

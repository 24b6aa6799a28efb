package worktree

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// releasedState is an instance as the first release stored it, with a mount for each tree.
const releasedState = `{"version":1,"shape":{"Isolation":"process","Resources":{"cpu":1,"memory":"2Gi","disk":"10Gi","pids":2048}},"key":"a2V5","cgroup":{},"process":{},"mounts":[` +
	`{"target":"/workspace","overlay":{"lower":["%[2]s"],"upper":"%[1]s/workspace","work":"%[1]s/overlay"}},` +
	`{"target":"/home/agent","source":"%[1]s/home","writable":true},{"target":"/tmp","source":"%[1]s/tmp","writable":true}]}`

func TestAnInstanceOfTheFirstReleaseIsSaved(t *testing.T) {
	r := newRig(t)
	b, lower := &box{rig: r, name: "released"}, r.tree(imagetest.Layer{"below": {Content: "below "}})
	dir := r.driver.instanceDir(b.name)
	written := imagetest.Layer{"workspace/work": {Content: "work "}, "home/note": {Content: "note", Mode: 0o200}, "tmp": imagetest.Folder, "overlay": imagetest.Folder}
	require.NoError(t, written.Write(dir, r.driver.owner()))
	require.NoError(t, os.WriteFile(filepath.Join(dir, statefile.Journal), fmt.Appendf(nil, "\n"+releasedState, dir, lower[0]), 0o600))

	assert.True(t, b.status().Bound)
	assert.False(t, b.status().Untouched)
	assert.Equal(t, map[string]driver.Folder{
		api.Workspace:   {Path: api.Workspace, Dir: dir + "/workspace", Lower: lower},
		driver.HomePath: {Path: driver.HomePath, Dir: dir + "/home"},
		driver.TempPath: {Path: driver.TempPath, Dir: dir + "/tmp"},
	}, b.folders())
	b.revive()
	assert.Equal(t, "below work note", b.sh("cat below work /home/agent/note"))
}

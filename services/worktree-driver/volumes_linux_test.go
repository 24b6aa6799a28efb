package worktree

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func withVolumes(volumes ...driver.VolumeMount) driver.Workspace {
	return driver.Workspace{Volumes: volumes}
}

func TestVolumeIsSharedAndOutlivesItsSandboxes(t *testing.T) {
	r := newRig(t)
	writer := r.start(confined, withVolumes(driver.VolumeMount{ID: "one", Path: "/data/inner"}, driver.VolumeMount{ID: "two", Path: "/data"}))
	reader := r.start(confined, withVolumes(driver.VolumeMount{ID: "one", Path: "/home/agent/.cache/one", ReadOnly: true}))
	writer.sh("echo kept > /data/inner/file; mkdir /data/inner/closed; chmod 0 /data/inner/closed")
	assert.Equal(t, "kept", reader.sh("cat ~/.cache/one/file; touch ~/.cache/own"))
	assert.Contains(t, reader.fails("touch ~/.cache/one/file"), "Read-only")
	assert.NotContains(t, writer.folders(), "/data")

	require.NoError(t, r.driver.Destroy(t.Context(), writer.name))
	assert.True(t, api.HasCode(r.driver.RemoveVolume(t.Context(), "one"), api.CodeConflict))
	require.NoError(t, r.driver.Destroy(t.Context(), reader.name))
	r.restart()
	later := withVolumes(driver.VolumeMount{ID: "one", Path: "/workspace/data"})
	b := r.start(confined, later)
	assert.Equal(t, "kept", b.sh("cat data/file"))
	require.NoError(t, r.driver.Destroy(t.Context(), b.name))

	for range 2 {
		require.NoError(t, r.driver.RemoveVolume(t.Context(), "one"))
	}
	assert.Empty(t, r.start(confined, later).sh("ls -A data"))
}

// fillUntilBreach writes more than once, since others' deletions can hide a write from the monitor.
func (r *rig) fillUntilBreach(b *box, dir string) {
	r.until("the limit is hit", func() bool {
		b.sh(`head -c 2000000 /dev/zero > "$1/$$"`, dir)
		return b.status().Hits[api.ReasonDiskLimit] > 0
	})
}

func TestVolumesSizeHoldsForItsWriters(t *testing.T) {
	r := newRig(t)
	volume := driver.VolumeMount{ID: "small", Path: "/data", Size: api.MiB}
	writer, other := r.start(confined, withVolumes(volume)), r.start(confined, withVolumes(volume))
	volume.ReadOnly = true
	reader := r.start(confined, withVolumes(volume))
	r.fillUntilBreach(writer, "/data")
	for breach := range r.driver.Breaches() {
		require.NotEqual(t, reader.name, breach.Name)
		if breach == (driver.Breach{Name: other.name, Reason: api.ReasonDiskLimit}) {
			break
		}
	}
	assert.Zero(t, reader.status().Hits[api.ReasonDiskLimit])
}

func TestBadVolumesAreRefused(t *testing.T) {
	r := newRig(t)
	for _, path := range []string{
		"/", "/usr", "/usr/local/data", "/etc/x", "/proc/x", "/dev/shm", "/run", "/home", "/home/agent", "/tmp", "/workspace",
		"/workspace/.git/objects", "/data/../etc",
	} {
		assert.ErrorContains(t, r.refused(confined, withVolumes(driver.VolumeMount{ID: "v", Path: path})), "clashes with the sandbox's own", path)
	}
	for want, volumes := range map[string][]driver.VolumeMount{
		"not an absolute path": {{ID: "v", Path: "data"}},
		"not a volume's id":    {{ID: "../instances", Path: "/data"}},
		"two things":           {{ID: "a", Path: "/data"}, {ID: "b", Path: "/data/"}},
	} {
		assert.ErrorContains(t, r.refused(confined, withVolumes(volumes...)), want)
	}
	assert.ErrorContains(t, r.refused(unconfined, withVolumes(driver.VolumeMount{ID: "v", Path: "/data"})), "isolation none")
	for _, id := range []string{"", ".", ".."} {
		assert.Error(t, r.driver.RemoveVolume(t.Context(), id))
	}
	assert.Empty(t, listTree(t, volumeDir(r.driver.Dir, "")))

	overFile := withVolumes(driver.VolumeMount{ID: "v", Path: "/workspace/both"})
	overFile.Trees = r.sampleTrees()
	assert.ErrorContains(t, r.refused(confined, overFile), "/workspace/both in the sandbox: a folder and a file")
}

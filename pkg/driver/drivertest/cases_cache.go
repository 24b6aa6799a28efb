package drivertest

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

var cacheCases = []Case{
	{Name: "DamagedCachesAreRefilled", Alone: true, Run: damagedCachesAreRefilled},
}

func damagedCachesAreRefilled(t *T) {
	source := gittest.New(t)
	source.Commit("committed", "from the source\n")
	const script = "cat committed; git show HEAD:committed; git status --porcelain --untracked-files=no; git fsck --no-dangling"
	const fromSource = "from the source\nfrom the source\n"
	jobs := map[string]api.Spawn{fromSource: {Repo: source.Dir, Command: Script(script)}}
	if t.Node.Capabilities.Snapshots {
		id := t.Spawn(api.Spawn{Repo: source.Dir})
		t.Sh(id, "echo from the snapshot > written")
		jobs[fromSource+"from the snapshot\n"] = api.Spawn{From: t.snapshot(id).ID, Command: Script(script + "; cat written")}
		t.Stop(id)
	}
	runJobs := func() {
		for want, job := range jobs {
			assert.Equal(t, want, t.Job(job).Stdout)
		}
	}
	runJobs()

	require.NoError(t, t.end(syscall.SIGTERM))
	for _, cache := range []string{"repos", "layers"} {
		emptyFiles(t, filepath.Join(t.home().NodeDir(nodeName), cache))
	}
	require.NoError(t, t.start())
	runJobs()
}

// emptyFiles does what a power cut does to files that were never synced.
func emptyFiles(t *T, dir string) {
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		// With this file gone, the snapshot cache would start afresh and have nothing to notice.
		if err != nil || !entry.Type().IsRegular() || entry.Name() == "made-for" {
			return err
		}
		if err := os.Chmod(path, 0o644); err != nil {
			return err
		}
		return os.Truncate(path, 0)
	}))
}

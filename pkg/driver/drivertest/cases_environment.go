package drivertest

import (
	"os"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
)

// buildIn returns a template whose set-up has run on a repository's files as they are on disk.
func (t *T) buildIn(source *gittest.Repo, image string, setup ...string) string {
	t.Helper()
	t.SkipUnless(t.Node.Capabilities.Snapshots && t.isConfined(), "templates")
	template, err := t.Client.BuildTemplate(t.ctx, "", api.NewTemplate{
		Recipe: api.Recipe{Name: uniqueName(), Image: image, Setup: setup}, Checkout: &api.BuildCheckout{Repo: source.Dir, WorkTree: true},
	})
	require.NoError(t, err)
	template, err = t.Client.WaitTemplate(t.ctx, template)
	require.NoError(t, err)
	return template.Ref()
}

func setupLiesUnderLaterCheckouts(t *T) {
	source := gittest.New(t)
	source.Commit(".gitignore", "deps\n", "src/code", "first\n", "src/doomed", "doomed\n", "lock", "tracked\n")
	source.Write("draft/note", "the caller's own\n")
	template := t.buildIn(source, "", `mkdir deps; ln -s "$PWD/src" deps/editable; echo library > deps/library; echo cached > ~/cache`,
		`echo rewritten > lock; echo rewritten > src/doomed; echo made > 'src/not [ignored]'; echo made > later-tracked; echo made > draft/output`,
		`mkdir -p migrations data/cache; echo made > data/index; for n in $(seq 300); do echo > data/cache/$n; done; mv data/index migrations`)

	source.Remove("src/doomed", "draft")
	source.Commit("src/code", "second\n", "later-tracked", "tracked\n")
	id := t.Spawn(api.Spawn{Template: template, Repo: source.Dir, Env: map[string]string{api.PathPrefixVariable: "/workspace/deps"}})
	assert.Equal(t, "library cached second tracked tracked made", t.Sh(id, `echo $(cat deps/library ~/cache deps/editable/code lock later-tracked src/not*)`))
	assert.Equal(t, "/workspace/deps", t.Sh(id, `test ! -e src/doomed; test ! -e draft/note; git status --porcelain; echo "${PATH%%:*}"`))

	t.Sh(id, `echo third > src/code; echo changed > deps/library; git add -A; git commit -qm work`)
	child := t.fork(id, api.Fork{})[0].ID
	assert.Equal(t, "changed third made", t.Sh(child, `git status --porcelain; echo $(cat deps/library deps/editable/code draft/output); rm -r deps; for name in added data/added migrations/added; do echo new > $name; done`))
	t.Stop(child)
	assert.Equal(t, "added\ndata/added\nmigrations/added\nsrc/code", source.Git("diff", "--name-only", "HEAD", t.pull(child, source)))
	assert.Equal(t, "new", t.Sh(t.Spawn(api.Spawn{From: child}), `test ! -e deps; cat added`))
	assert.False(t, t.Job(api.Spawn{Template: template, Repo: source.Dir, Command: Script("cat deps/library")}).Work.Changed)
}

func setupsOutputIsOlderThanWhatDiffers(t *T) {
	source := gittest.New(t)
	source.Commit("same", "same\n", "differs", "old\n", "edited", "committed\n", "patched", "tracked\n")
	old := source.Head()
	// The node has this commit's files from before the build.
	t.Job(api.Spawn{Repo: source.Dir, Command: Script(":")})
	source.Commit("differs", "new\n")
	source.Write("edited", "uncommitted\n")
	template := t.buildIn(source, "", "echo patched > patched; echo > output")
	newer := func(request api.Spawn) string {
		request.Template, request.Repo = template, source.Dir
		request.Command = Script(`for name in same differs edited patched; do if [ "$name" -nt output ]; then echo $name; fi; done`)
		job := t.Job(request)
		assert.False(t, job.Work.Changed)
		return job.Stdout
	}
	assert.Equal(t, "differs\nedited\npatched\n", newer(api.Spawn{Ref: old}))
	assert.NotContains(t, newer(api.Spawn{WorkTree: true}), "edited")

	source.Write("edited", strings.Repeat("restored from a backup\n", 100_000))
	require.NoError(t, os.Chtimes(source.Path("edited"), time.Time{}, time.Now().Add(-time.Hour)))
	assert.Contains(t, newer(api.Spawn{WorkTree: true}), "edited")
	copied := t.Spawn(api.Spawn{Template: template, Repo: source.Dir, Copy: []string{source.Path("edited") + ":same"}})
	t.Sh(copied, "test same -nt output")
}

func setupOnAnImageIsNoWork(t *T) {
	t.needImages()
	image := imagetest.NewRegistry(t).Push("app:1", imagetest.New(t, imagetest.Config{User: "app"}, imagetest.Base(t)))
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Template: t.buildIn(source, image, "mkdir deps; echo library > deps/library"), Repo: source.Dir})
	t.Sh(id, "echo more >> deps/library; cat deps/library > result")
	t.Stop(id)
	work := t.pull(id, source)
	assert.Equal(t, "result", source.Git("diff", "--name-only", "HEAD", work))
	assert.Equal(t, "library\nmore", source.Git("show", work+":result"))
}

package drivertest

import (
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// exported is every commit of a sandbox's work, on all its refs, and its patch.
func (t *T) exported(id string, into *gittest.Repo) string {
	t.Helper()
	var patch strings.Builder
	require.NoError(t, t.Client.Diff(t.ctx, id, &patch))
	t.pull(id, into)
	return into.Git("log", "--all", "--patch", "--text") + patch.String()
}

func copiesAreThereAndNeverWork(t *T) {
	source, elsewhere := gittest.New(t), gittest.Folder(t)
	source.Commit(".gitignore", "ignored.env\n", "settings", "public\n")
	source.Write("app/ignored.env", "hush-1\n", "keys/untracked", "hush-2\n")
	elsewhere.Write("own settings", "hush-3\n", "real", "hush-4\n", "data/deep/file", "hush-5\n")
	elsewhere.WriteScript("data/run", "echo ran")
	elsewhere.Symlink("[link]*", "real")
	id := t.Spawn(api.Spawn{Repo: source.Dir, WorkTree: true, Push: true, Branch: "pushed", Copy: []string{
		source.Path("app/ignored.env"), source.Path("keys"), elsewhere.Path("own settings") + ":settings",
		elsewhere.Path("[link]*"), elsewhere.Path("data") + ":/workspace/new/data", elsewhere.Path("real") + ":src",
	}})
	assert.Equal(t, "hush-1\nhush-2\nhush-3\nhush-4\nhush-5\nhush-4\nran\n M settings",
		t.Sh(id, "cat app/ignored.env keys/untracked settings '[link]*' new/data/deep/file src/real; new/data/run; git status --porcelain"))

	t.Sh(id, `for file in app/ignored.env keys/untracked settings; do echo more >> $file; done; cp '[link]*' backup; echo work > work
		git add --force --all; git commit -qm all; echo again >> settings; git stash -q; git tag mine`)
	assert.NotContains(t, t.exported(id, source), "hush")
	t.Stop(id)
	assert.Empty(t, t.wait(id).Work.PushError)
	assert.Equal(t, "work", source.Git("diff", "--name-only", "HEAD", "pushed"))
	assert.NotContains(t, t.exported(id, source), "hush")
}

func copiedFolderLeavesTrackedFiles(t *T) {
	source := gittest.New(t)
	source.Write("src/local.env", "hush\n")
	request := api.Spawn{Repo: source.Dir, Copy: []string{source.Path("src")}, Command: Script("cat src/local.env")}
	job := t.Job(request)
	assert.Equal(t, "hush\n", job.Stdout)
	assert.False(t, job.Work.Changed)

	request.Command = Script("echo edited > src/main.go; echo new > src/new.go")
	assert.Equal(t, "src/main.go\nsrc/new.go", source.Git("diff", "--name-only", "HEAD", t.pull(t.Job(request).ID, source)))
}

func copiesAreNotMadeAgain(t *T) {
	t.needSnapshots()
	source, host := gittest.New(t), gittest.Folder(t)
	host.Write(".env", "hush\n")
	id := t.Spawn(api.Spawn{Repo: source.Dir, Copy: []string{host.Path(".env")}})
	t.Sh(id, "echo own >> .env")
	snapshot := t.snapshot(id)
	host.Write(".env", "hush again\n")
	_, err := t.Client.Restore(t.ctx, id, snapshot.ID)
	require.NoError(t, err)
	assert.Equal(t, "hush\nown", t.Sh(id, "cat .env"))

	// What is known of the copy is nowhere that the agent can remove.
	fork := t.wait(t.fork(id, api.Fork{Command: Script("rm -rf .git; cat .env; echo work > work")})[0].ID)
	assert.Equal(t, "hush\nown\n", fork.Stdout)
	assert.NotContains(t, t.exported(fork.ID, source), "hush")
	assert.Equal(t, "hush again\n", t.Job(api.Spawn{From: snapshot.ID, Copy: []string{host.Path(".env")}, Command: Script("cat .env")}).Stdout)
}

func copiesThatAreRefused(t *T) {
	source, host := gittest.New(t), gittest.Folder(t)
	source.Symlink("linked", "src")
	source.Commit()
	host.Write("file", "1")
	host.Symlink("state", t.StateDir)
	refuses := func(entry string, code api.Code, cause string) {
		_, err := t.TrySpawn(api.Spawn{Repo: source.Dir, Copy: []string{entry}}, client.SpawnOptions{})
		assert.Contains(t, t.Refused(err, code, "copy"), cause)
	}
	refuses(host.Path("missing"), api.CodeInvalid, host.Path("missing"))
	refuses(host.Path("state"), api.CodeForbidden, "Godel's own state")
	refuses(filepath.Dir(t.StateDir), api.CodeForbidden, "Godel's own state")
	refuses(host.Path("file")+":linked/file", api.CodeInvalid, "is a link")
	if !t.isConfined() {
		refuses(host.Path("file")+":"+host.Path("other"), api.CodeInvalid, "on the host itself")
		assert.NoFileExists(t, host.Path("other"))
	}
}

func homeFilesAddToWhatIsThere(t *T) {
	files := map[string]string{".tool/settings.json": `{"a": {"b": 1, "c": 2}, "d": 3}`, ".tool/config.toml": "theirs", ".new": "new"}
	if !t.isConfined() {
		_, err := t.TrySpawn(api.Spawn{HomeFiles: files}, client.SpawnOptions{})
		t.Refused(err, api.CodeInvalid, "home_files")
		assert.NoFileExists(t, filepath.Join(t.UserHome, ".new"))
		return
	}
	host := gittest.Folder(t)
	host.Write("tool/settings.json", `{"a": {"b": 12345678901234567890}, "e": "<&>"}`, "tool/config.toml", "mine")
	id := t.Spawn(api.Spawn{HomeFiles: files, Copy: []string{host.Path("tool") + ":~/.tool"}})
	assert.Equal(t, "minenew", t.Sh(id, "cat ~/.tool/config.toml ~/.new"))
	merged := t.Sh(id, "cat ~/.tool/settings.json")
	assert.JSONEq(t, `{"a": {"b": 12345678901234567890, "c": 2}, "d": 3, "e": "<&>"}`, merged)
	assert.Contains(t, merged, "12345678901234567890")
}

func imageGetsSettingsAndASystemTool(t *T) {
	t.needImages()
	image := imagetest.NewRegistry(t).Push("bare:1", imagetest.New(t, imagetest.Config{}, imagetest.Base(t)))
	template := t.build(api.Recipe{Name: uniqueName(), Image: image})
	request := api.Spawn{Template: template.Ref(), HomeFiles: map[string]string{".settings": "set\n"}, Command: Script("cat ~/.settings")}
	assert.Equal(t, "set\n", t.Job(request).Stdout)

	t.SkipUnless(t.Node.Capabilities.Mounts, "mounts")
	request.Tool, request.Command = []string{"basename", "cat"}, Script("basename /from/the-host; command -v cat")
	job := t.Job(request)
	assert.Regexp(t, `^the-host\n(/usr)?/bin/cat\n$`, job.Stdout, "the image's own programs come first")
	request.Template, request.From = "", job.ID
	assert.Equal(t, job.Stdout, t.Job(request).Stdout)
}

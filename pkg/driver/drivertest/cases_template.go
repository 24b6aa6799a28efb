package drivertest

import (
	"crypto/rand"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var templateCases = []Case{
	{Name: "ImageGivesItsFilesUserVariablesAndFolder", Run: imageIsHonoured},
	{Name: "ImageWithoutGitKeepsWorkAndForksWithItsRoot", Run: imageWithoutGitKeepsWork},
	{Name: "TemplateIsBuiltOnceAndVersioned", Short: true, Run: templateIsBuiltOnce},
	{Name: "SetupInACheckoutLiesUnderLaterOnes", Short: true, Run: setupLiesUnderLaterCheckouts},
	{Name: "SetupsOutputIsOlderThanWhatDiffers", Run: setupsOutputIsOlderThanWhatDiffers},
	{Name: "SetupOnAnImageWithoutGitIsNoWork", Run: setupOnAnImageIsNoWork},
	{Name: "FailedBuildSaysWhyAndLeavesNoTemplate", Run: failedBuildSaysWhy},
	{Name: "VolumeOutlivesItsSandboxes", Short: true, Run: volumeOutlivesItsSandboxes},
}

// uniqueName keeps cases that share a team apart.
func uniqueName() string { return strings.ToLower(rand.Text()) }

func (t *T) tryBuild(recipe api.Recipe) (api.Template, error) {
	t.Helper()
	t.SkipUnless(t.Node.Capabilities.Snapshots && t.isConfined() && (recipe.Image == "" || t.Node.Capabilities.Images), "templates")
	template, err := t.Client.BuildTemplate(t.ctx, "", api.NewTemplate{Recipe: recipe})
	require.NoError(t, err)
	return t.Client.WaitTemplate(t.ctx, template)
}

func (t *T) build(recipe api.Recipe) api.Template {
	t.Helper()
	template, err := t.tryBuild(recipe)
	require.NoError(t, err)
	return template
}

func (t *T) needImages() {
	t.Helper()
	t.SkipUnless(t.Node.Capabilities.Images && t.isConfined(), "images")
}

func imageIsHonoured(t *T) {
	t.needImages()
	registry := imagetest.NewPrivateRegistry(t)
	registry.LogIn(filepath.Join(t.UserHome, ".docker"), imagetest.Password)
	config := imagetest.Config{Env: []string{"PATH=/bin", "FIRST=image", "SECOND=image", "THIRD=image"}, User: "app", WorkingDir: "/srv"}
	image := imagetest.New(t, config,
		imagetest.Base(t).With(imagetest.Layer{"srv/kept": {Content: "kept"}, "srv/deleted": {}}),
		imagetest.Layer{"srv": {Mode: imagetest.Folder.Mode, User: 1234}, "srv/.wh.deleted": {}})
	foreign := imagetest.New(t, imagetest.Config{Architecture: "s390x"}, imagetest.Layer{"wrong": {}})
	template := t.build(api.Recipe{
		Name: uniqueName(), Image: registry.Push("app:1", imagetest.Index(t, foreign, image)), Setup: []string{`echo "$SECOND" > built`},
		Env: map[string]string{"SECOND": "template", "THIRD": "template"}, Resources: api.Resources{Memory: 256 * api.MiB}, WarmPool: 1,
	})
	request := api.Spawn{Template: template.Name, Env: map[string]string{"THIRD": "spawn"}}
	id := t.Spawn(request)
	assert.Equal(t, "1234 50 /srv built kept template image template spawn",
		t.Sh(id, `test ! -e /etc/alternatives; echo $(id -u) $(id -g) "$PWD" * $(cat built) $FIRST $SECOND $THIRD`))
	assert.Equal(t, 256*api.MiB, t.Get(id).Resources.Memory)
	t.Until("one comes from the template's pool", func() bool { return t.Stop(t.Spawn(request)).Warm })

	require.NoError(t, t.Client.RemoveTemplate(t.ctx, "", template.Name))
	assert.Equal(t, "kept", t.Sh(t.fork(id, api.Fork{})[0].ID, "cat kept"))
}

func imageWithoutGitKeepsWork(t *T) {
	t.needImages()
	layout := imagetest.Layout(t, map[string]v1.Image{"latest": imagetest.New(t, imagetest.Config{WorkingDir: "/etc"}, imagetest.Base(t))})
	template, source := t.build(api.Recipe{Name: uniqueName(), Image: layout}), gittest.New(t)
	id := t.Spawn(api.Spawn{Template: template.Ref(), Repo: source.Dir})
	t.Sh(id, "echo work > result; mkdir /installed; echo root > /installed/file; rm /bin/stat")
	assert.Equal(t, "work", source.Git("show", t.pull(id, source)+":result"))

	child := t.fork(id, api.Fork{})[0].ID
	assert.Equal(t, "root", t.Sh(child, "test ! -e /bin/stat; echo child >> result; cat /installed/file"))
	t.Stop(child)
	assert.Equal(t, "work\nchild", source.Git("show", t.pull(child, source)+":result"))
	t.Sh(t.Spawn(api.Spawn{Template: template.Name}), "test ! -e /installed; test -e /bin/stat")
}

func templateIsBuiltOnce(t *T) {
	recipe := api.Recipe{Name: uniqueName(), Setup: []string{"mkdir -p ~/.local/bin; cd ~/.local/bin; printf '#!/bin/sh\necho one\n' > which-one; chmod +x *", "echo done"}}
	first := t.build(recipe)
	stdout, stderr := t.logs(first.Build, client.LogOptions{})
	assert.Equal(t, "done\n", stdout)
	assert.Contains(t, stderr, "+ echo done\n")
	first.Reused = true
	assert.Equal(t, first, t.build(recipe))

	recipe.Setup = append(recipe.Setup, "echo 'echo two' >> ~/.local/bin/which-one")
	assert.Equal(t, 2, t.build(recipe).Version)
	source := gittest.New(t)
	latest := t.Spawn(api.Spawn{Template: recipe.Name, Repo: source.Dir, GitName: "Caller"})
	assert.Equal(t, "one\ntwo\nCaller", t.Sh(latest, "which-one; git status --porcelain; git config user.name"))
	assert.Equal(t, "one", t.Sh(t.Spawn(api.Spawn{Template: first.Ref()}), "which-one"))
}

func failedBuildSaysWhy(t *T) {
	recipe := api.Recipe{Name: uniqueName(), Setup: []string{"exit 7", "echo not reached"}}
	failed, err := t.tryBuild(recipe)
	assert.Contains(t, t.Refused(err, api.CodeInvalid, "setup"), "exited with 7")
	stdout, _ := t.logs(failed.Build, client.LogOptions{})
	assert.Empty(t, stdout)
	_, err = t.TrySpawn(api.Spawn{Template: recipe.Name}, client.SpawnOptions{})
	t.Refused(err, api.CodeConflict, "template")

	_, err = t.tryBuild(api.Recipe{Name: uniqueName(), Image: imagetest.NewRegistry(t).Address + "/missing:1"})
	assert.Contains(t, t.Refused(err, api.CodeNotFound, "image"), "missing")
}

func volumeOutlivesItsSandboxes(t *T) {
	t.SkipUnless(t.Node.Capabilities.Volumes && t.isConfined(), "volumes")
	name, source := uniqueName(), gittest.New(t)
	create := func() {
		_, err := t.Client.CreateVolume(t.ctx, "", api.NewVolume{Name: name})
		require.NoError(t, err)
	}
	create()
	writer := t.Spawn(api.Spawn{Repo: source.Dir, Volume: []string{name + ":/workspace/data"}})
	t.Sh(writer, "echo kept > data/file; echo work > result")
	t.Stop(writer)
	assert.Equal(t, "result", source.Git("diff", "--name-only", "HEAD", t.pull(writer, source)), "a volume is not the agent's work")

	reader := t.Spawn(api.Spawn{Volume: []string{name + ":/data:ro"}})
	assert.Equal(t, "kept", t.Sh(reader, "cat /data/file"))
	assert.NotZero(t, t.Try(reader, "touch /data/new").Code)
	assert.Contains(t, t.Refused(t.Client.RemoveVolume(t.ctx, "", name), api.CodeConflict, "name"), reader)

	t.Stop(reader)
	require.NoError(t, t.Client.RemoveVolume(t.ctx, "", name))
	create()
	assert.Empty(t, t.Sh(t.Spawn(api.Spawn{Volume: []string{name + ":/data"}}), "ls /data"))
}

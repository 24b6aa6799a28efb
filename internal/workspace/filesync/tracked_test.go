package filesync

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

// track makes dir a repository, if it is none, and adds paths whatever ignores them.
func track(t *testing.T, dir string, paths ...string) *gittest.Repo {
	repo := gittest.At(t, dir)
	repo.Git("init", "--template=")
	repo.Git(append([]string{"add", "-f", "--"}, paths...)...)
	return repo
}

// files is show without git's own.
func (r *rig) files(side int) string { return r.showFolder(r.path(side, ""), ".git", ignoreFile) }

func TestWhatTheUserTracksIsSynced(t *testing.T) {
	r := newRig(t)
	r.set(local, ".gitignore=*.log|build/ keep.log=1 x.log=2 build/a/keep=3 build/a/x=4 build/.gitignore=!*")
	track(t, r.config.Dir, "keep.log", "build/a/keep")
	r.sync()
	assert.Equal(t, "build/a/keep=3 keep.log=1", r.files(remote))

	r.set(local, "keep.log=11")
	r.set(remote, "build/a/keep=33 build/out=5")
	r.sync()
	assert.Equal(t, "build/a/keep=33 build/a/x=4 keep.log=11 x.log=2", r.files(local))
	assert.Equal(t, "build/a/keep=33 build/out=5 keep.log=11", r.files(remote))

	r.set(local, "build/a/keep=mine -keep.log")
	r.set(remote, "build/a/keep=theirs")
	r.sync()
	assert.Equal(t, "build/a/keep=mine build/a/keep~=theirs build/a/x=4 x.log=2", r.files(local))
	assert.Equal(t, "build/a/keep=mine build/a/keep~=theirs build/out=5", r.files(remote))
	assert.Zero(t, r.sync())
}

func TestTrackedFilesOfASubfolderAndASubmodule(t *testing.T) {
	r := newRig(t)
	require.NoError(t, os.WriteFile(filepath.Join(r.top, ".gitignore"), []byte("*.log\nvendor/\n"), 0o644))
	r.set(local, "keep.log=1 x.log=2 vendor/lib/code=3 vendor/lib/x=4")
	track(t, r.path(local, "vendor/lib"), "code").Git("commit", "-m", "code")
	track(t, r.top, "local/keep.log", "local/vendor/lib")
	r.sync()
	assert.Equal(t, "keep.log=1 vendor/lib/code=3", r.files(remote))
	r.set(remote, "keep.log=11 vendor/lib/code=33")
	r.sync()
	assert.Equal(t, "keep.log=11 vendor/lib/code=33 vendor/lib/x=4 x.log=2", r.files(local))
}

func TestWhatOnlyTheSandboxTracksTravelsOneWay(t *testing.T) {
	r := newRig(t)
	r.set(local, "a=1")
	require.NoError(t, os.WriteFile(r.config.IgnoreFile, []byte("build/"), 0o644))
	r.set(remote, "build/keep=1 build/out=2")
	track(t, r.path(remote, ""), "build/keep")
	r.sync()
	assert.Equal(t, "a=1 build/keep=1", r.files(local))
	r.set(remote, "build/keep=11")
	r.sync()
	assert.Equal(t, "a=1 build/keep=11", r.files(local))

	r.set(local, "build/keep=secret")
	report, err := r.try()
	require.NoError(t, err)
	require.Len(t, report.Problems, 1)
	assert.Contains(t, report.Problems[0].Reason, "git add -f")
	assert.Equal(t, "a=1 build/keep=11 build/out=2", r.files(remote))

	track(t, r.config.Dir, "build/keep")
	assert.Equal(t, []string{"build/keep"}, r.sync().Sent)
}

func TestTheSandboxCannotGetASecretByTrackingIt(t *testing.T) {
	for name, trick := range map[string]string{
		"its own version": "", "no file": "-.env -private", "folders": ".env/x=1 private/key/x=1 clone=1",
		"no rule": ".gitignore=", "no rule and no file": "-.gitignore -.env -private -clone", "a rule inside": "private/.gitignore=!*",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.set(local, ".gitignore=.env|private/|clone/ a=1 .env=secret private/key=secret private/other=secret clone/code=secret")
			track(t, r.path(local, "clone"), "code")
			track(t, r.config.Dir, "a")
			r.sync()
			before := r.files(local)
			r.set(remote, ".env=guess private/key=guess private/.gitignore= clone/code=guess")
			track(t, r.path(remote, ""), ".")
			r.set(remote, trick)
			for range 3 {
				_, err := r.try()
				require.NoError(t, err)
			}
			assert.NotContains(t, r.files(remote), "secret")
			assert.Equal(t, before, r.files(local))
		})
	}
}

func TestIndexesAreReadAsGitReadsThem(t *testing.T) {
	for name, c := range map[string]struct{ init, update string }{
		"plain": {"sha1", "--index-version=2"}, "compressed": {"sha1", "--index-version=4"}, "split": {"sha1", "--split-index"}, "sha256": {"sha256", "--split-index"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			repo := gittest.Folder(t)
			repo.Git("init", "--template=", "--object-format="+c.init)
			repo.Git("config", "splitIndex.maxPercentChange", "100")
			for index := range 300 {
				repo.Write(fmt.Sprint("d", index/150, "/", strings.Repeat("n", index%150), index), "")
			}
			repo.Write("z", "")
			repo.Git("add", ".")
			repo.Git("update-index", c.update)
			repo.Write("z", "changed", "intended", "", "added", "")
			repo.Git("add", "z", "added")
			repo.Git("add", "-N", "intended")
			repo.Git("rm", "-r", "--cached", "d0", "d1/n151")
			layout, _ := repositoryAt(repo.Dir)
			assert.ElementsMatch(t, strings.Fields(repo.Git("ls-files")), indexPaths(layout))

			whole := repo.Read(".git/index")
			for size := 0; size < len(whole); size += 1 + size/8 {
				repo.Write(".git/index", whole[:size])
				assert.NotContains(t, indexPaths(layout), "d1/n151")
			}
		})
	}
}

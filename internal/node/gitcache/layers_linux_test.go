package gitcache

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/workspace/git"
)

// mountScript lays things out as a sandbox has them, in namespaces of its own.
const mountScript = `set -e
mount -t overlay overlay -o "userxattr,lowerdir=$LOWER,upperdir=upper,workdir=work" merged
mount --bind "$STORE" store
mount -t tmpfs tmpfs /run
mkdir -p ` + git.StoreMount + `
mount --bind store ` + git.StoreMount + `
cd merged
exec unshare --map-user="$ID" --map-group="$ID" sh -ec "$SCRIPT"`

// mustBeClean fails if git would have to read a file: diff-files goes by stat data alone.
const mustBeClean = `git diff-files --exit-code --name-only
test -z "$(find . -name .git -prune -o ! -type d -newer .git/index -print)"
test -z "$(git status --porcelain)"
test "$(git write-tree)" = "$(git rev-parse HEAD^{tree})"
`

func mountAndRun(t testing.TB, store string, layers []string, script string) (string, error) {
	dir := t.TempDir()
	for _, name := range []string{"upper", "work", "merged", "store"} {
		require.NoError(t, os.Mkdir(filepath.Join(dir, name), 0o755))
	}
	// The overlay leaves a folder of mode 0 there.
	defer func() { _ = os.Chmod(filepath.Join(dir, "work", "work"), 0o700) }()
	cmd := exec.Command("unshare", "--map-root-user", "--mount", "sh", "-c", mountScript)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "LOWER="+strings.Join(layers, ":"), "STORE="+store, "SCRIPT="+script, "ID="+strconv.Itoa(sandboxUser),
		"GIT_AUTHOR_NAME=Agent", "GIT_COMMITTER_NAME=Agent", "EMAIL=agent@example.com")
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (f fixture) inSandbox(k *Checkout, branch, script string) string {
	f.t.Helper()
	_, err := mountAndRun(f.t, f.t.TempDir(), []string{f.t.TempDir()}, "true")
	hosttest.Require(f.t, err == nil, "overlayfs in a user namespace", "use Linux 5.11 or later with util-linux 2.35, and allow unprivileged user namespaces")
	top := f.t.TempDir()
	require.NoError(f.t, k.BranchLayer(top, branch))
	output, err := mountAndRun(f.t, k.Store(), append([]string{top}, f.layers(k)...), mustBeClean+script)
	require.NoError(f.t, err, output)
	return output
}

func TestGitWorksOnTheLayers(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.Symlink("link", "README.md")
	source.WriteScript("run", "echo ran")
	source.AddSubmodule(gittest.New(t), "lib")
	k := f.resolve(source.Dir, "")
	for _, branch := range []string{"godel/sb", "main", "main/below"} {
		output := f.inSandbox(k, branch, "./run; git -C lib diff-files; echo more >>link; git commit -qam more; git gc -q; git branch --show-current; git rev-parse HEAD~")
		assert.Equal(t, "ran\n"+branch+"\n"+k.Commit(), output)
	}
}

func TestANewCommitIsADelta(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.AddSubmodule(gittest.New(t), "lib")
	source.Commit("gone/deep/file", "1", "some/gone", "1", "some/kept", "1", "to-dir", "1", "to-file/file", "1", "mode", "#!/bin/sh\n\n")
	full := f.layers(f.resolve(source.Dir, ""))

	source.Remove("gone", "some/gone", "to-dir", "to-file")
	source.WriteScript("mode", "")
	source.Commit("README.md", "changed", "to-dir/file", "2", "to-file", "2", "new/file", "2")
	k := f.resolve(source.Dir, "")
	const list = `find . -name .git -prune -o -printf '%p %y %m\n' | sort; cat README.md to-file`
	want := exec.Command("sh", "-c", list)
	want.Dir = f.write(k).Dir
	require.NoError(t, os.Chmod(want.Dir, 0o755))
	listing, err := want.Output()
	require.NoError(t, err)
	assert.Equal(t, string(listing), f.inSandbox(k, "b", list))
	layers := f.layers(k)
	require.Len(t, layers, 3)
	assert.Equal(t, full[1], layers[2])
	assert.NoFileExists(t, filepath.Join(layers[1], "src/main.go"))

	source.Commit(".gitattributes", "*.go eol=crlf\n")
	k = f.resolve(source.Dir, "")
	assert.Len(t, f.layers(k), 2)
	assert.Equal(t, "14 src/main.go", f.inSandbox(k, "b", "wc -c src/main.go"))
}

func TestADeltasIndexIsThatOfItsCommit(t *testing.T) {
	t.Parallel()
	for _, format := range []string{"sha1", "sha256"} {
		source, f := gittest.New(t, "--object-format="+format), newFixture(t)
		source.Commit("deep/.gitattributes", "*.txt eol=crlf\n", "deep/er/a.txt", "1\n", "a/b", "1", "a.b", "1", "odd\n name/file", "1", "swap/file", "1")
		f.layers(f.resolve(source.Dir, ""))
		for _, step := range []struct{ remove, write []string }{
			{},
			{remove: []string{"a"}},
			{remove: []string{"swap"}, write: []string{"swap", "2", "!first", "2", "~last", "2", "a-b", "2", "a/c/d", "2", "deep/er/a.txt", "2\n"}},
		} {
			source.Remove(step.remove...)
			source.Commit(step.write...)
			k := f.resolve(source.Dir, "")
			require.Len(t, f.layers(k), 3)
			assert.Equal(t, source.Git("ls-files", "--stage")+"\n3", f.inSandbox(k, "b", "git fsck --no-dangling; git ls-files --stage; wc -c <deep/er/a.txt"))
		}
	}
}

func TestASmallCommitListsNoWholeTree(t *testing.T) {
	source, f := gittest.New(t), newFixture(t)
	source.Commit(".gitattributes", "*.go text\n")
	f.inSandbox(f.resolve(source.Dir, ""), "b", "true")
	source.Commit("README.md", "changed")
	commands := spyOnGit(t)
	f.layers(f.resolve(source.Dir, ""))
	assert.NotRegexp(t, "git (fetch|ls-tree|read-tree|check-attr)", commands())
}

func TestLFSInADelta(t *testing.T) {
	t.Parallel()
	source, f := gittest.New(t), newFixture(t)
	source.TrackLFS("*.bin")
	source.Commit("a.bin", "kept ", "b.bin", "old")
	f.layers(f.resolve(source.Dir, ""))
	source.Commit("b.bin", "new")
	k := f.resolve(source.Dir, "")
	assert.Equal(t, "kept new", f.inSandbox(k, "b", "cat a.bin b.bin"))
	assert.Len(t, f.layers(k), 3)
}

func TestModesAndOwnersDoNotDependOnTheHost(t *testing.T) {
	source := gittest.New(t)
	source.TrackLFS("*.bin")
	source.Commit("a.bin", "large")
	defer syscall.Umask(syscall.Umask(0o077))
	options := Options{Dir: filepath.Join(t.TempDir(), "cache"), Owner: -1, SeenAs: sandboxUser}
	owner := os.Geteuid()
	if owner == 0 {
		owner, options.Owner = 4242, 4242
	}
	cache, err := Open(options)
	require.NoError(t, err)
	f, top := fixture{cache, t}, t.TempDir()
	f.layers(f.resolve(source.Dir, ""))
	source.Commit("README.md", "changed")
	k := f.resolve(source.Dir, "")
	require.NoError(t, k.BranchLayer(top, "godel/sb"))
	for _, root := range append(f.layers(k), top, k.Store()) {
		require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			require.NoError(t, err)
			want := fs.FileMode(0o644)
			if info.IsDir() {
				want = 0o755
			}
			assert.Equal(t, want, info.Mode().Perm()|0o200, path)
			if root != k.Store() {
				assert.EqualValues(t, owner, info.Sys().(*syscall.Stat_t).Uid, path)
			}
			return nil
		}))
	}
}

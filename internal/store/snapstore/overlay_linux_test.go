package snapstore

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/testkit/hosttest"
)

const sandboxID = 54321

// mountDetached returns a path to a mount that is in no namespace, and goes with the test.
func mountDetached(t testing.TB, kind string, options ...string) string {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	hosttest.Require(t, err == nil, "the right to mount "+kind, "run the tests as root")
	defer unix.Close(context)
	for _, option := range options {
		if key, value, valued := strings.Cut(option, "="); valued {
			require.NoError(t, unix.FsconfigSetString(context, key, value), option)
		} else {
			require.NoError(t, unix.FsconfigSetFlag(context, key), option)
		}
	}
	require.NoError(t, unix.FsconfigCreate(context))
	mount, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(func() { unix.Close(mount) })
	return fmt.Sprintf("/proc/self/fd/%d", mount)
}

// mount makes an overlay as a sandbox gets it.
func (f *fixture) mount(lower ...string) (merged string, folder Folder) {
	folder = Folder{Path: workspace, Dir: tempDir(f), Lower: lower, Overlay: true}
	var short []string
	for _, dir := range lower {
		descriptor, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		require.NoError(f, err)
		defer unix.Close(descriptor)
		short = append(short, fmt.Sprintf("/proc/self/fd/%d", descriptor))
	}
	marking := "redirect_dir=on"
	if f.owner < 0 {
		marking = "userxattr"
	}
	return mountDetached(f, "overlay", marking, "upperdir="+folder.Dir, "workdir="+tempDir(f), "lowerdir="+strings.Join(short, ":"),
		"index=off", "metacopy=off", "volatile"), folder
}

// shown leaves out the root, whose mode and time are the upper folder's.
func shown(t require.TestingT, dir string) map[string]string {
	described := describe(t, dir, false)
	delete(described, ".")
	return described
}

func bothKinds(t *testing.T, test func(t *testing.T, owner int)) {
	hosttest.Require(t, os.Geteuid() == 0, "the right to mount overlays", "run the tests as root")
	t.Run("root", func(t *testing.T) { test(t, sandboxID) })
	t.Run("userxattr", func(t *testing.T) { test(t, -1) })
}

func makeSocket(path string) error { return unix.Mknod(path, unix.S_IFSOCK|0o600, 0) }

func TestOverlayChangesSurvive(t *testing.T) {
	bothKinds(t, func(t *testing.T, owner int) {
		f := openFixture(t, tempDir(t), tempDir(t), owner)
		base := files{"gone": "1", "kept": noise(1, 5000), "socket": "2", "emptied/old": "3", "from/deep/file": noise(2, 900), "from/gone": "4"}.dir(t)
		merged, folder := f.mount(base)
		require.NoError(t, errors.Join(
			os.Remove(merged+"/gone"), os.Remove(merged+"/socket"), makeSocket(merged+"/socket"),
			os.RemoveAll(merged+"/emptied"), os.Mkdir(merged+"/emptied", 0o750), os.Remove(merged+"/from/gone"),
			os.Mkdir(merged+"/new", 0o755), makeSocket(merged+"/new/socket"),
			// Not the overlay's own mark, though it has its name.
			unix.Setxattr(merged+"/from", "user.overlay.opaque", []byte("y"), 0),
		))
		if owner >= 0 {
			require.NoError(t, os.Rename(merged+"/from", merged+"/new/to"))
			require.NoError(t, os.Rename(merged+"/new/to/deep", merged+"/new/to/deeper"))
		}
		f.capture("s", folder)
		require.Equal(t, shown(t, merged), shown(t, f.restore("s")))

		other := f.elsewhere()
		layers := other.layers("s")
		again, _ := other.mount(layers...)
		require.Equal(t, shown(t, merged), shown(t, again))
		info, err := os.Lstat(again + "/kept")
		require.NoError(t, err)
		require.EqualValues(t, max(owner, 0), info.Sys().(*syscall.Stat_t).Uid)

		// The layers outlive the snapshot, and are then read back.
		other.collect()
		_, folder = other.mount(layers...)
		other.capture("later", folder)
		require.Equal(t, shown(t, merged), shown(t, f.restore("later")))
		require.Equal(t, 1, f.tree("later").Base)
	})
}

func TestSquashingKeepsTheDeletedHidden(t *testing.T) {
	bothKinds(t, func(t *testing.T, owner int) {
		f := openFixture(t, tempDir(t), tempDir(t), owner)
		merged, folder := f.mount(files{"remade/old": "1", "gone": "2"}.dir(t))
		for round := range maxLayers + 1 {
			switch round {
			case 0:
				require.NoError(t, errors.Join(os.RemoveAll(merged+"/remade"), os.Remove(merged+"/gone")))
			case 1:
				// Without the overlay's help: it would mark the folder opaque.
				files{"remade/new": "3", "added/brief": "4"}.in(t, folder.Dir)
			case 2:
				require.NoError(t, os.Remove(merged+"/added/brief"))
			default:
				files{"latest": fmt.Sprint(round)}.in(t, merged)
			}
			id := fmt.Sprint(round)
			f.capture(id, folder)
			merged, folder = f.mount(f.layers(id)...)
		}
		require.Len(t, folder.Lower, 2)
		require.Equal(t, []string{"added", "latest", "remade", "remade/new"}, slices.Sorted(maps.Keys(shown(t, merged))))
	})
}

func TestTheSameLayerTwiceMounts(t *testing.T) {
	bothKinds(t, func(t *testing.T, owner int) {
		f := openFixture(t, tempDir(t), tempDir(t), owner)
		f.capture("s", plain(files{"a": "1"}.dir(t)))
		dirs, err := f.Layers(t.Context(), team, "", slices.Repeat(f.tree("s").Layers, 2))
		require.NoError(t, err)
		merged, _ := f.mount(dirs...)
		require.Equal(t, "1", read(t, merged, "a"))
	})
}

// pick draws evenly, where rapid would favour the first.
func pick[T any](t *rapid.T, label string, from []T) T {
	picked := from[rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 1)).IntN(len(from))]
	t.Log(label, picked)
	return picked
}

// edit makes one random change. The kernel may refuse it, as it may a sandbox's.
func edit(t *rapid.T, root string) {
	existing := slices.Sorted(maps.Keys(describe(t, root, false)))
	// No link points at a name that is there, so none leads an edit out of the tree.
	old := filepath.Join(root, pick(t, "old", existing))
	parents := slices.DeleteFunc(existing, func(name string) bool {
		info, err := os.Lstat(root + "/" + name)
		return err != nil || !info.IsDir()
	})
	fresh := filepath.Join(root, pick(t, "parent", parents), rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name"))
	content := []byte(noise(rapid.IntRange(0, 1000).Draw(t, "seed"), rapid.SampledFrom([]int{0, 9, 300, 9000}).Draw(t, "size")))
	write := func(path string, flags int) error {
		if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
			return nil
		}
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flags, 0o644)
		if err != nil {
			return err
		}
		_, err = file.Write(content)
		return errors.Join(err, file.Close())
	}
	remove := func(path string) error {
		if path == root {
			return nil
		}
		return os.RemoveAll(path)
	}
	move := func() error { return unix.Rename(old, fresh) }
	edits := map[string]func() error{
		"create":    func() error { return write(fresh, os.O_TRUNC) },
		"append":    func() error { return write(old, os.O_APPEND) },
		"overwrite": func() error { return write(old, 0) },
		"extend":    func() error { return os.Truncate(old, 100_000) },
		"mkdir":     func() error { return os.MkdirAll(fresh+"/a", 0o755) },
		"remove":    func() error { return remove(old) },
		"replace":   func() error { return errors.Join(remove(old), os.Mkdir(old, 0o711)) },
		"socket":    func() error { return errors.Join(remove(fresh), makeSocket(fresh)) },
		"move":      move,
		"move over": func() error { return errors.Join(remove(fresh), move()) },
		"move dir": func() error {
			return unix.Rename(filepath.Join(root, pick(t, "dir", parents)), fresh+"2")
		},
		"link":    func() error { return os.Link(old, fresh) },
		"symlink": func() error { return os.Symlink("nowhere/at/all", fresh) },
		"fifo":    func() error { return unix.Mkfifo(fresh, 0o640) },
		"chmod":   func() error { return os.Chmod(old, 0o500) },
		"touch":   func() error { return os.Chtimes(old, time.Time{}, time.Unix(1e9, 7)) },
		"xattr":   func() error { return unix.Lsetxattr(old, "user.note", content[:min(len(content), 20)], 0) },
	}
	_ = edits[pick(t, "edit", slices.Sorted(maps.Keys(edits)))]()
}

// trial ends a test's mounts and folders with each of a property's cases.
type trial struct {
	testing.TB
	current *rapid.T
	root    string
}

func (t trial) Cleanup(clean func())              { t.current.Cleanup(clean) }
func (t trial) Errorf(format string, args ...any) { t.current.Errorf(format, args...) }
func (t trial) FailNow()                          { t.current.FailNow() }

func (t trial) TempDir() string {
	dir, err := os.MkdirTemp(t.root, "")
	require.NoError(t, err)
	return dir
}

func TestRandomEditsSurviveManyRounds(t *testing.T) {
	bothKinds(t, func(outer *testing.T, owner int) {
		memory := mountDetached(outer, "tmpfs")
		if unix.Setxattr(memory, "user.probe", nil, 0) != nil {
			memory = outer.TempDir()
		}
		rapid.Check(outer, func(r *rapid.T) {
			t := trial{outer, r, memory}
			f := openFixture(t, tempDir(t), tempDir(t), owner)
			merged, folder := f.mount(files{"a/a/a": noise(1, 700), "a/a/b": "2", "a/b/c/a": "3", "b/a": noise(4, 200), "c": "5"}.dir(t))
			for round := range 9 {
				for range rapid.IntRange(1, 6).Draw(r, "edits") {
					edit(r, merged)
				}
				id := fmt.Sprint("round", round)
				f.capture(id, folder)
				expected, tree := shown(r, merged), f.tree(id)
				require.Equal(r, 1, tree.Base)
				require.LessOrEqual(r, len(tree.Layers), 1+maxLayers)
				switch rapid.IntRange(0, 9).Draw(r, "next") {
				case 9:
					require.Equal(r, expected, shown(r, f.restore(id)))
					f.collect()
					continue
				case 8:
					f = f.elsewhere()
				case 7:
					f.collect(id)
				}
				merged, folder = f.mount(f.layers(id)...)
				require.Equal(r, expected, shown(r, merged))
			}
		})
	})
}

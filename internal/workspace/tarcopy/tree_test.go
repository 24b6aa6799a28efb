package tarcopy_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

// scratch is t.TempDir for trees with read-only directories.
func scratch(t *testing.T) string {
	folder := t.TempDir()
	t.Cleanup(func() {
		_ = filepath.WalkDir(folder, func(path string, entry fs.DirEntry, _ error) error {
			if entry.IsDir() {
				return os.Chmod(path, 0o700)
			}
			return nil
		})
	})
	return folder
}

func write(t *testing.T, path, content string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

// describe returns all that a copy must keep, by relative path.
func describe(t *testing.T, root string) map[string]string {
	t.Helper()
	described := map[string]string{}
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		content, _ := os.Readlink(path)
		if info.Mode().IsRegular() {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			content = string(data)
		}
		name, err := filepath.Rel(root, path)
		described[name] = fmt.Sprint(info.Mode(), info.ModTime().UnixNano(), content)
		return err
	}))
	return described
}

func names(t *testing.T, root string) []string {
	t.Helper()
	described := describe(t, root)
	delete(described, ".")
	return slices.Sorted(maps.Keys(described))
}

func pack(t *testing.T, path string) *bytes.Buffer {
	t.Helper()
	var archive bytes.Buffer
	require.NoError(t, tarcopy.Pack(&archive, path))
	return &archive
}

// archiveOf makes an archive of "dir/", "file", "symlink -> target" and "hard => target".
func archiveOf(t *testing.T, entries ...string) *bytes.Buffer {
	t.Helper()
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Mode: 0o755, Typeflag: tar.TypeReg}
		if name, target, found := strings.Cut(entry, " -> "); found {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeSymlink
		} else if name, target, found := strings.Cut(entry, " => "); found {
			header.Name, header.Linkname, header.Typeflag = name, target, tar.TypeLink
		} else if strings.HasSuffix(entry, "/") {
			header.Typeflag = tar.TypeDir
		}
		require.NoError(t, writer.WriteHeader(header))
	}
	require.NoError(t, writer.Close())
	return &archive
}

func TestCopyKeepsEverything(t *testing.T) {
	source := scratch(t) + "/source"
	odd := []string{"new\nline", "-dash", strings.Repeat("long", 60) + "/" + strings.Repeat("é", 120), "locked/file"}
	if runtime.GOOS == "linux" {
		odd = append(odd, "\xff\xfe")
	}
	for _, name := range odd {
		write(t, source+"/"+name, name)
	}
	require.NoError(t, os.Mkdir(source+"/empty", 0o710))
	require.NoError(t, os.Symlink("/absent/../target", source+"/link"))
	require.NoError(t, os.Chmod(source+"/-dash", 0o751))
	require.NoError(t, os.Chtimes(source+"/locked", time.Time{}, time.Unix(1e9, 1000)))
	require.NoError(t, os.Chmod(source+"/locked", 0o555))
	require.NoError(t, os.Chmod(source, 0o550))
	want := describe(t, source)

	missing := scratch(t) + "/parent/copy"
	require.NoError(t, tarcopy.UnpackAs(pack(t, source), missing, "source"))
	assert.Equal(t, want, describe(t, missing))

	missing = scratch(t) + "/copy"
	require.NoError(t, tarcopy.UnpackAs(pack(t, source+"/."), missing, "."))
	assert.Equal(t, want, describe(t, missing))

	existing := scratch(t)
	for range 2 {
		require.NoError(t, tarcopy.Unpack(pack(t, source), existing))
		assert.Equal(t, want, describe(t, existing+"/source"))
	}

	existing = scratch(t)
	require.NoError(t, os.Chmod(existing, 0o711))
	require.NoError(t, tarcopy.Unpack(pack(t, source+"/."), existing))
	got := describe(t, existing)
	assert.Contains(t, got["."], "drwx--x--x")
	got["."] = want["."]
	assert.Equal(t, want, got)
}

func TestSpecialFilesAndSetuidAreLeftOut(t *testing.T) {
	source, destination := t.TempDir(), t.TempDir()
	write(t, source+"/program", "")
	require.NoError(t, os.Chmod(source+"/program", 0o755|fs.ModeSetuid))
	require.NoError(t, syscall.Mkfifo(source+"/fifo", 0o600))
	require.NoError(t, tarcopy.Unpack(pack(t, source+"/."), destination))
	assert.Equal(t, []string{"program"}, names(t, destination))
	assert.Contains(t, describe(t, destination)["program"], "-rwxr-xr-x")
}

func TestDestinations(t *testing.T) {
	for _, test := range []struct {
		archive     []string
		destination string
		want        []string
	}{
		{[]string{"a"}, "new", []string{"file", "new"}},
		{[]string{"a"}, "new/", []string{"file", "new", "new/a"}},
		{[]string{"a"}, "file", []string{"file"}},
		{[]string{"a -> /"}, "new", []string{"file", "new"}},
		{[]string{"a/b"}, "new", []string{"file", "new", "new/b"}},
		{[]string{"./a"}, "new", []string{"file", "new", "new/a"}},
		{[]string{"a", "b/c"}, "new", []string{"file", "new", "new/a", "new/b", "new/b/c"}},
		{[]string{"a", "b => a", "b => a"}, ".", []string{"a", "b", "file"}},
		{[]string{"a/"}, "file", nil},
		{[]string{"file/"}, ".", nil},
	} {
		folder := t.TempDir()
		write(t, folder+"/file", "old")
		err := tarcopy.Unpack(archiveOf(t, test.archive...), folder+"/"+test.destination)
		if test.want == nil {
			assert.True(t, api.HasCode(err, api.CodeInvalid), "%v: %v", test, err)
			test.want = []string{"file"}
		} else {
			require.NoError(t, err, test)
		}
		assert.Equal(t, test.want, names(t, folder), test)
	}
}

func TestHostileArchivesTouchOnlyTheirTopEntry(t *testing.T) {
	folder := t.TempDir()
	write(t, folder+"/outside/file", "outside")
	write(t, folder+"/destination/neighbour/file", "neighbour")
	outside, neighbour := describe(t, folder+"/outside"), describe(t, folder+"/destination/neighbour")
	for _, entries := range [][]string{
		{},
		{"neighbour/file"},
		{"./neighbour/file"},
		{"top/", "neighbour/file"},
		{"top/../neighbour/file"},
		{"../outside/file"},
		{folder + "/outside/file"},
		{"top -> " + folder + "/outside", "top/file"},
		{"top -> neighbour", "top/file"},
		{"top -> neighbour", "top/"},
		{"top/link -> ../neighbour", "top/link/file"},
		{"top/sub/", "top/sub -> ../neighbour"},
		{"top/hard => neighbour/file"},
		{"top/hard => ../outside/file"},
		{"top/link -> ../neighbour", "top/hard => top/link/file"},
	} {
		for _, destination := range []string{"/destination", "/destination/missing"} {
			err := tarcopy.UnpackAs(archiveOf(t, entries...), folder+destination, "top")
			assert.True(t, api.HasCode(err, api.CodeInvalid), "%q: %v", entries, err)
			require.NoError(t, os.RemoveAll(folder+"/destination/top"))
		}
	}
	// A file replaces a symlink instead of being written through it.
	require.NoError(t, tarcopy.Unpack(archiveOf(t, "top -> neighbour/file", "top"), folder+"/destination"))

	assert.Equal(t, outside, describe(t, folder+"/outside"))
	assert.Equal(t, neighbour, describe(t, folder+"/destination/neighbour"))
	assert.Equal(t, []string{"neighbour", "neighbour/file", "top"}, names(t, folder+"/destination"))
}

func TestTruncatedArchiveIsAnErrorAndSparesTheOldFile(t *testing.T) {
	source, folder := t.TempDir()+"/file", t.TempDir()
	content := strings.Repeat("new", 1000)
	write(t, source, content)
	whole := pack(t, source).Bytes()
	for size := 0; size < len(whole); size += 256 {
		for _, destination := range []string{folder, folder + "/file"} {
			write(t, folder+"/file", "old")
			err := tarcopy.Unpack(bytes.NewReader(whole[:size]), destination)
			require.ErrorContains(t, err, "truncated", size)
			assert.Equal(t, []string{"file"}, names(t, folder))
			got, err := os.ReadFile(folder + "/file")
			require.NoError(t, err)
			assert.Contains(t, []string{"old", content}, string(got))
		}
	}
}

// resizing changes a file's size once the archive has begun.
type resizing struct {
	archive bytes.Buffer
	path    string
	size    int64
}

func (r *resizing) Write(data []byte) (int, error) {
	if err := os.Truncate(r.path, r.size); err != nil {
		return 0, err
	}
	return r.archive.Write(data)
}

func TestFileThatChangesSizeLeavesTheArchiveWhole(t *testing.T) {
	for _, size := range []int64{10, 2 << 20} {
		source, destination := t.TempDir(), t.TempDir()
		write(t, source+"/a", strings.Repeat("a", 1<<20))
		write(t, source+"/b", "b")
		to := &resizing{path: source + "/a", size: size}
		require.NoError(t, tarcopy.Pack(to, source+"/."))
		require.NoError(t, tarcopy.Unpack(&to.archive, destination))
		assert.Equal(t, describe(t, source+"/b"), describe(t, destination+"/b"))
	}
}

func TestPackFiles(t *testing.T) {
	source, destination := t.TempDir(), t.TempDir()
	write(t, source+"/a/wanted", "")
	write(t, source+"/a/other", "")
	require.NoError(t, os.Symlink("/absent", source+"/link"))
	var archive bytes.Buffer
	require.NoError(t, tarcopy.PackFiles(&archive, source, []string{"a/wanted", "link", "absent", "a"}, time.Time{}))
	require.NoError(t, tarcopy.UnpackAs(&archive, destination, "."))
	assert.Equal(t, []string{"a", "a/wanted", "link"}, names(t, destination))
	require.Error(t, tarcopy.PackFiles(&archive, source, []string{"../escape"}, time.Time{}))
}

func TestTopName(t *testing.T) {
	for path, want := range map[string]string{"a/b": "b", "a/b/": "b", "a/.": ".", "a/./": ".", "a/..": ".", "/": ".", "": "."} {
		assert.Equal(t, want, tarcopy.TopName(path), path)
	}
}

// Package imagetest builds small, runnable container images from the host's own programs, and
// serves them from a registry on loopback.
package imagetest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// Layer maps paths, without a leading slash, to files. The folders above them are implied.
type Layer map[string]File

// File is a symbolic link if it has a Link, and a folder if its Mode says so.
type File struct {
	Content string
	// Mode is 0o644 if it is 0.
	Mode fs.FileMode
	Link string
	// User and Group own it in an archive.
	User, Group int
}

// Folder is an empty folder.
var Folder = File{Mode: fs.ModeDir | 0o755}

// Programs are in every Base's /bin.
var Programs = []string{"sh", "cat", "chmod", "chown", "env", "head", "id", "ln", "ls", "mkdir", "mv", "rm", "sleep", "stat", "touch"}

// Base is a root with Programs and the extra ones, and no git. Its users are root, and app (1234,
// of the group staff, 50, at home in /home/app).
func Base(t testing.TB, extra ...string) Layer {
	t.Helper()
	hosttest.Require(t, runtime.GOOS == "linux", "Linux programs", "run the tests on Linux")
	hosttest.RequireProgram(t, "ldd", "libc-bin")
	layer := Layer{
		"etc/passwd":     {Content: "root:x:0:0:root:/root:/bin/sh\napp:x:1234:50::/home/app:/bin/sh\n"},
		"etc/group":      {Content: "root:x:0:\nstaff:x:50:\n"},
		"etc/os-release": {Content: "ID=imagetest\n"},
		"root":           Folder, "home/app": {Mode: Folder.Mode, User: 1234, Group: 50},
	}
	add := func(name, source string) {
		content, err := os.ReadFile(source)
		require.NoError(t, err)
		layer[name] = File{Content: string(content), Mode: 0o755}
	}
	var sources []string
	for _, program := range slices.Concat(Programs, extra) {
		hosttest.RequireProgram(t, program, program)
		source, _ := exec.LookPath(program)
		add("bin/"+program, source)
		sources = append(sources, source)
	}
	// A static program makes ldd fail, and needs nothing.
	listing, _ := exec.Command("ldd", sources...).Output()
	for word := range strings.FieldsSeq(string(listing)) {
		if name, absolute := strings.CutPrefix(word, "/"); absolute && !strings.HasSuffix(word, ":") && layer[name].Content == "" {
			add(name, word)
		}
	}
	return layer
}

// With returns a copy that also has the other's files.
func (l Layer) With(other Layer) Layer {
	joined := maps.Clone(l)
	maps.Copy(joined, other)
	return joined
}

// complete returns the layer with its implied folders and modes, and its names with parents first.
func (l Layer) complete() (Layer, []string) {
	all := Layer{}
	for name, file := range l {
		file.Mode = cmp.Or(file.Mode, 0o644)
		all[name] = file
		for dir := path.Dir(name); dir != "." && dir != "/"; dir = path.Dir(dir) {
			if _, listed := l[dir]; !listed {
				all[dir] = Folder
			}
		}
	}
	return all, slices.Sorted(maps.Keys(all))
}

// Tar is the layer as an uncompressed archive.
func (l Layer) Tar(t testing.TB) []byte {
	t.Helper()
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	all, names := l.complete()
	for _, name := range names {
		file := all[name]
		header := &tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: int64(file.Mode.Perm()), Size: int64(len(file.Content)), Uid: file.User, Gid: file.Group}
		if file.Mode&fs.ModeSetuid != 0 {
			header.Mode |= 0o4000
		}
		if file.Link != "" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, file.Link
		} else if file.Mode.IsDir() {
			header.Typeflag, header.Name = tar.TypeDir, name+"/"
		}
		require.NoError(t, writer.WriteHeader(header))
		_, err := writer.Write([]byte(file.Content))
		require.NoError(t, err)
	}
	require.NoError(t, writer.Close())
	return archive.Bytes()
}

// Write puts the files, as they are, into dir and gives them to owner, unless that is -1.
func (l Layer) Write(dir string, owner int) error {
	all, names := l.complete()
	errs := []error{os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o755), os.Chown(dir, owner, owner)}
	for _, name := range names {
		switch file, target := all[name], filepath.Join(dir, name); {
		case file.Link != "":
			errs = append(errs, os.Symlink(file.Link, target))
		case file.Mode.IsDir():
			errs = append(errs, os.Mkdir(target, 0o755))
		default:
			errs = append(errs, os.WriteFile(target, []byte(file.Content), 0o644))
		}
	}
	for _, name := range slices.Backward(names) {
		target := filepath.Join(dir, name)
		if errs = append(errs, os.Lchown(target, owner, owner)); all[name].Link == "" {
			errs = append(errs, os.Chmod(target, all[name].Mode))
		}
	}
	return errors.Join(errs...)
}

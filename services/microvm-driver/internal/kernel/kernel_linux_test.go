package kernel

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// prepare checks that source gives the fake kernel.
func prepare(t *testing.T, dir, source string) Kernel {
	require.NoError(t, Prepare(t.Context(), dir, source, nil))
	kernel, err := Open(dir)
	require.NoError(t, err)
	require.Equal(t, fakeRelease, kernel.Release)
	image, err := os.ReadFile(kernel.Image)
	require.NoError(t, err)
	require.Equal(t, fakeImage, image)
	var order []string
	for _, path := range kernel.Modules {
		order = append(order, filepath.Base(path))
	}
	require.Equal(t, fakeOrder, order)
	return kernel
}

func TestEveryPackingGivesTheSameKernel(t *testing.T) {
	image, _ := fakeTree(t, t.TempDir(), "lib", "")
	put(t, image, fakeImage)
	plain := prepare(t, t.TempDir(), image)
	for imageMethod, moduleMethod := range map[string]string{"gz": "gz", "xz": "xz", "lz4": "", "zst": "zst"} {
		t.Run(imageMethod, func(t *testing.T) {
			image, _ := fakeTree(t, t.TempDir(), "usr/lib", moduleMethod)
			put(t, image, fakeBzImage(t, imageMethod))
			require.Equal(t, plain.Digest, prepare(t, t.TempDir(), image).Digest)
		})
	}
}

func TestPrepareFromAPackage(t *testing.T) {
	root := t.TempDir()
	fakeTree(t, root, "lib", "")
	prepare(t, filepath.Join(t.TempDir(), "new/kernel"), fakePackage(t, root))
}

func TestDownload(t *testing.T) {
	hosttest.Require(t, runtime.GOARCH == "amd64", "an x86-64 host", "other kernels are not downloaded")
	root, programs := t.TempDir(), t.TempDir()
	fakeTree(t, root, "lib", "")
	log := filepath.Join(programs, "log")
	record := "#!/bin/sh\necho \"$@\" >>" + log + "\n"
	put(t, filepath.Join(programs, "apt-cache"), []byte(record+"echo \"$2\n  Depends: linux-image-"+fakeRelease+"\"\n"))
	put(t, filepath.Join(programs, "apt-get"), []byte(record+"cp "+fakePackage(t, root)+" $2.deb\n"))
	t.Setenv("PATH", programs+":"+os.Getenv("PATH"))
	defer func(path string) { osRelease = path }(osRelease)
	osRelease = filepath.Join(programs, "os-release")

	for id, calls := range map[string]string{
		"debian": "depends linux-image-cloud-amd64\ndownload linux-image-6.1.0-1-fake\n",
		"ubuntu": "depends linux-image-virtual\ndownload linux-image-6.1.0-1-fake\ndownload linux-modules-6.1.0-1-fake\n",
	} {
		put(t, log, nil)
		put(t, osRelease, []byte("VERSION_ID=1\nID="+id+"\n"))
		prepare(t, t.TempDir(), "")
		logged, err := os.ReadFile(log)
		require.NoError(t, err)
		require.Equal(t, calls, string(logged))
	}
	put(t, osRelease, []byte("ID=fedora\n"))
	require.ErrorContains(t, Prepare(t.Context(), t.TempDir(), "", nil), "give a source")
}

func TestOnlySuccessReplacesAKernel(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "kernel")
	image, modules := fakeTree(t, t.TempDir(), "lib", "")
	first := prepare(t, dir, image)
	put(t, filepath.Join(modules, "kernel/overlay.ko"), fakeModule(t, "version=2"))
	second := prepare(t, dir, image)
	require.NotEqual(t, first.Digest, second.Digest)

	refused := func(reason string) {
		require.ErrorContains(t, Prepare(t.Context(), dir, image, nil), reason)
		kept, err := Open(dir)
		require.NoError(t, err)
		require.Equal(t, second, kept)
		siblings, _ := os.ReadDir(filepath.Dir(dir))
		require.Len(t, siblings, 1)
	}
	require.NoError(t, os.Remove(filepath.Join(modules, "kernel/libcrc32c.ko")))
	refused("the module libcrc32c is missing")
	require.NoError(t, os.RemoveAll(modules))
	refused("the modules of the kernel " + fakeRelease)
	put(t, image, fakeBzImage(t, "gz")[:1600])
	refused("cut short")
	put(t, image, fakeBzImage(t, ""))
	refused("none of gzip")
	put(t, image, []byte("text"))
	refused("neither an ELF file nor")
}

func TestPrepareSparesOtherFiles(t *testing.T) {
	root := t.TempDir()
	image, _ := fakeTree(t, root, "lib", "")
	require.ErrorContains(t, Prepare(t.Context(), root, image, nil), "choose another folder")
	require.FileExists(t, image)
}

func TestOpenRefuses(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "kernel")
	_, err := Open(dir)
	require.ErrorIs(t, err, fs.ErrNotExist)
	put(t, filepath.Join(dir, "kernel.json"), []byte(`{"format": 2}`))
	_, err = Open(dir)
	require.ErrorContains(t, err, "prepare the kernel again")
}

func TestInitramfs(t *testing.T) {
	dir := t.TempDir()
	kernel := Kernel{Modules: []string{filepath.Join(dir, "z.ko"), filepath.Join(dir, "ab.ko")}}
	put(t, kernel.Modules[0], []byte("first"))
	put(t, kernel.Modules[1], []byte("second"))
	put(t, filepath.Join(dir, "guest"), []byte("program"))
	var archive bytes.Buffer
	require.NoError(t, kernel.WriteInitramfs(&archive, filepath.Join(dir, "guest")))

	var listing []string
	for rest := archive.String(); rest != ""; {
		require.Equal(t, "070701", rest[:6])
		field := func(index int) int {
			value, err := strconv.ParseInt(rest[6+8*index:][:8], 16, 32)
			require.NoError(t, err)
			return int(value)
		}
		require.Zero(t, field(5), "a time would make the archive differ")
		contentAt, size := (110+field(11)+3)&^3, field(6)
		listing = append(listing, fmt.Sprintf("%s %o %d,%d %s", rest[110:110+field(11)-1], field(1), field(9), field(10), rest[contentAt:][:size]))
		rest = rest[(contentAt+size+3)&^3:]
	}
	require.Equal(t, []string{
		"dev 40755 0,0 ", "dev/console 20600 5,1 ", "init 100755 0,0 program", "modules 40755 0,0 ",
		"modules/00-z.ko 100644 0,0 first", "modules/01-ab.ko 100644 0,0 second", "TRAILER!!! 0 0,0 ",
	}, listing)
	require.ErrorIs(t, kernel.WriteInitramfs(&archive, filepath.Join(dir, "absent")), fs.ErrNotExist)
}

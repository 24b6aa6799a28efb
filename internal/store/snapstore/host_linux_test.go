package snapstore

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/api"
)

func TestAFullStore(t *testing.T) {
	f := openFixture(t, mountDetached(t, "tmpfs", "size=4m"), tempDir(t), -1)
	small := manyFiles(1, 50, 20_000).dir(t)
	f.capture("first", plain(small))
	_, err := f.Capture(t.Context(), request("large", plain(largeFile(t, 8<<20))))
	require.ErrorContains(t, err, "store's disk is full")
	require.True(t, api.HasCode(err, api.CodeExhausted))
	require.Len(t, f.stored(manifestsDir), 1)
	require.NoError(t, f.verify("first"))

	// Collecting takes no room at all.
	require.ErrorIs(t, os.WriteFile(f.location+"/filler", make([]byte, 4<<20), 0o600), syscall.ENOSPC)
	require.Zero(t, f.collect())
	f.capture("second", plain(small))
	requireSame(t, small, f.restore("second"))
}

func TestAFullNode(t *testing.T) {
	disk := mountDetached(t, "tmpfs", "size=4m")
	f := openFixture(t, tempDir(t), disk, -1)
	f.capture("large", plain(largeFile(t, 8<<20)))
	for range 2 {
		_, err := f.Layers(t.Context(), team, "", f.tree("large").Layers)
		require.ErrorContains(t, err, "node's disk is full")
	}
	require.True(t, api.HasCode(f.Write(t.Context(), team, f.tree("large").Layers, disk+"/copy", ""), api.CodeExhausted))
	fits := largeFile(t, 2<<20)
	f.capture("fits", plain(fits))
	requireSame(t, fits, f.layers("fits")[0])
}

func TestWritesThroughAMappingAreSeen(t *testing.T) {
	f, dir := newFixture(t), files{"database": noise(1, 4096)}.dir(t)
	file, err := os.OpenFile(dir+"/database", os.O_RDWR, 0)
	require.NoError(t, err)
	page, err := unix.Mmap(int(file.Fd()), 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, errors.Join(err, file.Close()))
	defer func() { require.NoError(t, unix.Munmap(page)) }()
	copy(page, "first")
	settle(t)
	f.capture("first", plain(dir))
	// The page is dirty already, so the file's times stay as they are.
	copy(page, "second")
	f.capture("second", plain(dir))
	require.Equal(t, "second", read(t, f.restore("second"), "database")[:6])
}

func TestModesThatShutOutTheOwner(t *testing.T) {
	if os.Geteuid() == 0 {
		self := exec.Command("/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
		self.Dir, self.Env = "/", []string{}
		self.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: sandboxID, Gid: sandboxID}}
		output, err := self.CombinedOutput()
		require.NoError(t, err, string(output))
		require.Contains(t, string(output), "--- PASS")
		return
	}
	f := newFixture(t)
	dir := files{"shut/inner/large": noise(1, 3<<20), "shut/small": noise(2, 500)}.dir(t)
	require.NoError(t, errors.Join(os.Link(dir+"/shut/small", dir+"/twin"), unix.Setxattr(dir+"/shut/small", "user.a", []byte("1"), 0)))
	expected := describe(t, dir, true)
	outsideIn := []string{"", "/shut", "/shut/small", "/shut/inner", "/shut/inner/large"}
	modes := make([]os.FileMode, len(outsideIn))
	for index := range slices.Backward(outsideIn) {
		info, err := os.Stat(dir + outsideIn[index])
		require.NoError(t, errors.Join(err, os.Chmod(dir+outsideIn[index], 0)))
		modes[index] = info.Mode()
	}
	f.capture("s", plain(dir))
	pruned := f.elsewhere()
	made := pruned.layers("s")[0]
	require.NoError(t, pruned.Prune(nil, 0))
	require.NoDirExists(t, made)

	for _, root := range []string{dir, f.restore("s"), f.layers("s")[0]} {
		for index, name := range outsideIn {
			info, err := os.Stat(root + name)
			require.NoError(t, err)
			require.Zero(t, info.Mode().Perm(), name)
			require.NoError(t, os.Chmod(root+name, modes[index]))
		}
		require.Equal(t, expected, describe(t, root, true))
	}
}

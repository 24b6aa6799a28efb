package kernel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

const fakeRelease = "6.1.0-1-fake"

// fakeImage has calls in it, which xz's branch filter rewrites.
var fakeImage = []byte(elf.ELFMAG + "Linux version %s (%s)\x00Linux version " + fakeRelease + " (builder)\x00" +
	strings.Repeat("\xe8\x10\x00\x00\x00\x90", 500))

var fakeOrder = []string{
	"virtio_ring.ko", "virtio.ko", "virtio_mmio.ko", "virtio_blk.ko", "virtio_console.ko",
	"vmw_vsock_virtio_transport.ko", "crc32c_generic.ko", "libcrc32c.ko", "erofs.ko", "overlay.ko",
}

func compress(t *testing.T, method string, content []byte) []byte {
	var packed bytes.Buffer
	var writer io.WriteCloser
	switch method {
	case "gz":
		writer = gzip.NewWriter(&packed)
	case "zst":
		writer, _ = zstd.NewWriter(&packed)
	case "lz4":
		block := make([]byte, lz4.CompressBlockBound(len(content)))
		size, err := lz4.CompressBlock(content, block, nil)
		require.NoError(t, err)
		return append(binary.LittleEndian.AppendUint32([]byte(legacyLZ4Magic), uint32(size)), block[:size]...)
	case "xz":
		hosttest.RequireProgram(t, "xz", "xz-utils")
		command := exec.Command("xz", "--check=crc32", "--x86", "--lzma2=dict=64KiB")
		command.Stdin, command.Stdout = bytes.NewReader(content), &packed
		require.NoError(t, command.Run())
		return packed.Bytes()
	default:
		return content
	}
	_, err := writer.Write(content)
	require.NoError(t, err)
	require.NoError(t, writer.Close())
	return packed.Bytes()
}

func fakeBzImage(t *testing.T, method string) []byte {
	payload := compress(t, method, fakeImage)
	if method != "gz" {
		payload = binary.LittleEndian.AppendUint32(payload, uint32(len(fakeImage)))
	}
	head := make([]byte, 3*512+40)
	head[0x1f1] = 2
	copy(head[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(head[0x248:], 40)
	binary.LittleEndian.PutUint32(head[0x24c:], uint32(len(payload)))
	return append(append(head, payload...), "the decompressor"...)
}

func fakeModule(t *testing.T, info ...string) []byte {
	const names, headerSize, sectionSize = "\x00.modinfo\x00", 64, 64
	const namesAt = headerSize + 3*sectionSize
	fields := strings.Join(info, "\x00") + "\x00"
	header := elf.Header64{Version: 1, Shoff: headerSize, Shentsize: sectionSize, Shnum: 3, Shstrndx: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var module bytes.Buffer
	require.NoError(t, binary.Write(&module, binary.LittleEndian, header))
	require.NoError(t, binary.Write(&module, binary.LittleEndian, []elf.Section64{
		{},
		{Type: uint32(elf.SHT_STRTAB), Off: namesAt, Size: uint64(len(names))},
		{Name: 1, Type: uint32(elf.SHT_PROGBITS), Off: namesAt + uint64(len(names)), Size: uint64(len(fields))},
	}))
	return append(module.Bytes(), names+fields...)
}

// fakeTree lays out a kernel as a package does, and returns its image and its folder of modules.
func fakeTree(t *testing.T, root, lib, method string) (image, modules string) {
	image, modules = filepath.Join(root, "boot/vmlinuz-"+fakeRelease), filepath.Join(root, lib, "modules", fakeRelease)
	put(t, image, fakeBzImage(t, "gz"))
	put(t, filepath.Join(modules, "modules.builtin"), []byte("kernel/fs/ext4/ext4.ko\nkernel/fs/fuse/fuse.ko\n"))
	for name, info := range map[string][]string{
		"virtio-ring":                {"depends="},
		"virtio":                     {"depends=virtio-ring"},
		"virtio_mmio":                {"license=GPL", "depends=virtio,virtio_ring"},
		"virtio_blk":                 {"depends=virtio"},
		"virtio_console":             {"depends=virtio"},
		"vmw_vsock_virtio_transport": {"depends=virtio"},
		"erofs":                      {"depends=libcrc32c"},
		"libcrc32c":                  {"softdep=pre: crc32c absent post: unused"},
		"crc32c_generic":             {"alias=crc32c"},
		"crc32c-intel":               {"alias=crc32c"},
		"overlay":                    {"depends=fuse"},
		"unused":                     {},
	} {
		put(t, filepath.Join(modules, "kernel", strings.TrimSuffix(name+".ko."+method, ".")), compress(t, method, fakeModule(t, info...)))
	}
	return image, modules
}

func fakePackage(t *testing.T, root string) string {
	hosttest.RequireProgram(t, "dpkg-deb", "dpkg")
	put(t, filepath.Join(root, "DEBIAN/control"), []byte("Package: fake\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n"))
	require.NoError(t, os.Chmod(filepath.Join(root, "DEBIAN"), 0o755))
	path := filepath.Join(t.TempDir(), "fake.deb")
	_, err := run(t.Context(), root, "dpkg-deb", "-Znone", "--build", root, path)
	require.NoError(t, err)
	return path
}

func put(t *testing.T, path string, content []byte) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, content, 0o755))
}

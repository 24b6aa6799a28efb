package kernel

import (
	"bytes"
	"compress/gzip"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"
)

// Offsets in a bzImage, from the x86 boot protocol.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250
	sectorSize      = 512
)

const (
	headerMagic    = "HdrS"
	gzipMagic      = "\x1f\x8b"
	xzMagic        = "\xfd7zXZ\x00"
	legacyLZ4Magic = "\x02\x21\x4c\x18"
	zstdMagic      = "\x28\xb5\x2f\xfd"
)

var banner = regexp.MustCompile(`Linux version (\d+\.\d+[\w.+~-]*) `)

// readImage returns the ELF kernel that a file is or holds.
func readImage(path string) (image []byte, release string, err error) {
	if image, err = os.ReadFile(path); err != nil {
		return nil, "", err
	}
	if !hasMagic(image, elf.ELFMAG) {
		if image, err = extract(image); err != nil {
			return nil, "", err
		}
	}
	match := banner.FindSubmatch(image)
	if match == nil || !hasMagic(image, elf.ELFMAG) {
		return nil, "", errors.New("it holds no Linux kernel")
	}
	return image, string(match[1]), nil
}

func extract(bzImage []byte) ([]byte, error) {
	if len(bzImage) < headerEnd || !hasMagic(bzImage[headerMagicAt:], headerMagic) {
		return nil, errors.New("it is neither an ELF file nor an x86 bzImage")
	}
	const sizeSuffix = 4
	start := (int64(bzImage[setupSectorsAt])+1)*sectorSize + int64(binary.LittleEndian.Uint32(bzImage[payloadOffsetAt:]))
	end := start + int64(binary.LittleEndian.Uint32(bzImage[payloadLengthAt:]))
	if end > int64(len(bzImage)) || end-start < sizeSuffix {
		return nil, errors.New("it is cut short")
	}
	size := binary.LittleEndian.Uint32(bzImage[end-sizeSuffix:])
	// The kernel's build appends the size to every format but gzip, which ends with it anyway.
	if !hasMagic(bzImage[start:], gzipMagic) {
		end -= sizeSuffix
	}
	image, err := decompress(bzImage[start:end])
	if err != nil {
		return image, err
	}
	if int64(len(image)) != int64(size) {
		return image, fmt.Errorf("it unpacks to %d bytes, and should to %d", len(image), size)
	}
	return image, nil
}

func decompress(packed []byte) ([]byte, error) {
	from := bytes.NewReader(packed)
	var reader io.Reader
	var err error
	switch {
	case hasMagic(packed, gzipMagic):
		reader, err = gzip.NewReader(from)
	case hasMagic(packed, xzMagic):
		// Kernels use the x86 branch filter, which the better-known xz library lacks.
		reader, err = xz.NewReader(from, 0)
	case hasMagic(packed, legacyLZ4Magic):
		reader = lz4.NewReader(from)
	case hasMagic(packed, zstdMagic):
		// Without concurrency a decoder has nothing to close.
		reader, err = zstd.NewReader(from, zstd.WithDecoderConcurrency(1))
	default:
		err = errors.New("it is compressed with none of gzip, xz, lz4 and zstd")
	}
	if err != nil {
		return nil, err
	}
	return io.ReadAll(reader)
}

func hasMagic(content []byte, magic string) bool { return bytes.HasPrefix(content, []byte(magic)) }

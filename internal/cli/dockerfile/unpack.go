package dockerfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"fmt"
	"io"
	"strings"

	"github.com/mikelolasagasti/xz"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
)

// unpacking gives the contents of each tar archive that was selected by itself, as ADD does. A file's content
// says whether it is one, and not its name.
func (b *builder) unpacking(files feed) feed {
	return func(to emit) error {
		return files(func(header *tar.Header, content func(io.Writer) error) error {
			if !buildstep.IsLoose(header) {
				return to(header, content)
			}
			// Its library would add 0.15 ms to the start of every godel command.
			if strings.HasSuffix(header.Name, ".tar.zst") || strings.HasSuffix(header.Name, ".tzst") {
				return api.Errorf(api.CodeUnsupported, "ADD cannot unpack zstd; COPY %s, and unpack it with RUN", header.Name)
			}
			file, err := b.spool()
			if err != nil {
				return err
			}
			if err := content(file); err != nil {
				return err
			}
			open := func() io.Reader { return io.NewSectionReader(file, 0, header.Size) }
			if _, err := tar.NewReader(decompress(open())).Next(); err != nil {
				return to(header, b.copyFrom(open()))
			}
			if err := b.eachInArchive(tar.NewReader(decompress(open())), plainEntries(to)); err != nil {
				return fmt.Errorf("unpacking %s: %w", header.Name, err)
			}
			return nil
		})
	}
}

// plainEntries passes on files, folders and links, with nothing but what a copy keeps.
func plainEntries(to emit) emit {
	return func(header *tar.Header, content func(io.Writer) error) error {
		plain := &tar.Header{
			Name: header.Name, Typeflag: header.Typeflag, Linkname: header.Linkname,
			Mode: header.Mode & 0o7777, Uid: header.Uid, Gid: header.Gid, ModTime: header.ModTime,
		}
		switch header.Typeflag {
		case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
			plain.Typeflag, plain.Size = tar.TypeReg, header.Size
		case tar.TypeDir, tar.TypeSymlink, tar.TypeLink:
		default:
			return nil
		}
		return to(plain, content)
	}
}

// decompress returns an empty reader for a file whose start is damaged.
func decompress(file io.Reader) (reader io.Reader) {
	buffered := bufio.NewReaderSize(file, bufferSize)
	start, _ := buffered.Peek(6)
	var err error
	switch {
	case bytes.HasPrefix(start, []byte("\x1f\x8b")):
		reader, err = gzip.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("BZh")):
		reader = bzip2.NewReader(buffered)
	case bytes.HasPrefix(start, []byte("\xfd7zXZ\x00")):
		reader, err = xz.NewReader(buffered, 0)
	default:
		reader = buffered
	}
	if err != nil {
		return bytes.NewReader(nil)
	}
	return reader
}

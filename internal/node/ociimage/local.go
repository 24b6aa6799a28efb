package ociimage

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"godel.dev/godel/pkg/api"
)

// localPath returns the path of a source on this host, with its tag.
func localPath(source string) (string, bool) {
	for _, prefix := range []string{"oci:", "docker-archive:"} {
		if rest, found := strings.CutPrefix(source, prefix); found {
			return rest, true
		}
	}
	return source, strings.HasPrefix(source, "/") || strings.HasPrefix(source, ".") || strings.HasPrefix(source, "~")
}

// splitTag takes the longest path that exists, since both it and a tag can have colons.
func splitTag(local string) (name, tag string, info fs.FileInfo, err error) {
	for name = local; ; {
		if info, err = os.Stat(name); err == nil {
			return name, strings.TrimPrefix(local[len(name):], ":"), info, nil
		}
		colon := strings.LastIndexByte(name, ':')
		if colon < 0 {
			if errors.Is(err, fs.ErrNotExist) {
				err = api.Errorf(api.CodeNotFound, "the node has no such file or folder")
			}
			return "", "", nil, err
		}
		name = name[:colon]
	}
}

// files opens a file of a folder or an archive.
type files func(name string) (*io.SectionReader, error)

func (f files) read(name string) ([]byte, error) {
	file, err := f(name)
	if err != nil {
		return nil, err
	}
	return readDocument(file, name)
}

func (i *Image) readLocal(ctx context.Context, local string) (contents, error) {
	if !filepath.IsAbs(local) {
		return contents{}, errors.New("an image's path must be absolute")
	}
	name, tag, info, err := splitTag(local)
	if err != nil {
		return contents{}, err
	}
	i.report("Reading %s", name)
	var open files
	if info.IsDir() {
		open, err = i.openFolder(name)
	} else {
		open, err = i.openArchive(ctx, name)
	}
	if err != nil {
		return contents{}, err
	}
	// A newer `docker save` writes both, and only the first has the whole names.
	kinds := []struct {
		file string
		read func([]byte) (contents, error)
	}{
		{"manifest.json", func(raw []byte) (contents, error) { return readSaved(open, raw, tag) }},
		{"index.json", func(raw []byte) (contents, error) { return readLayout(ctx, open, raw, tag) }},
	}
	if info.IsDir() {
		kinds[0], kinds[1] = kinds[1], kinds[0]
	}
	for _, kind := range kinds {
		if raw, err := open.read(kind.file); err == nil {
			return kind.read(raw)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return contents{}, err
		}
	}
	return contents{}, errors.New("this is neither an OCI layout nor a `docker save` file: it has no index.json and no manifest.json")
}

// openFlags keep a named pipe from blocking.
const openFlags = os.O_RDONLY | syscall.O_NONBLOCK

// regular holds a file that has just been opened.
func (i *Image) regular(file *os.File, err error) (*io.SectionReader, error) {
	if err != nil {
		return nil, err
	}
	i.hold(file)
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", file.Name())
	}
	return io.NewSectionReader(file, 0, info.Size()), nil
}

// openFolder follows no link out of the folder.
func (i *Image) openFolder(dir string) (files, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	i.hold(root)
	return func(name string) (*io.SectionReader, error) {
		return i.regular(root.OpenFile(filepath.FromSlash(name), openFlags, 0))
	}, nil
}

func (i *Image) openArchive(ctx context.Context, name string) (files, error) {
	archive, err := i.regular(os.OpenFile(name, openFlags, 0))
	if err != nil {
		return nil, err
	}
	if isCompressed(archive) {
		if archive, err = i.expand(ctx, archive); err != nil {
			return nil, err
		}
	}
	return indexArchive(archive)
}

func (i *Image) expand(ctx context.Context, compressed *io.SectionReader) (archive *io.SectionReader, err error) {
	stream, err := decompress(compressed)
	if err == nil {
		defer stream.Close()
		archive, err = i.spool(ctx, stream, func(done int64) { i.report("Decompressed %s", megabytes(done)) })
	}
	if err != nil {
		return nil, fmt.Errorf("decompressing it: %w", err)
	}
	return archive, nil
}

// indexArchive reads only the headers.
func indexArchive(archive *io.SectionReader) (files, error) {
	members, links := map[string]*io.SectionReader{}, map[string]string{}
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("this is not a whole tar archive: %w", err)
		}
		switch name := rooted(header.Name); header.Typeflag {
		case tar.TypeReg:
			offset, _ := archive.Seek(0, io.SeekCurrent)
			members[name] = io.NewSectionReader(archive, offset, header.Size)
		case tar.TypeSymlink, tar.TypeLink:
			// An old `docker save` links a layer that it has already written.
			links[name] = linkTarget(name, header)
		}
	}
	return func(name string) (*io.SectionReader, error) {
		for _, candidate := range []string{rooted(name), links[rooted(name)]} {
			if member := members[candidate]; member != nil {
				return fromStart(member), nil
			}
		}
		return nil, &fs.PathError{Op: "looking for", Path: name, Err: fs.ErrNotExist}
	}, nil
}

func rooted(name string) string { return path.Join("/", name) }

func linkTarget(name string, link *tar.Header) string {
	if link.Typeflag == tar.TypeLink || path.IsAbs(link.Linkname) {
		return rooted(link.Linkname)
	}
	return path.Join(path.Dir(name), link.Linkname)
}

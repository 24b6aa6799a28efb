package ociimage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/pkg/api"
)

const progressInterval = 2 * time.Second

// spool copies a stream into a file without a name, and reports how far it is now and then.
func (i *Image) spool(ctx context.Context, from io.Reader, progress func(done int64)) (*io.SectionReader, error) {
	dir := cmp.Or(i.options.Dir, os.TempDir())
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, noRoom(err)
	}
	file, err := os.CreateTemp(dir, "image-")
	if err != nil {
		return nil, noRoom(err)
	}
	i.hold(file)
	if err := os.Remove(file.Name()); err != nil {
		return nil, noRoom(err)
	}
	var done int64
	reported := time.Now()
	claim := diskspace.Claim{Dir: dir}
	_, err = io.Copy(claim.Writer(file), watchedReader{ctx, from, func(length int) {
		if done += int64(length); time.Since(reported) >= progressInterval {
			progress(done)
			reported = time.Now()
		}
	}})
	if failure, ok := errors.AsType[*fs.PathError](err); ok && failure.Path == file.Name() {
		err = noRoom(failure.Err)
	} else if errors.Is(err, syscall.ENOSPC) {
		err = noRoom(err)
	}
	return io.NewSectionReader(file, 0, done), err
}

func noRoom(err error) error {
	return api.Errorf(api.CodeExhausted, "the node cannot hold a copy: %v", err)
}

// watchedReader ends with its context, and tells of each read if it has a listener.
type watchedReader struct {
	ctx    context.Context
	reader io.Reader
	listen func(length int)
}

func (w watchedReader) Read(buffer []byte) (int, error) {
	if w.ctx.Err() != nil {
		return 0, context.Cause(w.ctx)
	}
	length, err := w.reader.Read(buffer)
	if w.listen != nil {
		w.listen(length)
	}
	return length, err
}

func megabytes(size int64) string { return fmt.Sprintf("%.1f MB", float64(size)/1e6) }

package snapstore

import (
	"context"
	"io"
	"strings"
)

// chunkReader reads files, one at a time. It keeps the last chunk, which the next file often shares.
type chunkReader struct {
	from  teamStore
	space *buffer
	last  chunk
	data  []byte
}

func (r *chunkReader) read(ctx context.Context, c chunk) (data []byte, err error) {
	if r.data == nil || r.last != c {
		if r.space == nil {
			r.space = newBuffer()
		}
		r.last = c
		r.data, err = r.from.readChunk(ctx, c, r.space)
	}
	return r.data, err
}

func (r *chunkReader) close() {
	if r.space != nil {
		r.space.free()
	}
}

// file returns a file's bytes, or a symlink's target.
func (r *chunkReader) file(ctx context.Context, e *entry) io.Reader {
	if e.data != "" {
		return strings.NewReader(e.data)
	}
	return &contentReader{ctx: ctx, chunks: r, extents: e.extents, size: e.size}
}

type contentReader struct {
	ctx      context.Context
	chunks   *chunkReader
	extents  []extent
	at, size int64
}

func (r *contentReader) Read(into []byte) (count int, err error) {
	if r.at == r.size {
		return 0, io.EOF
	}
	next := extent{at: r.size}
	if len(r.extents) > 0 {
		next = r.extents[0]
	}
	if r.at < next.at {
		count = int(min(int64(len(into)), next.at-r.at))
		clear(into[:count])
	} else {
		data, err := r.chunks.read(r.ctx, *next.chunk)
		if err != nil {
			return 0, err
		}
		rest := data[next.offset+int(r.at-next.at) : next.offset+next.size]
		if count = copy(into, rest); count == len(rest) {
			r.extents = r.extents[1:]
		}
	}
	r.at += int64(count)
	return count, r.ctx.Err()
}

package gcs

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"gocloud.dev/blob/driver"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// encodeSum writes a CRC32C as the API does.
func encodeSum(sum hash.Hash) string { return base64.StdEncoding.EncodeToString(sum.Sum(nil)) }

// reader goes on where a broken connection left off, in the same generation of the object.
type reader struct {
	ctx    context.Context
	bucket *bucket
	key    string
	// offset is that of the next byte. end is past the last one wanted, or negative for all the rest.
	offset, end int64
	generation  string
	// body is nil after a break.
	body       io.ReadCloser
	attributes driver.ReaderAttributes
	// wantSum is empty unless all of the object is read as it is stored.
	wantSum string
	sum     hash.Hash
}

func (b *bucket) NewRangeReader(ctx context.Context, key string, offset, length int64, _ *driver.ReaderOptions) (driver.Reader, error) {
	r := &reader{ctx: ctx, bucket: b, key: key, offset: offset, end: -1, sum: crc32.New(castagnoli)}
	if length >= 0 {
		r.end = offset + length
	}
	if length == 0 {
		// HTTP has no empty range.
		found, err := b.Attributes(ctx, key)
		if err != nil {
			return nil, err
		}
		r.attributes = driver.ReaderAttributes{ContentType: found.ContentType, ModTime: found.ModTime, Size: found.Size}
		return r, nil
	}
	var response reply
	if err := retry(ctx, func() (err error) {
		response, err = r.open()
		return err
	}); err != nil {
		return nil, err
	}
	r.body = response.body
	r.describe(response)
	if r.attributes.Size < 0 {
		// The response came in chunks, or was decompressed on its way.
		found, err := b.Attributes(ctx, key)
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
		r.attributes.Size = found.Size
	}
	return r, nil
}

// open asks for what is left to read.
func (r *reader) open() (reply, error) {
	download := request{method: http.MethodGet, url: r.bucket.objectURL(r.key), query: url.Values{"alt": {"media"}}, header: http.Header{}}
	if r.generation != "" {
		download.query.Set("generation", r.generation)
	}
	if r.end >= 0 {
		download.header.Set("Range", fmt.Sprintf("bytes=%d-%d", r.offset, r.end-1))
	} else if r.offset > 0 {
		download.header.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	}
	response, err := r.bucket.send(r.ctx, download)
	if err != nil {
		return reply{}, err
	}
	// The object's size is that of its packed bytes, so even a range from 0 would cut the unpacked ones short.
	unpacked := r.end >= 0 && response.header.Get("X-Goog-Stored-Content-Encoding") == "gzip"
	if (r.offset > 0 || unpacked) && response.status != http.StatusPartialContent {
		_ = response.body.Close()
		return reply{}, errors.New("GCS ignored the range, as it does for an object that is stored with Content-Encoding: gzip")
	}
	return response, nil
}

// describe keeps what the first response says about the object.
func (r *reader) describe(response reply) {
	header := response.header
	r.generation = header.Get("X-Goog-Generation")
	r.attributes = driver.ReaderAttributes{ContentType: header.Get("Content-Type"), Size: response.length}
	r.attributes.ModTime, _ = http.ParseTime(header.Get("Last-Modified"))
	if response.status == http.StatusPartialContent {
		_, size, _ := strings.Cut(header.Get("Content-Range"), "/")
		r.attributes.Size, _ = strconv.ParseInt(size, 10, 64)
		return
	}
	// A body of unknown length may have been decompressed on its way.
	if r.end >= 0 || response.length < 0 || header.Get("X-Goog-Stored-Content-Encoding") == "gzip" {
		return
	}
	for item := range strings.SplitSeq(strings.Join(header.Values("X-Goog-Hash"), ","), ",") {
		if sum, ok := strings.CutPrefix(strings.TrimSpace(item), "crc32c="); ok {
			r.wantSum = sum
		}
	}
}

func (r *reader) Read(into []byte) (size int, err error) {
	if r.offset == r.end {
		return 0, io.EOF
	}
	if r.end >= 0 {
		into = into[:min(int64(len(into)), r.end-r.offset)]
	}
	ended := false
	if err := retry(r.ctx, func() (err error) {
		size, ended, err = r.readOnce(into)
		return err
	}); err != nil {
		return 0, err
	}
	r.offset += int64(size)
	r.sum.Write(into[:size])
	// A caller that knows the size may never read on to the end, and io.ReadFull drops an error that comes with the last byte.
	if r.wantSum != "" && (ended || r.offset == r.attributes.Size) && encodeSum(r.sum) != r.wantSum {
		return 0, fmt.Errorf("what was read has the CRC32C %s, but the object has %s", encodeSum(r.sum), r.wantSum)
	}
	if ended {
		return size, io.EOF
	}
	return size, nil
}

// readOnce returns either bytes or an error.
func (r *reader) readOnce(into []byte) (size int, ended bool, err error) {
	if r.body == nil {
		response, err := r.open()
		if err != nil {
			return 0, false, err
		}
		r.body = response.body
	}
	size, err = r.body.Read(into)
	if err == nil || errors.Is(err, io.EOF) {
		return size, err != nil, nil
	}
	// Whatever broke the download, it is taken up again. So are bytes that came with the error.
	_ = r.body.Close()
	r.body = nil
	return 0, false, fmt.Errorf("%w: %w", io.ErrUnexpectedEOF, err)
}

func (r *reader) Close() error {
	if r.body == nil {
		return nil
	}
	return r.body.Close()
}

func (r *reader) Attributes() *driver.ReaderAttributes { return &r.attributes }
func (*reader) As(any) bool                            { return false }

package gcs

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"net/http"
	"net/url"
	"slices"

	"gocloud.dev/blob/driver"
)

const (
	// chunkUnit is what every chunk of an upload but the last must be a multiple of.
	chunkUnit        = 256 << 10
	defaultChunkSize = 16 << 20
)

// writer sends an object of up to one chunk in a single request, and a larger one as a resumable upload.
// Either way the object appears whole at Close, or not at all.
type writer struct {
	ctx        context.Context
	bucket     *bucket
	object     object
	ifNotExist bool
	chunkSize  int
	sum        hash.Hash

	// session is the URL of the resumable upload. It has been sent that many bytes, and pending follows them.
	session string
	sent    int64
	pending []byte
	err     error
}

func (b *bucket) NewTypedWriter(ctx context.Context, key, contentType string, options *driver.WriterOptions) (driver.Writer, error) {
	chunks := (cmp.Or(max(options.BufferSize, 0), defaultChunkSize) + chunkUnit - 1) / chunkUnit
	return &writer{
		ctx: ctx, bucket: b, ifNotExist: options.IfNotExist, chunkSize: chunks * chunkUnit, sum: crc32.New(castagnoli),
		object: object{
			Name: key, ContentType: contentType, CacheControl: options.CacheControl, ContentDisposition: options.ContentDisposition,
			ContentEncoding: options.ContentEncoding, ContentLanguage: options.ContentLanguage, Metadata: options.Metadata, MD5: options.ContentMD5,
		},
	}, nil
}

func (w *writer) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, w.chunkSize) {
		if w.err != nil {
			break
		}
		w.sum.Write(piece)
		w.pending = append(w.pending, piece...)
		// Something is always left for Close, whose chunk tells the server the size.
		for w.err == nil && len(w.pending) > w.chunkSize {
			w.err = w.sendChunk()
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(data), nil
}

func (w *writer) Close() error {
	switch {
	case w.err != nil:
		return w.err
	case w.ctx.Err() != nil:
		return w.ctx.Err()
	case w.session == "":
		return w.sendWhole()
	}
	return w.sendLastChunk()
}

// upload is the request that begins an upload of that kind.
func (w *writer) upload(kind, contentType string, body []byte) request {
	query := url.Values{"uploadType": {kind}, "name": {w.object.Name}}
	if w.ifNotExist {
		query.Set("ifGenerationMatch", "0")
	}
	return request{
		method: http.MethodPost, url: w.bucket.server + "/upload/storage/v1" + w.bucket.path(), query: query,
		header: http.Header{"Content-Type": {contentType}}, body: body, repeatable: w.ifNotExist,
	}
}

func (w *writer) sendWhole() error {
	w.object.CRC32C = encodeSum(w.sum)
	metadata, err := json.Marshal(w.object)
	if err != nil {
		return err
	}
	boundary := rand.Text()
	head := fmt.Appendf(nil, "--%s\r\nContent-Type: application/json\r\n\r\n%s\r\n--%[1]s\r\n", boundary, metadata)
	if w.object.ContentType != "" {
		head = fmt.Appendf(head, "Content-Type: %s\r\n", w.object.ContentType)
	}
	body := slices.Concat(head, []byte("\r\n"), w.pending, []byte("\r\n--"+boundary+"--\r\n"))
	_, err = w.bucket.call(w.ctx, w.upload("multipart", "multipart/related; boundary="+boundary, body), nil)
	return err
}

func (w *writer) startSession() error {
	metadata, err := json.Marshal(w.object)
	if err != nil {
		return err
	}
	answer, err := w.bucket.call(w.ctx, w.upload("resumable", "application/json", metadata), nil)
	if err != nil {
		return err
	}
	if w.session = answer.header.Get("Location"); w.session == "" {
		return errors.New("GCS gave the upload no address")
	}
	return nil
}

// chunk is the request for the first size bytes that are pending. The object's total size may be "*".
// It can be repeated, since the server passes over bytes that it has.
func (w *writer) chunk(size int, total string) request {
	return request{method: http.MethodPut, url: w.session, body: w.pending[:size], repeatable: true, header: http.Header{
		"Content-Range": {fmt.Sprintf("bytes %d-%d/%s", w.sent, w.sent+int64(size)-1, total)},
	}}
}

func (w *writer) sendChunk() error {
	if w.session == "" {
		if err := w.startSession(); err != nil {
			return err
		}
	}
	answer, err := w.bucket.call(w.ctx, w.chunk(w.chunkSize, "*"), nil)
	if err != nil {
		return err
	}
	return w.advance(answer.header, w.chunkSize)
}

func (w *writer) sendLastChunk() error {
	for {
		last := w.chunk(len(w.pending), fmt.Sprint(w.sent+int64(len(w.pending))))
		last.header.Set("X-Goog-Hash", "crc32c="+encodeSum(w.sum))
		answer, err := w.bucket.call(w.ctx, last, nil)
		// GCS says with this status that it lacks bytes.
		if err != nil || answer.status != http.StatusPermanentRedirect {
			return err
		}
		if err := w.advance(answer.header, len(w.pending)-1); err != nil {
			return err
		}
	}
}

// advance drops the pending bytes that the server says it has stored, which may be fewer than it was sent.
func (w *writer) advance(header http.Header, most int) error {
	var last int64
	_, err := fmt.Sscanf(header.Get("Range"), "bytes=0-%d", &last)
	stored := last + 1 - w.sent
	if err != nil || stored < 1 || stored > int64(most) {
		return fmt.Errorf("GCS was sent a chunk at byte %d, and says that it has %q", w.sent, header.Get("Range"))
	}
	// A copy, because net/http may still hold the body of an attempt that failed.
	w.sent, w.pending = last+1, slices.Clone(w.pending[stored:])
	return nil
}

package s3

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/binary"
	"encoding/xml"
	"errors"
	"hash/crc32"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"gocloud.dev/blob/driver"
)

const (
	minPartSize     = 5 << 20
	defaultPartSize = 16 << 20
	abortTimeout    = 30 * time.Second
)

// writer sends an object of up to one part in a single request, and a larger one as a multipart upload.
// Either way the object appears whole at Close, or not at all.
type writer struct {
	ctx    context.Context
	bucket *bucket
	key    string
	// header describes the object.
	header     http.Header
	ifNotExist bool
	partSize   int

	// upload is the id of the multipart upload, which has the parts. pending follows them.
	upload  string
	parts   []part
	pending []byte
	err     error
}

type part struct {
	PartNumber int
	ETag       string
}

func (b *bucket) NewTypedWriter(ctx context.Context, key, contentType string, options *driver.WriterOptions) (driver.Writer, error) {
	if key == "" {
		return nil, errNoKey
	}
	header := b.encryption.Clone()
	for name, value := range map[string]string{
		"Content-Type": contentType, "Cache-Control": options.CacheControl, "Content-Disposition": options.ContentDisposition,
		"Content-Encoding": options.ContentEncoding, "Content-Language": options.ContentLanguage,
	} {
		if value != "" {
			header.Set(name, value)
		}
	}
	for name, value := range options.Metadata {
		header.Set(metadataPrefix+escapePath(name), escapePath(value))
	}
	partSize := max(cmp.Or(options.BufferSize, defaultPartSize), minPartSize)
	return &writer{ctx: ctx, bucket: b, key: key, header: header, ifNotExist: options.IfNotExist, partSize: partSize}, nil
}

func (w *writer) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, w.partSize) {
		if w.err != nil {
			break
		}
		// Something is always left for Close, so that no part is empty.
		if w.pending = append(w.pending, piece...); len(w.pending) > w.partSize {
			w.err = w.sendPart(w.partSize)
		}
	}
	if w.err != nil {
		return 0, w.err
	}
	return len(data), nil
}

func (w *writer) Close() error {
	err := w.finish()
	if err != nil && w.upload != "" {
		// Parts that are left behind are charged for.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(w.ctx), abortTimeout)
		defer cancel()
		_, _ = w.bucket.call(ctx, request{method: http.MethodDelete, key: w.key, query: url.Values{"uploadId": {w.upload}}}, nil)
	}
	return err
}

func (w *writer) finish() error {
	switch {
	case w.err != nil:
		return w.err
	case w.ctx.Err() != nil:
		return w.ctx.Err()
	case w.upload == "":
		return w.sendWhole()
	}
	if err := w.sendPart(len(w.pending)); err != nil {
		return err
	}
	body, err := xml.Marshal(struct {
		XMLName xml.Name `xml:"http://s3.amazonaws.com/doc/2006-03-01/ CompleteMultipartUpload"`
		Part    []part
	}{Part: w.parts})
	if err != nil {
		return err
	}
	return w.commit(request{
		method: http.MethodPost, key: w.key, query: url.Values{"uploadId": {w.upload}}, header: http.Header{"Content-Type": {"application/xml"}}, body: body,
	}, new(struct{}))
}

// commit sends the request with which the object appears.
func (w *writer) commit(r request, result any) error {
	if w.ifNotExist {
		r.header.Set("If-None-Match", "*")
	}
	_, err := w.bucket.call(w.ctx, r, result)
	return err
}

func (w *writer) sendWhole() error {
	if w.bucket.config.RequestChecksumCalculation != aws.RequestChecksumCalculationWhenRequired {
		w.header.Set(checksumHeader, base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(w.pending))))
	}
	return w.commit(request{method: http.MethodPut, key: w.key, header: w.header, body: w.pending}, nil)
}

// sendPart sends the first size bytes that are pending.
func (w *writer) sendPart(size int) error {
	if w.upload == "" {
		var begun struct {
			ID string `xml:"UploadId"`
		}
		if _, err := w.bucket.call(w.ctx, request{method: http.MethodPost, key: w.key, query: url.Values{"uploads": {""}}, header: w.header}, &begun); err != nil {
			return err
		}
		if w.upload = begun.ID; w.upload == "" {
			return errors.New("S3 gave the upload no id")
		}
	}
	number, header := len(w.parts)+1, http.Header{}
	// A bucket with Object Lock insists on it, and a directory bucket refuses it.
	if w.bucket.service == "s3" {
		sum := md5.Sum(w.pending[:size])
		header.Set("Content-MD5", base64.StdEncoding.EncodeToString(sum[:]))
	}
	query := url.Values{"uploadId": {w.upload}, "partNumber": {strconv.Itoa(number)}}
	answer, err := w.bucket.call(w.ctx, request{method: http.MethodPut, key: w.key, query: query, header: header, body: w.pending[:size]}, nil)
	if err != nil {
		return err
	}
	// A copy, because net/http may still hold the body of an attempt that failed.
	w.parts, w.pending = append(w.parts, part{number, answer.Get("ETag")}), slices.Clone(w.pending[size:])
	return nil
}

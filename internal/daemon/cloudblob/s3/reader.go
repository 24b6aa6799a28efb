package s3

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"gocloud.dev/blob/driver"
)

const checksumHeader = "X-Amz-Checksum-Crc32"

type reader struct {
	io.ReadCloser
	attributes driver.ReaderAttributes
	// wantSum is empty unless all of the object is read, and it was stored with a CRC32.
	wantSum string
	sum     hash.Hash
}

func (b *bucket) NewRangeReader(ctx context.Context, key string, offset, length int64, _ *driver.ReaderOptions) (driver.Reader, error) {
	// HTTP has no empty range.
	if length == 0 || key == "" {
		found, err := b.Attributes(ctx, key)
		if err != nil {
			return nil, err
		}
		return &reader{ReadCloser: http.NoBody, attributes: driver.ReaderAttributes{ContentType: found.ContentType, ModTime: found.ModTime, Size: found.Size}}, nil
	}
	header := http.Header{}
	switch {
	case length > 0:
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, offset+length-1))
	case offset > 0:
		header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	case b.config.ResponseChecksumValidation != aws.ResponseChecksumValidationWhenRequired:
		header.Set("X-Amz-Checksum-Mode", "ENABLED")
	}
	var response reply
	if err := b.retry(ctx, func() (err error) {
		response, err = b.send(ctx, request{method: http.MethodGet, key: key, header: header})
		return err
	}); err != nil {
		return nil, err
	}
	r := &reader{ReadCloser: response.body, attributes: driver.ReaderAttributes{ContentType: response.header.Get("Content-Type"), Size: response.length}}
	r.attributes.ModTime, _ = http.ParseTime(response.header.Get("Last-Modified"))
	if _, size, ranged := strings.Cut(response.header.Get("Content-Range"), "/"); ranged {
		r.attributes.Size, _ = strconv.ParseInt(size, 10, 64)
	} else if offset > 0 {
		return nil, errors.Join(errors.New("the server ignored the range"), r.Close())
	}
	if r.attributes.Size < 0 {
		// The response came in chunks.
		found, err := b.Attributes(ctx, key)
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
		r.attributes.Size = found.Size
	}
	// A sum that ends in -N is made of the sums of N parts.
	if sum := response.header.Get(checksumHeader); header.Get("X-Amz-Checksum-Mode") != "" && !strings.Contains(sum, "-") {
		r.wantSum, r.sum = sum, crc32.NewIEEE()
	}
	return r, nil
}

func (r *reader) Read(into []byte) (int, error) {
	size, err := r.ReadCloser.Read(into)
	if r.wantSum == "" {
		return size, err
	}
	r.sum.Write(into[:size])
	if !errors.Is(err, io.EOF) {
		return size, err
	}
	if sum := base64.StdEncoding.EncodeToString(r.sum.Sum(nil)); sum != r.wantSum {
		return 0, fmt.Errorf("what was read has the CRC32 %s, but the object has %s", sum, r.wantSum)
	}
	return size, io.EOF
}

func (r *reader) Attributes() *driver.ReaderAttributes { return &r.attributes }
func (*reader) As(any) bool                            { return false }

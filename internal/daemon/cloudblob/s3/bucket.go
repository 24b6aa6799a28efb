package s3

import (
	"context"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"gocloud.dev/blob/driver"
	"gocloud.dev/gcerrors"
)

const metadataPrefix = "X-Amz-Meta-"

// bucket has no client library under it, so it offers nothing through As and the Before hooks.
type bucket struct {
	name, url, service string
	config             aws.Config
	retryer            aws.Retryer
	// encryption has the headers of each request that makes an object.
	encryption http.Header
	// skew is how far the server's clock is ahead, in nanoseconds.
	skew atomic.Int64
}

var _ driver.Bucket = (*bucket)(nil)

// md5In is nil for an object that was uploaded in parts, whose ETag is no MD5.
func md5In(etag string) []byte {
	sum, err := hex.DecodeString(strings.Trim(etag, `"`))
	if err != nil || len(sum) == 0 {
		return nil
	}
	return sum
}

func (b *bucket) Attributes(ctx context.Context, key string) (*driver.Attributes, error) {
	if key == "" {
		return nil, errNoKey
	}
	header, err := b.call(ctx, request{method: http.MethodHead, key: key}, nil)
	if err != nil {
		return nil, err
	}
	found := &driver.Attributes{
		ContentType: header.Get("Content-Type"), CacheControl: header.Get("Cache-Control"), ContentDisposition: header.Get("Content-Disposition"),
		ContentEncoding: header.Get("Content-Encoding"), ContentLanguage: header.Get("Content-Language"),
		ETag: header.Get("ETag"), MD5: md5In(header.Get("ETag")), Metadata: map[string]string{},
	}
	found.ModTime, _ = http.ParseTime(header.Get("Last-Modified"))
	found.Size, _ = strconv.ParseInt(header.Get("Content-Length"), 10, 64)
	for name := range header {
		if own, ok := strings.CutPrefix(name, metadataPrefix); ok {
			found.Metadata[unescape(strings.ToLower(own))] = unescape(header.Get(name))
		}
	}
	return found, nil
}

// errNoKey keeps a request for an object from becoming one for the bucket.
var errNoKey = errors.New("an object's key cannot be empty")

// unescape leaves alone what another program has stored without escaping it.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func (b *bucket) ListPaged(ctx context.Context, options *driver.ListOptions) (*driver.ListPage, error) {
	query := url.Values{"list-type": {"2"}, "max-keys": {"1000"}}
	if options.PageSize > 0 {
		query.Set("max-keys", strconv.Itoa(options.PageSize))
	}
	for name, value := range map[string]string{"prefix": options.Prefix, "delimiter": options.Delimiter, "continuation-token": string(options.PageToken)} {
		if value != "" {
			query.Set(name, value)
		}
	}
	var listing struct {
		Contents []struct {
			Key, ETag    string
			LastModified time.Time
			Size         int64
		}
		Prefixes              []string `xml:"CommonPrefixes>Prefix"`
		NextContinuationToken string
	}
	if _, err := b.call(ctx, request{method: http.MethodGet, query: query}, &listing); err != nil {
		return nil, err
	}
	page := &driver.ListPage{NextPageToken: []byte(listing.NextContinuationToken)}
	for _, item := range listing.Contents {
		page.Objects = append(page.Objects, &driver.ListObject{Key: item.Key, ModTime: item.LastModified, Size: item.Size, MD5: md5In(item.ETag)})
	}
	for _, prefix := range listing.Prefixes {
		page.Objects = append(page.Objects, &driver.ListObject{Key: prefix, IsDir: true})
	}
	slices.SortFunc(page.Objects, func(a, b *driver.ListObject) int { return strings.Compare(a.Key, b.Key) })
	return page, nil
}

func (b *bucket) Copy(ctx context.Context, to, from string, _ *driver.CopyOptions) error {
	if to == "" {
		return errNoKey
	}
	header := b.encryption.Clone()
	header.Set("X-Amz-Copy-Source", escapePath(b.name+"/"+from))
	_, err := b.call(ctx, request{method: http.MethodPut, key: to, header: header}, new(struct{}))
	return err
}

// Delete asks first, because S3 does not say that there was nothing to delete.
func (b *bucket) Delete(ctx context.Context, key string, _ *driver.DeleteOptions) error {
	if _, err := b.Attributes(ctx, key); err != nil {
		return err
	}
	_, err := b.call(ctx, request{method: http.MethodDelete, key: key}, nil)
	return err
}

func (*bucket) ErrorCode(err error) gcerrors.ErrorCode {
	if errors.Is(err, errors.ErrUnsupported) {
		return gcerrors.Unimplemented
	}
	refusal, ok := errors.AsType[*apiError](err)
	if !ok {
		return gcerrors.Unknown
	}
	switch refusal.Code {
	case "NoSuchBucket", "NoSuchKey", "NotFound", "ObjectNotInActiveTierError":
		return gcerrors.NotFound
	case "PreconditionFailed":
		return gcerrors.FailedPrecondition
	case "AccessDenied", "Forbidden":
		return gcerrors.PermissionDenied
	}
	return gcerrors.Unknown
}

func (*bucket) SignedURL(context.Context, string, *driver.SignedURLOptions) (string, error) {
	return "", errors.ErrUnsupported
}

func (*bucket) As(any) bool             { return false }
func (*bucket) ErrorAs(error, any) bool { return false }
func (*bucket) Close() error            { return nil }

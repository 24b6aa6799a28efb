package gcs

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"gocloud.dev/blob/driver"
	"gocloud.dev/gcerrors"
)

// bucket has no client library under it, so it offers nothing through As and the Before hooks.
type bucket struct {
	client       *http.Client
	server, name string
}

var _ driver.Bucket = (*bucket)(nil)

// object is the API's resource of that name.
type object struct {
	Name               string            `json:"name"`
	ContentType        string            `json:"contentType,omitzero"`
	CacheControl       string            `json:"cacheControl,omitzero"`
	ContentDisposition string            `json:"contentDisposition,omitzero"`
	ContentEncoding    string            `json:"contentEncoding,omitzero"`
	ContentLanguage    string            `json:"contentLanguage,omitzero"`
	Metadata           map[string]string `json:"metadata,omitempty"`
	MD5                []byte            `json:"md5Hash,omitempty"`
	CRC32C             string            `json:"crc32c,omitzero"`
	Size               int64             `json:"size,omitzero,string"`
	ETag               string            `json:"etag,omitzero"`
	Created            time.Time         `json:"timeCreated,omitzero"`
	Updated            time.Time         `json:"updated,omitzero"`
}

// path is that of the bucket's objects, below an API's root.
func (b *bucket) path() string { return "/b/" + url.PathEscape(b.name) + "/o" }

func (b *bucket) objectURL(key string) string {
	return b.server + "/storage/v1" + b.path() + "/" + url.PathEscape(key)
}

func (b *bucket) Attributes(ctx context.Context, key string) (*driver.Attributes, error) {
	var found object
	if _, err := b.call(ctx, request{method: http.MethodGet, url: b.objectURL(key), repeatable: true}, &found); err != nil {
		return nil, err
	}
	return &driver.Attributes{
		ContentType: found.ContentType, CacheControl: found.CacheControl, ContentDisposition: found.ContentDisposition,
		ContentEncoding: found.ContentEncoding, ContentLanguage: found.ContentLanguage, Metadata: found.Metadata,
		CreateTime: found.Created, ModTime: found.Updated, Size: found.Size, MD5: found.MD5, ETag: strconv.Quote(strings.Trim(found.ETag, `"`)),
	}, nil
}

func (b *bucket) ListPaged(ctx context.Context, options *driver.ListOptions) (*driver.ListPage, error) {
	query := url.Values{"prefix": {options.Prefix}}
	if options.Delimiter != "" {
		query.Set("delimiter", options.Delimiter)
	}
	if options.PageSize > 0 {
		query.Set("maxResults", strconv.Itoa(options.PageSize))
	}
	if len(options.PageToken) > 0 {
		query.Set("pageToken", string(options.PageToken))
	}
	var listing struct {
		Items         []object
		Prefixes      []string
		NextPageToken string
	}
	if _, err := b.call(ctx, request{method: http.MethodGet, url: b.server + "/storage/v1" + b.path(), query: query, repeatable: true}, &listing); err != nil {
		return nil, err
	}
	page := &driver.ListPage{NextPageToken: []byte(listing.NextPageToken)}
	for _, item := range listing.Items {
		page.Objects = append(page.Objects, &driver.ListObject{Key: item.Name, ModTime: item.Updated, Size: item.Size, MD5: item.MD5})
	}
	for _, prefix := range listing.Prefixes {
		page.Objects = append(page.Objects, &driver.ListObject{Key: prefix, IsDir: true})
	}
	slices.SortFunc(page.Objects, func(a, b *driver.ListObject) int { return strings.Compare(a.Key, b.Key) })
	return page, nil
}

// Copy takes several requests for a large object.
func (b *bucket) Copy(ctx context.Context, to, from string, _ *driver.CopyOptions) error {
	rewrite := request{
		method: http.MethodPost, url: b.objectURL(from) + "/rewriteTo" + b.path() + "/" + url.PathEscape(to),
		header: http.Header{"Content-Type": {"application/json"}}, body: []byte("{}"),
	}
	for {
		var progress struct {
			Done         bool
			RewriteToken string
		}
		if _, err := b.call(ctx, rewrite, &progress); err != nil || progress.Done {
			return err
		}
		if progress.RewriteToken == "" {
			return errors.New("GCS neither finished the copy nor said how to go on")
		}
		rewrite.query = url.Values{"rewriteToken": {progress.RewriteToken}}
	}
}

func (b *bucket) Delete(ctx context.Context, key string, _ *driver.DeleteOptions) error {
	_, err := b.call(ctx, request{method: http.MethodDelete, url: b.objectURL(key)}, nil)
	return err
}

func (*bucket) ErrorCode(err error) gcerrors.ErrorCode {
	if errors.Is(err, errors.ErrUnsupported) {
		return gcerrors.Unimplemented
	}
	refusal, ok := errors.AsType[*statusError](err)
	if !ok {
		return gcerrors.Unknown
	}
	switch refusal.status {
	case http.StatusNotFound:
		return gcerrors.NotFound
	// This can hide a missing object too, but a collector that took it for one would delete what is in use.
	case http.StatusUnauthorized, http.StatusForbidden:
		return gcerrors.PermissionDenied
	case http.StatusPreconditionFailed:
		return gcerrors.FailedPrecondition
	case http.StatusTooManyRequests:
		return gcerrors.ResourceExhausted
	}
	return gcerrors.Unknown
}

func (*bucket) SignedURL(context.Context, string, *driver.SignedURLOptions) (string, error) {
	return "", errors.ErrUnsupported
}

func (*bucket) As(any) bool             { return false }
func (*bucket) ErrorAs(error, any) bool { return false }
func (*bucket) Close() error            { return nil }

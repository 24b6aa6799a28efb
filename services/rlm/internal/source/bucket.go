package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"godel.dev/godel/pkg/api"
)

// bucket is an object, or the objects under a prefix.
type bucket struct {
	*blob.Bucket
	location, key string
	blocks        *blockCache
}

func openBucket(ctx context.Context, location string, blocks *blockCache) (*bucket, error) {
	// Keys are taken as they are written, as the clouds' own tools take them.
	address, options, _ := strings.Cut(location, "?")
	scheme, rest, _ := strings.Cut(address, "://")
	name, key, _ := strings.Cut(rest, "/")
	// Some drivers keep the context, to renew credentials with.
	opened, err := blob.OpenBucket(context.WithoutCancel(ctx), scheme+"://"+name+"?"+options)
	if err != nil {
		return nil, api.Invalidf("context", "%.200s cannot be opened: %v", address, err)
	}
	return &bucket{opened, location, key, blocks}, nil
}

func (b *bucket) close() error { return b.Close() }

func (b *bucket) fault(err error) error {
	code := api.CodeUnavailable
	if gcerrors.Code(err) == gcerrors.NotFound {
		code = api.CodeNotFound
	}
	address, _, _ := strings.Cut(b.location, "?")
	return api.FieldErrorf(code, "context", "%.200s cannot be read: %.500v", address, err)
}

// describeObject goes by whole seconds, since S3 has no more than those in an object's own headers.
func describeObject(name string, size int64, modified time.Time, md5 []byte) File {
	return File{Name: name, Size: size, Version: fmt.Sprintf("%d %x", modified.Unix(), md5)}
}

func (b *bucket) list(ctx context.Context) (files []File, err error) {
	prefix := b.key
	if prefix != "" && !strings.HasSuffix(prefix, "/") {
		object, err := b.Attributes(ctx, b.key)
		if err == nil {
			return []File{describeObject(b.key, object.Size, object.ModTime, object.MD5)}, nil
		}
		// Those who may read only below a prefix are refused the object of that name.
		if code := gcerrors.Code(err); code != gcerrors.NotFound && code != gcerrors.PermissionDenied {
			return nil, b.fault(err)
		}
		prefix += "/"
	}
	for objects := b.List(&blob.ListOptions{Prefix: prefix}); ; {
		switch object, err := objects.Next(ctx); {
		case errors.Is(err, io.EOF):
			return files, nil
		case err != nil:
			return nil, b.fault(err)
		case len(files) == MaxFiles:
			return nil, errTooManyFiles
		case !strings.HasSuffix(object.Key, "/"):
			files = append(files, describeObject(object.Key, object.Size, object.ModTime, object.MD5))
		}
	}
}

func (b *bucket) read(ctx context.Context, file File, into []byte, offset int64) error {
	for len(into) > 0 {
		start := offset - offset%cacheBlock
		block, err := b.blocks.get(ctx, fmt.Sprintf("%q %q %q %d", b.location, file.Name, file.Version, start), func(ctx context.Context) ([]byte, error) {
			return b.fetch(ctx, file, start)
		})
		if err != nil {
			return err
		}
		copied := copy(into, block[offset-start:])
		into, offset = into[copied:], offset+int64(copied)
	}
	return nil
}

// fetch asks afterwards whether the object is still the same, since a range comes without its checksum.
func (b *bucket) fetch(ctx context.Context, file File, start int64) ([]byte, error) {
	block := make([]byte, min(cacheBlock, file.Size-start))
	reader, readErr := b.NewRangeReader(ctx, file.Name, start, int64(len(block)), nil)
	if readErr == nil {
		_, readErr = io.ReadFull(reader, block)
		_ = reader.Close()
	}
	switch same, err := b.isUnchanged(ctx, file); {
	case err == nil && !same:
		return nil, changed(file.Name)
	case readErr != nil:
		return nil, b.fault(readErr)
	case err != nil:
		return nil, b.fault(err)
	}
	return block, nil
}

func (b *bucket) isUnchanged(ctx context.Context, file File) (bool, error) {
	switch object, err := b.Attributes(ctx, file.Name); {
	case gcerrors.Code(err) == gcerrors.NotFound:
		return false, nil
	case err != nil:
		return false, err
	case describeObject(file.Name, object.Size, object.ModTime, object.MD5) == file:
		return true, nil
	}
	// Some servers round or stamp an object's headers apart from its listing, so the listing decides.
	page, _, err := b.ListPage(ctx, blob.FirstPageToken, 1, &blob.ListOptions{Prefix: file.Name})
	return len(page) == 1 && describeObject(page[0].Key, page[0].Size, page[0].ModTime, page[0].MD5) == file, err
}

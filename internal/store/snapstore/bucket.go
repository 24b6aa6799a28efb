package snapstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"
)

// bucketBackend needs a bucket whose reads and listings show every finished write, as S3's and GCS's do.
type bucketBackend struct {
	bucket *blob.Bucket
}

func openBucket(ctx context.Context, location string) (backend, error) {
	// Some drivers keep the context, to renew credentials with.
	bucket, err := blob.OpenBucket(context.WithoutCancel(ctx), location)
	if err != nil {
		return nil, err
	}
	// Later on, a missing bucket would look like a missing key.
	if _, _, err := bucket.ListPage(ctx, blob.FirstPageToken, 1, &blob.ListOptions{Prefix: teamsDir + "/"}); err != nil {
		return nil, errors.Join(fmt.Errorf("listing the bucket: %w", err), bucket.Close())
	}
	return bucketBackend{bucket}, nil
}

func markAbsent(err error) error {
	if gcerrors.Code(err) == gcerrors.NotFound {
		return fmt.Errorf("%w: %w", fs.ErrNotExist, err)
	}
	return err
}

func (b bucketBackend) get(ctx context.Context, key string, buffer []byte) ([]byte, error) {
	reader, err := b.bucket.NewReader(ctx, key, nil)
	if err != nil {
		return nil, markAbsent(err)
	}
	defer reader.Close()
	return appendFrom(buffer, reader, reader.Size())
}

func (b bucketBackend) has(ctx context.Context, key string) (bool, error) {
	return b.bucket.Exists(ctx, key)
}

func (b bucketBackend) put(ctx context.Context, key string, data []byte, ready func() error) error {
	if ready != nil {
		if err := ready(); err != nil {
			return err
		}
	}
	return b.bucket.WriteAll(ctx, key, data, &blob.WriterOptions{ContentType: "application/octet-stream"})
}

func (bucketBackend) sync(string) error { return nil }

func (b bucketBackend) overwrite(ctx context.Context, key string, value []byte) error {
	return b.put(ctx, key, value, nil)
}

func (bucketBackend) prepare(...string) error { return nil }

func (b bucketBackend) move(ctx context.Context, from, to string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if err := b.bucket.Copy(ctx, to, from, nil); err != nil {
		// Not every driver reports a missing source as such.
		if present, failed := b.has(ctx, from); failed == nil && !present {
			return fs.ErrNotExist
		}
		return err
	}
	return b.remove(ctx, from)
}

// moveTime leaves room for clocks that differ.
func (bucketBackend) moveTime() time.Duration { return time.Hour }

func (b bucketBackend) remove(ctx context.Context, key string) error {
	return unlessAbsent(markAbsent(b.bucket.Delete(ctx, key)))
}

func (b bucketBackend) each(ctx context.Context, dir, prefix string, visit func(name string, object *blob.ListObject)) error {
	objects := b.bucket.List(&blob.ListOptions{Prefix: dir + "/" + prefix, Delimiter: "/"})
	for {
		object, err := objects.Next(ctx)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		visit(strings.TrimSuffix(strings.TrimPrefix(object.Key, dir+"/"), "/"), object)
	}
}

func (b bucketBackend) list(ctx context.Context, dir, prefix string) (keys []listed, err error) {
	err = b.each(ctx, dir, prefix, func(name string, object *blob.ListObject) {
		if !object.IsDir {
			keys = append(keys, listed{name, object.Size, object.ModTime})
		}
	})
	return keys, err
}

func (b bucketBackend) folders(ctx context.Context, dir string) (names []string, err error) {
	err = b.each(ctx, dir, "", func(name string, object *blob.ListObject) {
		if object.IsDir {
			names = append(names, name)
		}
	})
	return names, err
}

func (b bucketBackend) close() error { return b.bucket.Close() }

package ociimage

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// nameAnnotations name an index's entry: with a tag or more, and with a whole reference.
var nameAnnotations = []string{"org.opencontainers.image.ref.name", "io.containerd.image.name"}

func readLayout(ctx context.Context, open files, rawIndex []byte, tag string) (contents, error) {
	index, err := v1.ParseIndexManifest(bytes.NewReader(rawIndex))
	if err != nil {
		return contents{}, fmt.Errorf("index.json cannot be read: %w", err)
	}
	candidates, err := chooseTag(index.Manifests, tag, func(entry v1.Descriptor) (names []string) {
		for _, annotation := range nameAnnotations {
			if name := entry.Annotations[annotation]; name != "" {
				names = append(names, name)
			}
		}
		return names
	})
	if err != nil {
		return contents{}, err
	}
	return follow(ctx, layout{open}, candidates)
}

// layout is the repository of an OCI layout.
type layout struct{ open files }

func (l layout) blob(digest v1.Hash) (*io.SectionReader, error) {
	blob, err := l.open(path.Join("blobs", digest.Algorithm, digest.Hex))
	if err != nil {
		return nil, fmt.Errorf("a part of it is missing: %w", err)
	}
	return blob, nil
}

func (l layout) manifest(_ context.Context, digest v1.Hash) ([]byte, error) {
	blob, err := l.blob(digest)
	if err != nil {
		return nil, err
	}
	return readVerified(io.NopCloser(blob), digest)
}

func (l layout) config(ctx context.Context, digest v1.Hash) ([]byte, error) {
	return l.manifest(ctx, digest)
}

func (l layout) layers(_ context.Context, wanted []v1.Descriptor) (blobs []*io.SectionReader, err error) {
	blobs = make([]*io.SectionReader, len(wanted))
	for index, layer := range wanted {
		if blobs[index], err = l.blob(layer.Digest); err != nil {
			return nil, err
		}
	}
	return blobs, nil
}

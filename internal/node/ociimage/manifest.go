package ociimage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"godel.dev/godel/pkg/api"
)

// host is the platform of a sandbox, which is Linux wherever the driver runs.
var host = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

func runsHere(platform v1.Platform) bool {
	return platform.OS == host.OS && platform.Architecture == host.Architecture
}

func wrongPlatform(offered []string) error {
	return api.Errorf(api.CodeUnsupported, "this node needs %s, and the image is only for %s", host, strings.Join(offered, ", "))
}

// repository is a registry's or a layout's content, by digest. It verifies manifests and configurations.
type repository interface {
	manifest(context.Context, v1.Hash) ([]byte, error)
	config(context.Context, v1.Hash) ([]byte, error)
	layers(context.Context, []v1.Descriptor) ([]*io.SectionReader, error)
}

// follow goes from some manifests, through any indexes, to this host's image.
func follow(ctx context.Context, from repository, candidates []v1.Descriptor) (contents, error) {
	const deepestIndex = 8
	for range deepestIndex {
		chosen, err := choosePlatform(candidates)
		if err != nil {
			return contents{}, err
		}
		if chosen.MediaType.IsSchema1() {
			return contents{}, api.Errorf(api.CodeUnsupported, "it has Docker's obsolete schema 1; push it again with a current tool")
		}
		raw, err := from.manifest(ctx, chosen.Digest)
		if err != nil {
			return contents{}, err
		}
		index, err := v1.ParseIndexManifest(bytes.NewReader(raw))
		if err != nil {
			return contents{}, fmt.Errorf("its manifest cannot be read: %w", err)
		}
		if !chosen.MediaType.IsIndex() && index.Manifests == nil {
			return readManifest(ctx, from, chosen.Digest, raw)
		}
		candidates = index.Manifests
	}
	return contents{}, fmt.Errorf("its indexes are nested more than %d deep", deepestIndex)
}

// choosePlatform prefers the variant that every processor of this architecture runs.
func choosePlatform(candidates []v1.Descriptor) (v1.Descriptor, error) {
	for _, suits := range []func(*v1.Platform) bool{
		func(p *v1.Platform) bool {
			return p != nil && runsHere(*p) && slices.Contains([]string{"", "v1", "v8"}, p.Variant)
		},
		func(p *v1.Platform) bool { return p != nil && runsHere(*p) },
		func(p *v1.Platform) bool { return p == nil },
	} {
		if at := slices.IndexFunc(candidates, func(candidate v1.Descriptor) bool { return suits(candidate.Platform) }); at >= 0 {
			return candidates[at], nil
		}
	}
	var offered []string
	for _, candidate := range candidates {
		// That is how an index lists attestations.
		if candidate.Platform.OS != "unknown" {
			offered = append(offered, candidate.Platform.String())
		}
	}
	if offered == nil {
		return v1.Descriptor{}, errors.New("its index lists no image")
	}
	return v1.Descriptor{}, wrongPlatform(offered)
}

func readManifest(ctx context.Context, from repository, digest v1.Hash, raw []byte) (contents, error) {
	found := contents{digest: digest}
	manifest, err := v1.ParseManifest(bytes.NewReader(raw))
	if err != nil {
		return found, fmt.Errorf("its manifest cannot be read: %w", err)
	}
	if manifest.Config.MediaType == featureConfig {
		return readFeature(ctx, from, digest, manifest.Layers)
	}
	if !manifest.Config.MediaType.IsConfig() {
		return found, fmt.Errorf("it is not a container image: its configuration is of the type %q", manifest.Config.MediaType)
	}
	if raw, err = from.config(ctx, manifest.Config.Digest); err != nil {
		return found, err
	}
	if found.config, err = parseConfig(raw, len(manifest.Layers)); err != nil {
		return found, err
	}
	found.blobs, err = from.layers(ctx, manifest.Layers)
	return found, err
}

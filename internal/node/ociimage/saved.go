package ociimage

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// readSaved reads a `docker save` file, given its manifest.json.
func readSaved(open files, rawManifest []byte, tag string) (found contents, err error) {
	var images tarball.Manifest
	if err := json.Unmarshal(rawManifest, &images); err != nil {
		return found, fmt.Errorf("manifest.json cannot be read: %w", err)
	}
	if images, err = chooseTag(images, tag, func(image tarball.Descriptor) []string { return image.RepoTags }); err != nil {
		return found, err
	}
	if len(images) != 1 {
		return found, errors.New("it holds several images that no tag tells apart; save only one")
	}
	saved := images[0]
	raw, err := open.read(saved.Config)
	if err != nil {
		return found, fmt.Errorf("a part of it is missing: %w", err)
	}
	if found.digest, _, err = v1.SHA256(bytes.NewReader(raw)); err != nil {
		return found, err
	}
	// The configuration's name is its digest, in one of three forms.
	named := strings.TrimPrefix(strings.TrimSuffix(path.Base(saved.Config), ".json"), "sha256:")
	if len(named) == len(found.digest.Hex) && named != found.digest.Hex {
		return found, fmt.Errorf("%s is damaged: its content has another digest", saved.Config)
	}
	if found.config, err = parseConfig(raw, len(saved.Layers)); err != nil {
		return found, err
	}
	for _, name := range saved.Layers {
		blob, err := open(name)
		if err != nil {
			return found, fmt.Errorf("a part of it is missing: %w", err)
		}
		found.blobs = append(found.blobs, blob)
	}
	return found, nil
}

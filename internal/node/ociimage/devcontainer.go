package ociimage

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// A devcontainer's feature is an archive in a registry. It is read as an image that has only those files.
const (
	featureConfig = "application/vnd.devcontainers"
	featureLayer  = "application/vnd.devcontainers.layer.v1+tar"
)

func readFeature(ctx context.Context, from repository, digest v1.Hash, layers []v1.Descriptor) (found contents, err error) {
	// Older ones have an empty layer before it.
	index := slices.IndexFunc(layers, func(layer v1.Descriptor) bool { return layer.MediaType == featureLayer })
	if index < 0 {
		return found, errors.New("it is neither a container image nor a devcontainer's feature")
	}
	found = contents{digest: digest, config: &v1.ConfigFile{RootFS: v1.RootFS{DiffIDs: []v1.Hash{layers[index].Digest}}}}
	if found.blobs, err = from.layers(ctx, layers[index:index+1]); err != nil || !isCompressed(found.blobs[0]) {
		return found, err
	}
	var archive io.ReadCloser
	if archive, err = decompress(found.blobs[0]); err == nil {
		defer archive.Close()
		found.config.RootFS.DiffIDs[0], _, err = v1.SHA256(watchedReader{ctx: ctx, reader: archive})
	}
	return found, err
}

// remoteUser reads the label in which an image has a devcontainer's settings: one object, or a list whose last wins.
func remoteUser(labels map[string]string) string {
	type settings struct {
		RemoteUser    string `json:"remoteUser"`
		ContainerUser string `json:"containerUser"`
	}
	label, list := []byte(labels["devcontainer.metadata"]), []settings{}
	if json.Unmarshal(label, &list) != nil {
		list = make([]settings, 1)
		_ = json.Unmarshal(label, &list[0])
	}
	var last settings
	for _, one := range list {
		last = settings{cmp.Or(one.RemoteUser, last.RemoteUser), cmp.Or(one.ContainerUser, last.ContainerUser)}
	}
	return cmp.Or(last.RemoteUser, last.ContainerUser)
}

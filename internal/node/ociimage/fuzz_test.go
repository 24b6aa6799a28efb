package ociimage

import (
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"
)

// FuzzManifests reads an image whose documents are anything. @manifest and @config stand for their digests.
func FuzzManifests(f *testing.F) {
	const (
		manifest = `{"config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":"@config"},"layers":[{"digest":"@config"}]}`
		config   = `{"os":"linux","rootfs":{"diff_ids":["sha256:0000000000000000000000000000000000000000000000000000000000000000"]}}`
	)
	f.Add(`{"manifests":[{"digest":"@manifest","annotations":{"io.containerd.image.name":"a/b:1"}},{"platform":{"os":"unknown"}}]}`, manifest, config, "1")
	f.Add(`{"manifests":[{"digest":"@manifest"}]}`, `{"manifests":[{"digest":"@config","platform":{"os":"plan9"}}]}`, manifest, "")
	f.Add(`[{"Config":"config.json","RepoTags":["a:1"],"Layers":["config.json"]}]`, "", config, "a:1")
	f.Fuzz(func(t *testing.T, index, manifest, config, tag string) {
		held := map[string]string{"config.json": config}
		store := func(content string) string {
			digest, _, err := v1.SHA256(strings.NewReader(content))
			require.NoError(t, err)
			held[fmt.Sprintf("blobs/%s/%s", digest.Algorithm, digest.Hex)] = content
			return digest.String()
		}
		index = strings.ReplaceAll(index, "@manifest", store(strings.ReplaceAll(manifest, "@config", store(config))))
		open := func(name string) (*io.SectionReader, error) {
			content, found := held[name]
			if !found {
				return nil, fs.ErrNotExist
			}
			return io.NewSectionReader(strings.NewReader(content), 0, int64(len(content))), nil
		}
		check := func(found contents, err error) {
			if err == nil {
				require.Len(t, found.blobs, len(found.config.RootFS.DiffIDs))
			}
		}
		check(readLayout(t.Context(), open, []byte(index), tag))
		check(readSaved(open, []byte(index), tag))
	})
}

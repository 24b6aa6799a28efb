package snapstore

import (
	"archive/tar"
	"bytes"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
)

// FuzzStream takes anything for the files that a VM reads out.
func FuzzStream(f *testing.F) {
	var sent bytes.Buffer
	require.NoError(f, overlaystream.Part{Dir: variedFolder(f, 20)}.Write(&sent, nil))
	f.Add(sent.Bytes(), false)
	f.Add(sent.Bytes(), true)
	f.Fuzz(func(t *testing.T, sent []byte, overlay bool) {
		store, folder := newFixture(t), streamOf(sent)
		if overlay {
			folder.Lower = []string{files{"deep/old": "1"}.dir(t)}
		}
		if _, err := store.Capture(t.Context(), request("s", folder)); err == nil {
			require.NoError(t, store.verify("s"))
		}
	})
}

// FuzzImport takes an image's entries, each a line with tar's type, a name, and after a space a link's
// target. An empty line begins a layer.
func FuzzImport(f *testing.F) {
	f.Add("5usr/bin\n2bin usr/bin\n0bin/su\n1twin bin/su\n3dev/null\n1too dev/null\n\n0.wh.twin\n0usr/.wh..wh..opq\n6../pipe")
	f.Fuzz(func(t *testing.T, text string) {
		var layers [][]byte
		for lines := range strings.SplitSeq(text, "\n\n") {
			var layer bytes.Buffer
			writer := tar.NewWriter(&layer)
			for line := range strings.FieldsFuncSeq(lines, func(letter rune) bool { return letter == '\n' }) {
				name, target, _ := strings.Cut(line[1:], " ")
				if writer.WriteHeader(new(tarEntry(line[0], name, target).Header)) != nil {
					t.Skip()
				}
			}
			require.NoError(t, writer.Close())
			layers = append(layers, layer.Bytes())
		}
		store := newFixture(t)
		if _, err := store.importImage(0, layers...); err == nil {
			require.NoError(t, store.verify("image"))
		}
	})
}

// FuzzManifest gives anything a sound checksum, as whoever can write to the store could.
func FuzzManifest(f *testing.F) {
	listing, err := encodeListing(sampleTree())
	require.NoError(f, err)
	f.Add(`{"version":1,"trees":[{"path":"/workspace","layers":["base:` + string(inlineLayer(listing)) + `","sha256:00"],"base":1}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		store := newFixture(t)
		files{path.Join(teamsDir, team, manifestsDir, "s"): string(withChecksum([]byte(body)))}.in(t, store.location)
		if err := store.verify("s"); err != nil && !api.HasCode(err, api.CodeUnsupported) {
			require.ErrorIs(t, err, ErrDamaged)
		}
	})
}

package snapstore

import (
	"encoding/hex"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/driver"
)

func folderOf(name string, children ...*entry) *entry {
	return &entry{name: name, kind: kindFolder, mode: 0o755, children: children}
}

func sampleTree() *entry {
	file := &entry{name: "a", kind: kindFile, mode: 0o644, modified: timestamp{1, 2}, xattrs: []xattr{{"user.x", "y"}}, link: new(linkGroup),
		size: 100, extents: []extent{{at: 10, chunk: &chunk{digest{7}, 50}, offset: 5, size: 20}}}
	opaque := folderOf("c", &entry{name: "l", kind: kindSymlink, mode: 0o777, data: "../a"})
	opaque.opaque = true
	return folderOf("", file, file.named("b"), opaque, &entry{name: "d", kind: kindWhiteout}, &entry{name: "e", kind: kindFile, size: 2, data: "hi"})
}

func TestTheListingFormatStaysAsItIs(t *testing.T) {
	const version1 = "47444c010064da07000000000a026166c8060204020c757365722e7802790200c8010214000700000000000000000000000000000000000000000000000000000000000000640a28" +
		"026266c8060204020c757365722e7802790200c8010214000a28026364da070000000202026c6cfe0700000000082e2e2f6102647702656600000000000468690400"
	listing, err := encodeListing(sampleTree())
	require.NoError(t, err)
	require.Equal(t, version1, hex.EncodeToString(listing))
	decoded, err := decodeListing(listing)
	require.NoError(t, err)
	require.Equal(t, sampleTree(), decoded)
}

func TestAListingWithOwnersHasVersion2(t *testing.T) {
	const version2 = "47444c020064da0702020000000002026166da270c0e00000000000000"
	tree := folderOf("", &entry{name: "a", kind: kindFile, mode: 0o4755, owner: driver.Owner{User: 6, Group: 7}})
	tree.owner = driver.Owner{User: 1, Group: 1}
	listing, err := encodeListing(tree)
	require.NoError(t, err)
	require.Equal(t, version2, hex.EncodeToString(listing))
	decoded, err := decodeListing(listing)
	require.NoError(t, err)
	require.Equal(t, tree, decoded)
}

func TestListingsCannotLeadOutside(t *testing.T) {
	link := &entry{name: "a", kind: kindSymlink, data: "elsewhere"}
	for _, root := range []*entry{
		folderOf("", folderOf("..")), folderOf("", folderOf("a/b")), folderOf("", folderOf("")), folderOf("", link, folderOf("a")), link.named(""),
		folderOf("", &entry{name: "a", kind: kindFile, xattrs: []xattr{{"trusted.overlay.redirect", "/x"}}}),
		folderOf("", &entry{name: "a", kind: kindFile, size: 9, extents: []extent{{chunk: &chunk{size: 5}, size: 9}}}),
	} {
		listing, err := encodeListing(root)
		require.NoError(t, err)
		_, err = decodeListing(listing)
		require.ErrorIs(t, err, ErrDamaged)
	}
}

func FuzzDecodeListing(f *testing.F) {
	listing, err := encodeListing(sampleTree())
	require.NoError(f, err)
	for index := range listing {
		f.Add(listing[:index])
		f.Add(slices.Concat(listing[:index], []byte{listing[index] + 2}, listing[index+1:]))
	}
	f.Fuzz(func(t *testing.T, listing []byte) {
		root, err := decodeListing(listing)
		if err != nil {
			return
		}
		again, err := encodeListing(root)
		require.NoError(t, err)
		_, err = decodeListing(again)
		require.NoError(t, err)
	})
}

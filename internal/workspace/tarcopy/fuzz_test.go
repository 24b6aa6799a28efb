package tarcopy_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/workspace/tarcopy"
)

// FuzzUnpack takes the entries of archiveOf, one a line. Bytes at random would seldom get past tar's checksums.
func FuzzUnpack(f *testing.F) {
	f.Add("top/\ntop/file\ntop/hard => top/file\ntop/link -> ../neighbour\ntop/link/file")
	f.Add("top -> neighbour\ntop/")
	f.Add("top/a/../../neighbour/file\ntop/b => ../outside/file")
	f.Fuzz(func(t *testing.T, entries string) {
		// Whatever goes wrong, it does so within the test's own folder.
		if strings.Count(entries, "..") > 4 || strings.Contains("\n"+entries, "\n/") || strings.Contains(entries, " /") {
			t.Skip()
		}
		// A tar.Writer refuses these.
		if strings.Contains(entries, "\x00") || strings.Contains(entries, "/ ") {
			t.Skip()
		}
		folder := scratch(t) + "/1/2/3/4"
		write(t, folder+"/outside/file", "outside")
		write(t, folder+"/destination/neighbour/file", "neighbour")
		outside, neighbour := describe(t, folder+"/outside"), describe(t, folder+"/destination/neighbour")

		_ = tarcopy.UnpackAs(archiveOf(t, strings.Split(entries, "\n")...), folder+"/destination", "top")
		require.Equal(t, outside, describe(t, folder+"/outside"))
		require.Equal(t, neighbour, describe(t, folder+"/destination/neighbour"))
		require.Equal(t, []string{"destination", "outside"}, children(t, folder))
		require.Subset(t, []string{"neighbour", "top"}, children(t, folder+"/destination"))
	})
}

func children(t *testing.T, folder string) (found []string) {
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	for _, entry := range entries {
		found = append(found, entry.Name())
	}
	return found
}

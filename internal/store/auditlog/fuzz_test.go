package auditlog

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzSegment replaces a part of a sealed segment. Whatever the change, it is found.
func FuzzSegment(f *testing.F) {
	f.Add(uint16(0), uint16(0), []byte(" "))
	f.Add(uint16(600), uint16(90), []byte("{}\n"))
	f.Add(uint16(65535), uint16(0), []byte("\n"))
	f.Fuzz(func(t *testing.T, at, length uint16, with []byte) {
		a, seals := three(t)
		sound, err := os.ReadFile(a.Path(2))
		require.NoError(t, err)
		from := min(int(at), len(sound))
		changed := slices.Concat(sound[:from], with, sound[min(from+int(length), len(sound)):])
		require.NoError(t, os.Remove(a.Path(2)))
		require.NoError(t, os.WriteFile(a.Path(2), changed, 0o600))

		// The last line's ending is no part of a record.
		intact := bytes.Equal(bytes.TrimSuffix(changed, newline), bytes.TrimSuffix(sound, newline))
		require.Equal(t, intact, len(findings(t, a, seals[3])) == 0)
		if read, err := sequences(a, 3, 0); err == nil {
			require.Equal(t, []uint64{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, read)
		}
	})
}

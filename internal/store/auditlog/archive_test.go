package auditlog

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

var (
	key      = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))
	otherKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, ed25519.SeedSize))
)

func timeOf(sequence uint64) time.Time { return time.Unix(1_800_000_000+int64(sequence), 0).UTC() }

func records(first, last uint64, text string) (made []api.LogRecord) {
	for sequence := first; sequence <= last; sequence++ {
		made = append(made, api.LogRecord{Sequence: sequence, Time: timeOf(sequence), Events: fmt.Appendf(nil, "[\n%q]", text)})
	}
	return made
}

// three is an archive with the records 1 to 4, 5 to 8 and 9 to 12. seals[0] is zero.
func three(t *testing.T) (a Archive, seals [4]api.Seal) {
	a = Archive{Dir: Dir(t.TempDir()), Keys: []string{PublicKey(key)}}
	for number := range uint64(3) {
		var err error
		seals[number+1], err = a.Append(key, seals[number], records(4*number+1, 4*number+4, "first"))
		require.NoError(t, err)
	}
	return a, seals
}

func sequences(a Archive, segment, after uint64) (read []uint64, err error) {
	history, err := a.History(segment)
	if err != nil {
		return nil, err
	}
	err = history.Read(after, func(record api.LogRecord) error {
		read = append(read, record.Sequence)
		return nil
	})
	return read, err
}

func findings(t *testing.T, a Archive, head api.Seal) (found []string) {
	report, err := a.Verify(t.Context(), head)
	require.NoError(t, err)
	for _, problem := range report.Problems {
		found = append(found, fmt.Sprintf("%s %d/%d", problem.Kind, problem.Segment, problem.Record))
	}
	return found
}

func TestVerifyNamesTheRecord(t *testing.T) {
	type lines = [][]byte
	replace := func(at int, old, with string) func(lines) lines {
		return func(l lines) lines {
			l[at] = bytes.Replace(l[at], []byte(old), []byte(with), 1)
			return l
		}
	}
	for name, test := range map[string]struct {
		edit func(lines) lines
		want []string
	}{
		"edited":       {replace(3, "first", "other"), []string{"edited 2/6"}},
		"renumbered":   {replace(3, `"sequence":6`, `"sequence":7`), []string{"edited 2/6"}},
		"garbled":      {replace(3, "{", "?"), []string{"edited 2/6"}},
		"removed":      {func(l lines) lines { return slices.Delete(l, 4, 5) }, []string{"removed 2/7"}},
		"last removed": {func(l lines) lines { return slices.Delete(l, 5, 6) }, []string{"removed 2/8"}},
		"repeated":     {func(l lines) lines { return slices.Insert(l, 3, l[2]) }, []string{"inserted 2/0"}},
		"appended":     {func(l lines) lines { return slices.Insert(l, 6, []byte("{}\n")) }, []string{"inserted 2/0"}},
		"swapped":      {func(l lines) lines { l[3], l[4] = l[4], l[3]; return l }, []string{"reordered 2/6"}},
		"index":        {replace(1, `"sequence":6`, `"sequence":9`), []string{"forged 2/0"}},
		"seal":         {replace(0, `"last":8`, `"last":7`), []string{"forged 2/0"}},
		"emptied":      {func(lines) lines { return nil }, []string{"forged 2/0"}},
	} {
		t.Run(name, func(t *testing.T) {
			a, seals := three(t)
			content, err := os.ReadFile(a.Path(2))
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(a.Path(2), bytes.Join(test.edit(bytes.SplitAfter(content, newline)), nil), 0o600))
			assert.Equal(t, test.want, findings(t, a, seals[3]))
			_, err = sequences(a, 3, 0)
			assert.ErrorContains(t, err, a.Path(2), "a reader must not be handed it")
		})
	}
}

func TestVerifyFollowsTheChain(t *testing.T) {
	a, seals := three(t)
	assert.Empty(t, findings(t, a, seals[3]))
	assert.Empty(t, findings(t, a, seals[1]), "an older head")

	second, err := os.ReadFile(a.Path(2))
	require.NoError(t, err)
	require.NoError(t, os.Remove(a.Path(2)))
	report, err := a.Verify(t.Context(), seals[3])
	require.NoError(t, err)
	assert.Equal(t, []Problem{{Removed, 2, 0, a.Path(2), "removed: segment 2, with records 5 to 8"}}, report.Problems)

	_, err = a.Append(otherKey, seals[1], records(5, 8, "other"))
	require.NoError(t, err)
	assert.Equal(t, []string{"forged 2/0"}, findings(t, a, seals[3]), "another key")

	require.NoError(t, os.Remove(a.Path(2)))
	rewritten, err := a.Append(key, seals[1], records(5, 8, "other"))
	require.NoError(t, err)
	assert.Equal(t, []string{"forged 3/0"}, findings(t, a, seals[3]), "one segment sealed anew")

	require.NoError(t, os.Remove(a.Path(3)))
	assert.Empty(t, findings(t, a, api.Seal{}))
	assert.Equal(t, []string{"cut 3/0"}, findings(t, a, seals[3]))

	_, err = a.Append(key, rewritten, records(9, 12, "first"))
	require.NoError(t, err)
	assert.Equal(t, []string{"forged 3/0"}, findings(t, a, seals[3]), "all sealed anew")

	require.NoError(t, os.WriteFile(a.Path(3), second, 0o600))
	assert.Equal(t, []string{"reordered 3/0"}, findings(t, a, seals[3]))

	seals[3].Last++
	_, err = a.Verify(t.Context(), seals[3])
	assert.ErrorContains(t, err, "the head does not match its signature")
}

func TestASegmentIsWrittenOnce(t *testing.T) {
	a, seals := three(t)
	_, err := a.Append(key, seals[2], records(9, 10, "other"))
	require.ErrorIs(t, err, ErrTaken)
	for _, known := range seals {
		head, err := a.Head(known)
		require.NoError(t, err)
		assert.Equal(t, seals[3], head)
	}
}

func TestTheHeadIsFoundInALaterFolder(t *testing.T) {
	a, seals := three(t)
	seals[3].Segment = segmentsPerFolder - 1
	later, err := a.Append(key, seals[3], records(13, 13, "first"))
	require.NoError(t, err)
	head, err := a.Head(api.Seal{})
	require.NoError(t, err)
	assert.Equal(t, later, head)
}

func TestAHistoryLeavesOutWhatABranchAbandoned(t *testing.T) {
	a, seals := three(t)
	head, err := a.Branch(key, seals[3], 1, records(5, 6, "second"))
	require.NoError(t, err)
	head, err = a.Append(key, head, records(7, 7, "second"))
	require.NoError(t, err)
	for after := range uint64(7) {
		read, err := sequences(a, head.Segment, after)
		require.NoError(t, err)
		assert.Equal(t, []uint64{1, 2, 3, 4, 5, 6, 7}[after:], read)

		history, err := a.History(head.Segment)
		require.NoError(t, err)
		before, err := history.SequenceBefore(timeOf(after + 1))
		require.NoError(t, err)
		assert.Equal(t, after, before)
	}
	report, err := a.Verify(t.Context(), head)
	require.NoError(t, err)
	assert.Equal(t, Report{Segments: 5, Records: 15, Head: head, Branches: []uint64{4}, Problems: []Problem{}}, report)
}

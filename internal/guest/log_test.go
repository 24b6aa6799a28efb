package guest

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
)

func TestLogKeepsTheStreamOfEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		log := newOutputLog(true)
		var want []byte
		for _, size := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 2, 1000, blockSize - 1, blockSize}), 1, 12).Draw(t, "sizes") {
			kind := rapid.SampledFrom([]frame.Kind{frame.Stdout, frame.Stderr}).Draw(t, "kind")
			data := bytes.Repeat([]byte{byte(kind)}, size)
			log.write(kind, data)
			want = append(want, data...)
		}
		log.close()

		offset := rapid.IntRange(0, len(want)).Draw(t, "offset")
		reader, err := log.attach(int64(offset))
		require.NoError(t, err)
		var got []byte
		for kind, piece, err := reader.read(); err == nil; kind, piece, err = reader.read() {
			require.Equal(t, len(piece), bytes.Count(piece, []byte{byte(kind)}))
			got = append(got, piece...)
		}
		require.True(t, bytes.Equal(want[offset:], got))
	})
}

func fill(log *outputLog) {
	for piece := make([]byte, 50000); log.hasRoom(len(piece)); {
		log.write(frame.Stdout, piece)
	}
}

func TestLogKeepsHistoryForAReaderThatBrokeOff(t *testing.T) {
	log := newOutputLog(false)
	fill(log)
	require.InDelta(t, logCapacity, log.end, blockSize)

	reader, err := log.attach(0)
	require.NoError(t, err)
	for reader.offset < 3*logCapacity {
		_, _, err := reader.read()
		require.NoError(t, err)
		fill(log)
		require.LessOrEqual(t, log.end-log.start, int64(logCapacity))
	}
	require.LessOrEqual(t, log.end-reader.offset, int64(logReadAhead))

	reader.close()
	fill(log)
	require.LessOrEqual(t, log.end-log.start, int64(logCapacity))
	require.GreaterOrEqual(t, reader.offset-log.start, int64(logHistory))
}

func TestLogIsDiscardedOnlyAfterItsLastReader(t *testing.T) {
	log := newOutputLog(false)
	log.write(frame.Stdout, []byte("text"))
	log.close()
	reader, err := log.attach(guestwire.OldestKept)
	require.NoError(t, err)
	log.discard()
	_, piece, err := reader.read()
	require.NoError(t, err)
	require.Equal(t, "text", string(piece))
	reader.close()
	require.Empty(t, log.blocks)
}

package stores_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"
)

func TestObjectsOfEverySize(t *testing.T) {
	const chunk = 5 << 20
	inEachCloud(t, func(t *testing.T, m machine) {
		bucket := m.bucket()
		for _, size := range []int{0, 1, chunk, chunk + 1, 2 * chunk} {
			key, content := "a b/50%?#+é"+strconv.Itoa(size), make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{}).Read(content)
			require.NoError(t, bucket.WriteAll(t.Context(), key, content, &blob.WriterOptions{BufferSize: chunk, Metadata: map[string]string{"a": "b"}}))
			read, err := bucket.ReadAll(t.Context(), key)
			require.NoError(t, err)
			require.True(t, bytes.Equal(content, read), "%d bytes", size)
			attributes, err := bucket.Attributes(t.Context(), key)
			require.NoError(t, err)
			require.EqualValues(t, size, attributes.Size)
			require.Equal(t, "b", attributes.Metadata["a"])
		}
	})
}

func TestRanges(t *testing.T) {
	inEachCloud(t, func(t *testing.T, m machine) {
		bucket := m.bucket()
		require.NoError(t, bucket.WriteAll(t.Context(), "k", []byte("0123456789"), nil))
		for span, want := range map[[2]int64]string{{0, 3}: "012", {4, 2}: "45", {7, -1}: "789", {8, 9}: "89", {3, 0}: ""} {
			reader, err := bucket.NewRangeReader(t.Context(), "k", span[0], span[1], nil)
			require.NoError(t, err)
			read, err := io.ReadAll(reader)
			require.NoError(t, err)
			require.Equal(t, want, string(read))
			require.EqualValues(t, 10, reader.Size(), "%v", span)
			require.NoError(t, reader.Close())
		}
	})
}

func TestWritesThatLeaveNothing(t *testing.T) {
	inEachCloud(t, func(t *testing.T, m machine) {
		bucket, once := m.bucket(), &blob.WriterOptions{IfNotExist: true}
		require.NoError(t, bucket.WriteAll(t.Context(), "k", []byte("first"), once))
		require.Equal(t, gcerrors.FailedPrecondition, gcerrors.Code(bucket.WriteAll(t.Context(), "k", []byte("second"), once)))

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		writer, err := bucket.NewWriter(ctx, "k", &blob.WriterOptions{ContentType: "text/plain"})
		require.NoError(t, err)
		_, err = writer.Write([]byte("given up"))
		require.NoError(t, err)
		cancel()
		require.Error(t, writer.Close())

		read, err := bucket.ReadAll(t.Context(), "k")
		require.NoError(t, err)
		require.Equal(t, "first", string(read))
	})
}

func TestListingsInPages(t *testing.T) {
	inEachCloud(t, func(t *testing.T, m machine) {
		bucket, keys := m.bucket(), []string{"d/a", "d/b", "d/c/1", "d/c/2", "d/e"}
		for _, key := range keys {
			require.NoError(t, bucket.WriteAll(t.Context(), key, []byte(key), nil))
		}
		list := func(size int, delimiter string) (listed []string) {
			for token := blob.FirstPageToken; len(token) > 0; {
				page, next, err := bucket.ListPage(t.Context(), token, size, &blob.ListOptions{Prefix: "d/", Delimiter: delimiter})
				require.NoError(t, err)
				for _, object := range page {
					listed = append(listed, object.Key)
				}
				token = next
			}
			return listed
		}
		require.Equal(t, keys, list(2, ""))
		require.Equal(t, []string{"d/a", "d/b", "d/c/", "d/e"}, list(10, "/"))
	})
}

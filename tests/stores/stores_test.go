// Package stores_test runs the snapshot store against servers that speak S3's and GCS's protocols.
package stores_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"

	_ "godel.dev/godel/internal/daemon/cloudblob"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/tests/buckets"
)

const (
	bucketName = "snapshots"
	team       = "blue"
	prefix     = "godel/"
)

func startS3(t *testing.T) string {
	bucket := buckets.S3(t, bucketName).Use(t)
	return bucket.URL + "?" + bucket.Options + "&prefix=" + prefix
}

func startGCS(t *testing.T) string {
	return buckets.GCS(t, bucketName).Use(t).URL + "?prefix=" + prefix
}

// machine is a node that has seen nothing yet.
type machine struct {
	*testing.T
	*snapstore.Node
	store *snapstore.Store
	url   string
}

func newMachine(t *testing.T, url string) machine {
	store, err := snapstore.Open(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	node, err := snapstore.OpenNode(store, snapstore.NodeOptions{Dir: t.TempDir(), Owner: -1})
	require.NoError(t, err)
	return machine{t, node, store, url}
}

func inEachCloud(t *testing.T, test func(t *testing.T, m machine)) {
	t.Run("S3", func(t *testing.T) { test(t, newMachine(t, startS3(t))) })
	t.Run("GCS", func(t *testing.T) { test(t, newMachine(t, startGCS(t))) })
}

// workspace makes one large file and some small ones, none of which compress.
func workspace(t *testing.T, seed byte) string {
	dir, noise := t.TempDir(), rand.NewChaCha8([32]byte{seed})
	for index := range 40 {
		content := make([]byte, 5000)
		if index == 0 {
			content = make([]byte, 4<<20)
		}
		_, _ = noise.Read(content)
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint("file", index)), content, 0o644))
	}
	return dir
}

func (m machine) capture(id, dir string) api.Size {
	summary, err := m.Capture(m.Context(), snapstore.Capture{Team: team, ID: id, Source: "sandbox", Folders: []snapstore.Folder{{Path: "/workspace", Dir: dir}}})
	require.NoError(m, err)
	return summary.Added
}

// restoreElsewhere checks that another machine gets what is in dir.
func (m machine) restoreElsewhere(id, dir string) error {
	m = newMachine(m.T, m.url)
	manifest, err := m.store.Manifest(m.Context(), team, id)
	if err != nil {
		return err
	}
	layers, err := m.Layers(m.Context(), team, "", manifest.Trees[0].Layers)
	if err != nil {
		return err
	}
	require.Equal(m, contents(m.T, dir), contents(m.T, layers[0]))
	return nil
}

func contents(t *testing.T, dir string) map[string][32]byte {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	found := map[string][32]byte{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		found[entry.Name()] = sha256.Sum256(content)
	}
	return found
}

func (m machine) bucket() *blob.Bucket {
	bucket, err := blob.OpenBucket(m.Context(), m.url)
	require.NoError(m, err)
	m.Cleanup(func() { require.NoError(m, bucket.Close()) })
	return bucket
}

func (m machine) keys(dir string) (keys []string) {
	for objects := m.bucket().List(&blob.ListOptions{Prefix: "teams/" + team + "/" + dir + "/"}); ; {
		object, err := objects.Next(m.Context())
		if errors.Is(err, io.EOF) {
			return keys
		}
		require.NoError(m, err)
		keys = append(keys, object.Key)
	}
}

func (m machine) collect(roots ...string) api.Size {
	stored, err := m.store.Collect(m.Context(), team, func(context.Context) ([]string, error) { return roots, nil })
	require.NoError(m, err)
	return stored
}

func TestCaptureAndRestore(t *testing.T) {
	inEachCloud(t, func(t *testing.T, m machine) {
		dir := workspace(t, 1)
		require.Greater(t, m.capture("first", dir), 4*api.MiB)
		require.NoError(t, m.restoreElsewhere("first", dir))

		require.NoError(t, os.WriteFile(filepath.Join(dir, "note"), []byte("hello\n"), 0o644))
		require.Less(t, newMachine(t, m.url).capture("second", dir), 10*api.KiB)
		require.NoError(t, m.restoreElsewhere("second", dir))

		var patch strings.Builder
		require.NoError(t, m.store.Diff(t.Context(), team, "first", "second", "/workspace", &patch))
		require.Contains(t, patch.String(), "+hello\n")
		teams, err := m.store.Teams(t.Context())
		require.NoError(t, err)
		require.Equal(t, []string{team}, teams)
		require.True(t, api.HasCode(m.restoreElsewhere("third", dir), api.CodeNotFound))

		_, err = snapstore.Open(t.Context(), strings.Replace(m.url, bucketName, "missing", 1))
		require.ErrorContains(t, err, "listing the bucket")
	})
}

func TestCorruptionIsReportedAndThenHealed(t *testing.T) {
	inEachCloud(t, func(t *testing.T, m machine) {
		dir := workspace(t, 1)
		m.capture("first", dir)
		bucket, key := m.bucket(), m.keys("objects")[0]
		content, err := bucket.ReadAll(t.Context(), key)
		require.NoError(t, err)
		content[len(content)/2] ^= 1
		require.NoError(t, bucket.WriteAll(t.Context(), key, content, nil))

		require.ErrorContains(t, m.restoreElsewhere("first", dir), "is corrupt")
		require.ErrorIs(t, m.store.Verify(t.Context(), team, "first"), snapstore.ErrDamaged)
		m.capture("second", dir)
		require.NoError(t, m.restoreElsewhere("second", dir))
	})
}

func TestCollection(t *testing.T) {
	inEachCloud(t, func(t *testing.T, m machine) {
		kept, late, dropped := workspace(t, 1), workspace(t, 2), workspace(t, 3)
		needed := m.capture("kept", kept) + m.capture("late", late)
		m.capture("dropped", dropped)
		calls := 0
		stored, err := m.store.Collect(t.Context(), team, func(context.Context) ([]string, error) {
			if calls++; calls == 1 {
				return []string{"kept"}, nil
			}
			require.NotEmpty(t, m.keys("fossils"))
			require.NoError(t, m.restoreElsewhere("late", late))
			return []string{"kept", "late"}, nil
		})
		require.NoError(t, err)
		require.Equal(t, needed, stored)
		require.Empty(t, m.keys("fossils"))
		require.NoError(t, errors.Join(m.restoreElsewhere("kept", kept), m.restoreElsewhere("late", late)))
		require.True(t, api.HasCode(m.restoreElsewhere("dropped", dropped), api.CodeNotFound))

		require.Greater(t, m.capture("again", dropped), 4*api.MiB)
		require.NoError(t, m.restoreElsewhere("again", dropped))
		require.Zero(t, m.collect())
		require.Empty(t, m.keys("objects"))
	})
}

func TestTheOwnersRecordIsNoTeamsData(t *testing.T) {
	inEachCloud(t, func(t *testing.T, m machine) {
		ctx, began := t.Context(), time.Now()
		record, err := m.store.Owner(ctx)
		require.NoError(t, err)
		require.Nil(t, record)
		require.NoError(t, m.store.SetOwner(ctx, []byte("first")))
		empty, err := m.store.IsEmpty(ctx)
		require.NoError(t, err)
		require.True(t, empty)

		m.capture("late", workspace(t, 1))
		ids, err := m.store.WrittenBetween(ctx, team, began, time.Now())
		require.NoError(t, err)
		require.Equal(t, []string{"late"}, ids)
		require.Zero(t, m.collect())
		record, err = m.store.Owner(ctx)
		require.NoError(t, err)
		require.Equal(t, "first", string(record))
	})
}

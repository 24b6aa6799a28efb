package statefile

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAdoptTakesWhatIsDamagedAndRefusesWhatIsNewer(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{"sound": `{"version":2,"key":"k"}`, "damaged": `{"key":`} {
		require.NoError(t, os.Mkdir(filepath.Join(dir, name), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name, Whole), []byte(content), 0o600))
	}
	keys := map[string]string{}
	take := func(name string, stored struct{ Key string }) { keys[name] = stored.Key }
	require.NoError(t, Adopt(dir, 2, take))
	require.Equal(t, map[string]string{"sound": "k", "damaged": ""}, keys)
	require.ErrorContains(t, Adopt(dir, 1, take), "upgrade Godel")
}

type sample struct {
	Version int    `json:"version"`
	Key     string `json:"key"`
}

func requireContent(t *testing.T, path, want string) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(content))
}

func TestAReplacedFileHasOnlyTheNewestState(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	require.Error(t, ReplaceSynced(dir, sample{}), "a folder that was removed stays so")
	require.NoError(t, Replace(dir, sample{1, "a"}))
	requireContent(t, filepath.Join(dir, "instance.json"), `{"version":1,"key":"a"}`)
	require.NoError(t, ReplaceSynced(dir, sample{1, "b"}))
	requireContent(t, filepath.Join(dir, "instance.json"), `{"version":1,"key":"b"}`)
}

func requireLast(t *testing.T, dir, want string, wantDamaged bool) {
	t.Helper()
	stored, damaged := ReadLast[sample](dir, 1)
	require.Equal(t, want, stored.Key)
	require.Equal(t, wantDamaged, damaged)
}

func TestTheLastWholeLineOfAJournalCounts(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "instance.jsonl")
	requireLast(t, filepath.Join(dir, "missing"), "", false)
	requireLast(t, dir, "", true)
	require.NoError(t, os.WriteFile(path, []byte("\n{\"vers"), 0o600))
	requireLast(t, dir, "", true)

	const torn = "\n" + `{"version":1,"key":"a"}` + "\n" + `{"version":1,"k`
	require.NoError(t, os.WriteFile(path, []byte(torn), 0o600))
	requireLast(t, dir, "a", true)
	require.NoError(t, Append(dir, sample{1, "b"}))
	requireContent(t, path, torn+"\n"+`{"version":1,"key":"b"}`)
	requireLast(t, dir, "b", false)

	stored, damaged := ReadLast[sample](dir, 2)
	require.Zero(t, stored)
	require.True(t, damaged)
}

func TestEitherCopyOfAJournalIsEnough(t *testing.T) {
	for _, name := range []string{Journal, Backup} {
		for _, size := range []int64{0, 30} {
			dir, syncer := t.TempDir(), NewSyncer()
			require.NoError(t, Append(dir, sample{1, "pooled"}))
			require.NoError(t, Append(dir, sample{1, "bound"}))
			syncer.Adopt(dir)
			syncer.Wait()
			require.NoError(t, os.Truncate(filepath.Join(dir, name), size))
			syncer.Soon(dir)
			syncer.Wait()
			requireLast(t, dir, "bound", false)
			require.NoError(t, Append(dir, sample{1, "revived"}))
			requireLast(t, dir, "revived", false)
		}
	}
}

func TestAFIFODoesNotHoldUpASync(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fifo")
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	require.NoError(t, syncPath(path))
}

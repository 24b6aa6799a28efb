package rlmstore

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

// firstVersion is a journal as version 1 of the store has it, with a last line that a crash has torn.
const firstVersion = `{"agent":"1","at":"2026-01-31T09:00:00Z","begin":{"query":"why?","model":"m","context_bytes":9}}
{"agent":"1","key":"1 turn 1","at":"2026-01-31T09:00:01Z","turn":1,"call":{"model":"m","text":"look","calls":1,"cached_calls":0,"input_tokens":7,"output_tokens":3,"cost":"0.5"}}
{"agent":"1","key":"1 turn 1 block 0","at":"2026-01-31T09:00:01Z","turn":1,"block":{"code":"x","output":"","started_at":"2026-01-31T09:00:01Z"}}
{"agent":"1.1","key":"1 abc 1","at":"2026-01-31T09:00:02Z","begin":{"query":"part","model":"s","context_bytes":4}}
{"agent":"1.1","key":"1.1 turn 1","at":"2026-01-31T09:00:03Z","turn":1,"call":{"model":"s","text":"so","calls":1,"cached_calls":0,"input_tokens":1,"output_tokens":1,"cost":"0.25"}}
{"agent":"1.1","key":"1.1 turn 2","at":"2026-01-31T09:00:04Z","turn":2,"call":{"mod`

func TestJournalResumes(t *testing.T) {
	store := In(t.TempDir())
	require.NoError(t, os.MkdirAll(store.Path("rl-1"), 0o700))
	require.NoError(t, os.WriteFile(store.Path("rl-1", journalName), []byte(firstVersion), 0o600))
	journal, err := store.Claim("rl-1")
	require.NoError(t, err)
	_, err = store.Claim("rl-1")
	assert.ErrorIs(t, err, ErrClaimed)
	assert.True(t, store.IsClaimed("rl-1"))

	require.NoError(t, journal.Add(Record{Agent: "1.1", Failure: &Failure{Most: api.Dollar / 4}}))
	require.NoError(t, journal.Add(Record{Agent: "1", Begin: &Begin{}}))
	require.NoError(t, journal.Add(Record{Agent: "1", Key: BlockKey("1", 1, 0), Turn: 1, Block: &api.RLMBlock{Code: "x", Output: "done"}}))
	require.NoError(t, journal.Add(Record{Agent: "1", Key: EndKey("1"), End: &End{State: api.RLMSucceeded, Answer: "so"}}))
	require.NoError(t, journal.Close())
	assert.False(t, store.IsClaimed("rl-1"))

	journal, err = store.Claim("rl-1")
	require.NoError(t, err)
	defer journal.Close()
	found, err := journal.Find(TurnKey("1.1", 1))
	require.NoError(t, err)
	assert.Equal(t, "so", found.Call.Text)
	found, err = journal.Find(TurnKey("1.1", 2))
	assert.NoError(t, err)
	assert.Zero(t, found)
	journal.Read(func(tree *Tree) {
		assert.Equal(t, api.RLMUsage{Calls: 2, InputTokens: 8, OutputTokens: 4, Cost: 3 * api.Dollar / 4}, tree.Agent("1").RLMUsage)
		assert.Equal(t, api.Dollar/4, tree.Models()["s"].Cost)
		assert.Equal(t, api.RLMCanceled, tree.Agent("1.1").State, "no child outlives its parent")
		assert.Equal(t, 1, tree.Starts)
		assert.Equal(t, api.RLMUsage{Calls: 3, InputTokens: 8, OutputTokens: 4, Cost: api.Dollar}, tree.Charged("1"))
	})
	steps, err := store.Steps("rl-1", "1")
	require.NoError(t, err)
	assert.Equal(t, []api.RLMStep{{Turn: 1, Reply: "look", Blocks: []api.RLMBlock{{Code: "x", Output: "done"}}}}, steps)
}

func TestPrune(t *testing.T) {
	store, now := In(t.TempDir()), time.Now()
	stays := map[string]bool{store.Path("kept"): true, store.Path("old"): false, filepath.Join(store.IndexDir(), "old"): false, filepath.Join(store.CacheDir(), "old"): false}
	for path := range stays {
		require.NoError(t, os.MkdirAll(path, 0o700))
		require.NoError(t, os.Chtimes(path, now, now.Add(-2*time.Hour)))
	}
	require.NoError(t, os.MkdirAll(store.Path("new"), 0o700))
	stays[store.Path("new")] = true
	require.NoError(t, store.Prune(now.Add(-time.Hour), func(run string) bool { return run == "kept" }))
	for path, expected := range stays {
		_, err := os.Stat(path)
		assert.Equal(t, expected, err == nil, path)
	}
}

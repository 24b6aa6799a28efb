// Package rlmstore keeps what recursive agents do, in the folder that the services share: each run's
// journal, from which it resumes, and the tree and the answer that the gateway serves.
package rlmstore

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

// Store is a folder.
type Store string

// In is the store beside the blobs in dir. Its name has the version of everything inside.
func In(blobDir string) Store { return Store(filepath.Join(blobDir, "rlm", "v1")) }

// Path is a place in the folder of the run with that id.
func (s Store) Path(run string, name ...string) string {
	return filepath.Join(append([]string{string(s), "runs", run}, name...)...)
}

// IndexDir holds the indexes of contexts.
func (s Store) IndexDir() string { return filepath.Join(string(s), "index") }

// CacheDir holds models' replies.
func (s Store) CacheDir() string { return filepath.Join(string(s), "cache") }

const journalName, treeName, answerName = "journal.jsonl", "tree.json", "answer"

// Agents returns a run's tree, each agent before its children. It is empty until the run has begun.
func (s Store) Agents(run string) (agents []api.RLMAgent, err error) {
	content, err := os.ReadFile(s.Path(run, treeName))
	if errors.Is(err, fs.ErrNotExist) {
		return []api.RLMAgent{}, nil
	} else if err != nil {
		return nil, err
	}
	err = json.Unmarshal(content, &agents)
	return agents, err
}

// WriteAgents replaces a run's tree.
func (s Store) WriteAgents(run string, agents []api.RLMAgent) error {
	content, err := api.Marshal(agents)
	if err != nil {
		return err
	}
	return durable.WriteFile(s.Path(run, treeName), content)
}

// Answer opens an answer that is too long for its run's facts.
func (s Store) Answer(run string) (*os.File, error) {
	file, err := os.Open(s.Path(run, answerName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, api.Errorf(api.CodeNotFound, "the answer of %s is not in the blob store, which keeps it for %d days", run, api.Retention/(24*time.Hour))
	}
	return file, err
}

// WriteAnswer returns when the answer is on disk.
func (s Store) WriteAnswer(run, answer string) error {
	return durable.WriteFile(s.Path(run, answerName), []byte(answer))
}

// Prune removes the runs, indexes and replies that were last written before a time, but for the runs that are kept.
func (s Store) Prune(before time.Time, isKept func(run string) bool) (err error) {
	for _, dir := range []string{s.Path(""), s.IndexDir(), s.CacheDir()} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if info, statErr := entry.Info(); statErr == nil && info.ModTime().Before(before) && !isKept(entry.Name()) {
				err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
			}
		}
	}
	return err
}

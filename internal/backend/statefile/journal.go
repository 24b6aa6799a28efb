// Package statefile stores what a restarted driver needs of each instance, as JSON with a "version", in
// the instance's folder. A crash leaves either the old state or the new one.
//
// A local backend appends to a journal (Append, ReadLast). A remote one replaces the whole file
// (Replace, ReplaceSynced, Adopt). Only ReplaceSynced waits for the disk, since a spawn would wait too.
// A Syncer makes the rest durable a moment later.
package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
)

const (
	// Journal has a line for each change of state. The last whole line counts.
	Journal = "instance.jsonl"
	// Backup is a Syncer's copy of the journal.
	Backup = "instance.backup.jsonl"
)

// Append adds a state to the journal in dir.
func Append(dir string, state any) error {
	line, err := json.Marshal(state)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(filepath.Join(dir, Journal), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// The newline comes first, so that it ends a line that a crash cut short.
	_, err = file.Write(append([]byte("\n"), line...))
	return errors.Join(err, file.Close())
}

// ReadLast returns the newest state of that version in dir's journal or its backup, or the zero state
// if there is none. Damaged says that the instance may have had a later state than that.
func ReadLast[State any](dir string, version int) (state State, damaged bool) {
	path := filepath.Join(dir, Journal)
	newest, backup := readJournal(path), readJournal(filepath.Join(dir, Backup))
	if backup.states > newest.states {
		// The next state must be appended to the whole history.
		slog.Warn("a sandbox's state is damaged, and is restored from its backup", "file", path, "error", overwrite(path, backup.content))
		newest = backup
	}
	if written, err := decode(newest.last, &state); err != nil || written != version {
		if _, err := os.Lstat(dir); err != nil {
			return *new(State), false
		}
		// After a power cut that is usual for those of a pool, which are never synced.
		slog.Warn("an instance's state is missing, damaged or of another version", "file", path)
		return *new(State), true
	}
	return state, !bytes.HasSuffix(newest.content, newest.last)
}

// journal is a file's content, with the number of its whole lines and the last of them.
type journal struct {
	content, last []byte
	states        int
}

// readJournal takes a file that cannot be read for an empty one.
func readJournal(path string) (j journal) {
	j.content, _ = os.ReadFile(path)
	for line := range bytes.SplitSeq(j.content, []byte("\n")) {
		if json.Valid(line) {
			j.last, j.states = line, j.states+1
		}
	}
	return j
}

// overwrite does not truncate first. A journal only grows, so a crash leaves the older lines whole.
func overwrite(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Truncate(int64(len(content))), file.Close())
}

// decode returns the version even if the rest does not fit into.
func decode(content []byte, into any) (version int, err error) {
	var header struct{ Version int }
	err = errors.Join(json.Unmarshal(content, &header), json.Unmarshal(content, into))
	return header.Version, err
}

// Package statefile stores what a restarted driver needs of each instance, as JSON with a "version", in
// the instance's folder. A crash leaves either the old state or the new one.
//
// A local backend appends to a journal (Append, ReadLast). A remote one replaces the whole file
// (Replace, ReplaceSynced, Adopt). Only ReplaceSynced waits for the disk, since a spawn would wait too.
package statefile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Journal has a line for each change of state. The last whole line counts.
const Journal = "instance.jsonl"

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

// ReadLast reads the newest state in dir's journal, which must have that version. It reports false if there is none.
func ReadLast(dir string, version int, into any) (found bool, err error) {
	path := filepath.Join(dir, Journal)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for _, line := range slices.Backward(bytes.Split(content, []byte("\n"))) {
		if !json.Valid(line) {
			continue
		}
		if written, err := decode(line, into); err != nil || written != version {
			return false, fmt.Errorf("%s is damaged, or has another format than %d", path, version)
		}
		return true, nil
	}
	return false, nil
}

// decode returns the version even if the rest does not fit into.
func decode(content []byte, into any) (version int, err error) {
	var header struct{ Version int }
	err = errors.Join(json.Unmarshal(content, &header), json.Unmarshal(content, into))
	return header.Version, err
}

package rlmstore

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

// ErrClaimed is Claim's error while another process carries the run out.
var ErrClaimed = errors.New("the run is another replica's")

// Journal is a run's records, for the one process that carries it out. It is safe for concurrent use.
type Journal struct {
	file *os.File

	mutex sync.Mutex
	size  int64
	// places has where each key's record is, so that replies need not stay in memory.
	places map[string][2]int64
	tree   Tree
}

// Claim opens a run's journal, or begins it. The claim ends with Close, or with the process.
func (s Store) Claim(run string) (_ *Journal, err error) {
	path := s.Path(run, journalName)
	if _, err := os.Stat(path); err != nil {
		if err := durable.WriteNew(path, nil); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	j := &Journal{file: file, places: map[string][2]int64{}}
	if err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		err = ErrClaimed
	} else if err == nil {
		err = j.load()
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return j, nil
}

// IsClaimed reports whether a process carries the run out.
func (s Store) IsClaimed(run string) bool {
	file, err := os.Open(s.Path(run, journalName))
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// load passes over what a crash has torn, which was never synced and so never relied on.
func (j *Journal) load() error {
	err := eachLine(j.file, func(line []byte) {
		var record Record
		if json.Unmarshal(line, &record) != nil {
			record = Record{}
		}
		j.note(record, len(line))
	})
	return errors.Join(err, j.file.Truncate(j.size))
}

// eachLine leaves out a last line that is not whole.
func eachLine(from io.Reader, found func([]byte)) error {
	for lines := bufio.NewReaderSize(from, 64<<10); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		found(line)
	}
}

func (j *Journal) note(record Record, length int) {
	if record.Key != "" {
		j.places[record.Key] = [2]int64{j.size, int64(length)}
	}
	j.size += int64(length)
	j.tree.apply(record)
}

// Close ends the claim.
func (j *Journal) Close() error { return j.file.Close() }

// Add appends a record. One that cost money is on disk when it returns, with all before it.
func (j *Journal) Add(record Record) error {
	record.At = time.Now().UTC()
	line, err := api.Marshal(record)
	if err != nil {
		return err
	}
	line = append(line, '\n')
	j.mutex.Lock()
	if _, err = j.file.WriteAt(line, j.size); err != nil {
		// The money is gone all the same, and must reach the ledger.
		j.tree.apply(record)
	} else {
		j.note(record, len(line))
	}
	j.mutex.Unlock()
	if err == nil && record.Call != nil && record.Call.CachedCalls == 0 {
		err = j.file.Sync()
	}
	if err != nil {
		return fmt.Errorf("the run's journal cannot be written: %w", err)
	}
	return nil
}

// Find returns the last record with a key, or else an empty one.
func (j *Journal) Find(key string) (record Record, err error) {
	j.mutex.Lock()
	place, found := j.places[key]
	j.mutex.Unlock()
	if !found {
		return record, nil
	}
	line := make([]byte, place[1])
	if _, err := j.file.ReadAt(line, place[0]); err != nil {
		return record, fmt.Errorf("the run's journal cannot be read: %w", err)
	}
	err = json.Unmarshal(line, &record)
	return record, err
}

// Read shows look the tree as it is. It must not keep it.
func (j *Journal) Read(look func(*Tree)) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	look(&j.tree)
}

// Steps reads what an agent has done so far, also while its run goes on.
func (s Store) Steps(run, agent string) ([]api.RLMStep, error) {
	steps := []api.RLMStep{}
	file, err := os.Open(s.Path(run, journalName))
	if errors.Is(err, fs.ErrNotExist) {
		return steps, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	prefix, blocks := fmt.Appendf(nil, `{"agent":%q,`, agent), map[string]int{}
	err = eachLine(file, func(line []byte) {
		var record Record
		switch {
		case !bytes.HasPrefix(line, prefix) || json.Unmarshal(line, &record) != nil:
		case record.Call != nil && record.Turn == len(steps)+1:
			steps = append(steps, api.RLMStep{Turn: record.Turn, Reply: record.Call.Text, Blocks: []api.RLMBlock{}})
		case record.Block != nil && record.Turn >= 1 && record.Turn <= len(steps):
			step := &steps[record.Turn-1]
			if index, begun := blocks[record.Key]; begun {
				step.Blocks[index] = *record.Block
			} else {
				blocks[record.Key], step.Blocks = len(step.Blocks), append(step.Blocks, *record.Block)
			}
		}
	})
	return steps, err
}

// Package auditlog keeps the log as a chain of signed segments in a folder, and checks such a chain. It
// needs no server, and no secret but to write.
//
// A segment is never changed. Several writers may share a folder: of two that write the same segment
// one gets ErrTaken. Readers hand out only what a trusted key has signed.
package auditlog

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

const (
	segmentsPerFolder = 10_000
	suffix            = ".jsonl"
)

// Archive is a folder of segments, with the public keys that may have signed them.
type Archive struct {
	Dir  string
	Keys []string

	anyKey bool
}

// Dir is where the archive is in a blob store's folder.
func Dir(blobDir string) string { return filepath.Join(blobDir, "audit") }

// Path is where a segment is. The first has the number 1.
func (a Archive) Path(number uint64) string {
	return filepath.Join(a.Dir, fmt.Sprintf("%05d", number/segmentsPerFolder), fmt.Sprintf("%09d%s", number, suffix))
}

// numbers lists the segments in order: all of them, or at least the newest.
func (a Archive) numbers(all bool) (numbers []uint64, err error) {
	folders, err := os.ReadDir(a.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, folder := range slices.Backward(folders) {
		if _, err := strconv.ParseUint(folder.Name(), 10, 64); err != nil {
			continue
		}
		files, err := os.ReadDir(filepath.Join(a.Dir, folder.Name()))
		if err != nil {
			return nil, err
		}
		for _, file := range files {
			number, _ := strconv.ParseUint(strings.TrimSuffix(file.Name(), suffix), 10, 64)
			if number > 0 && a.Path(number) == filepath.Join(a.Dir, folder.Name(), file.Name()) {
				numbers = append(numbers, number)
			}
		}
		if !all && len(numbers) > 0 {
			break
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

// Head returns the newest seal, which is zero in an empty archive. known, unless zero, is an earlier
// head, from which the search goes on.
func (a Archive) Head(known api.Seal) (api.Seal, error) {
	if known.Segment == 0 {
		numbers, err := a.numbers(false)
		if err != nil || len(numbers) == 0 {
			return known, err
		}
		return a.Seal(numbers[len(numbers)-1])
	}
	for {
		next, err := a.Seal(known.Segment + 1)
		if errors.Is(err, fs.ErrNotExist) {
			return known, nil
		} else if err != nil {
			return known, err
		}
		known = next
	}
}

// Peek is Head for one who does not know the keys, and so accepts any signature. It tells how far the
// archive in dir reaches, but vouches for nothing.
func Peek(dir string) (api.Seal, error) { return Archive{Dir: dir, anyKey: true}.Head(api.Seal{}) }

// Seal reads one segment's.
func (a Archive) Seal(number uint64) (api.Seal, error) {
	file, err := os.Open(a.Path(number))
	if err != nil {
		return api.Seal{}, err
	}
	defer file.Close()
	// A line that is cut short does not pass for a seal.
	line, _ := bufio.NewReader(file).ReadSlice('\n')
	if claim := (api.Seal{}); a.anyKey && json.Unmarshal(line, &claim) == nil {
		a.Keys = []string{claim.Key}
	}
	seal, err := decodeSeal(bytes.TrimSuffix(line, newline), a.Keys)
	if err == nil && seal.Segment != number {
		err = fmt.Errorf("it is segment %d", seal.Segment)
	}
	if err != nil {
		return api.Seal{}, a.damaged(number, err)
	}
	return seal, nil
}

func (a Archive) damaged(number uint64, cause error) error {
	return fmt.Errorf("%s: %w; `godel audit verify` checks the whole archive", a.Path(number), cause)
}

// ErrTaken says that another writer has added to the archive meanwhile.
var ErrTaken = errors.New("the segment has been written already")

// Append adds records, at least one, that follow those of head. It returns when they are on disk.
func (a Archive) Append(key ed25519.PrivateKey, head api.Seal, records []api.LogRecord) (api.Seal, error) {
	return a.write(key, head, max(head.Origin, 1), head.Base, records)
}

// Branch is Append for a log that was replaced, whose records follow those of the segment base, or none.
func (a Archive) Branch(key ed25519.PrivateKey, head api.Seal, base uint64, records []api.LogRecord) (api.Seal, error) {
	return a.write(key, head, head.Segment+1, base, records)
}

func (a Archive) write(key ed25519.PrivateKey, head api.Seal, origin, base uint64, records []api.LogRecord) (api.Seal, error) {
	seal, content, err := encodeSegment(api.Seal{Segment: head.Segment + 1, Origin: origin, Base: base, Previous: Hash(head)}, key, records)
	if err != nil {
		return head, err
	}
	if err := durable.WriteNew(a.Path(seal.Segment), content); errors.Is(err, fs.ErrExist) {
		return head, ErrTaken
	} else if err != nil {
		return head, err
	}
	return seal, nil
}

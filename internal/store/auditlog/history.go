package auditlog

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"godel.dev/godel/pkg/api"
)

// History is the log as it was when one segment was sealed. It leaves out the segments that a
// replacement of the log had abandoned by then, so its sequences only rise.
type History struct {
	archive Archive
	runs    []run
	length  uint64
}

// run is a range of segments.
type run struct{ first, count uint64 }

// History ends with the given segment. That of 0 is empty.
func (a Archive) History(number uint64) (History, error) {
	h := History{archive: a}
	for number != 0 {
		seal, err := a.Seal(number)
		if err != nil {
			return h, err
		}
		h.runs = slices.Insert(h.runs, 0, run{seal.Origin, number - seal.Origin + 1})
		h.length, number = h.length+h.runs[0].count, seal.Base
	}
	return h, nil
}

func (h History) number(place uint64) uint64 {
	for _, run := range h.runs {
		if place < run.count {
			return run.first + place
		}
		place -= run.count
	}
	return 0
}

// search returns how many segments come before the first that is late.
func (h History) search(isLate func(api.Seal) bool) (uint64, error) {
	low, high := uint64(0), h.length
	for low < high {
		middle := low + (high-low)/2
		seal, err := h.archive.Seal(h.number(middle))
		if err != nil {
			return 0, err
		}
		if isLate(seal) {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low, nil
}

// LastBefore returns the last seal before the first that is late, or zero. All after a late one must be late too.
func (h History) LastBefore(isLate func(api.Seal) bool) (api.Seal, error) {
	place, err := h.search(isLate)
	if err != nil || place == 0 {
		return api.Seal{}, err
	}
	return h.archive.Seal(h.number(place - 1))
}

// ErrStop ends a Read without an error, when its function returns it.
var ErrStop = errors.New("stop reading")

// Read calls handle with each record after the given sequence, in order.
func (h History) Read(after uint64, handle func(api.LogRecord) error) error {
	place, err := h.search(func(seal api.Seal) bool { return seal.Last > after })
	for ; err == nil && place < h.length; place++ {
		err = h.archive.read(h.number(place), after, handle)
	}
	if errors.Is(err, ErrStop) {
		return nil
	}
	return err
}

// SequenceBefore is the sequence after which come the records from the given time on.
func (h History) SequenceBefore(since time.Time) (uint64, error) {
	earlier, err := h.LastBefore(func(seal api.Seal) bool { return !seal.Until.Before(since) })
	if err != nil {
		return 0, err
	}
	sequence := earlier.Last
	err = h.Read(sequence, func(record api.LogRecord) error {
		if !record.Time.Before(since) {
			return ErrStop
		}
		sequence = record.Sequence
		return nil
	})
	return sequence, err
}

func (a Archive) read(number, after uint64, handle func(api.LogRecord) error) error {
	content, err := os.ReadFile(a.Path(number))
	if err != nil {
		return err
	}
	s, err := decodeSegment(content, a.Keys)
	switch {
	case err != nil:
		return a.damaged(number, err)
	case s.Segment != number || len(s.lines) != len(s.Records):
		return a.damaged(number, errors.New("it does not have the records that were sealed"))
	}
	for place, listed := range s.Records {
		if listed.Sequence <= after {
			continue
		}
		var record api.LogRecord
		if digest(s.lines[place]) != listed.Digest || json.Unmarshal(s.lines[place], &record) != nil {
			return a.damaged(number, fmt.Errorf("record %d is not as it was sealed", listed.Sequence))
		}
		if err := handle(record); err != nil {
			return err
		}
	}
	return nil
}

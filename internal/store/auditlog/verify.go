package auditlog

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"godel.dev/godel/pkg/api"
)

// Damage is a way in which an archive differs from what was sealed.
type Damage string

// The kinds of damage.
const (
	Edited    Damage = "edited"
	Removed   Damage = "removed"
	Reordered Damage = "reordered"
	Inserted  Damage = "inserted"
	// Forged is a seal or an index that no trusted key vouches for, or that belongs to another chain.
	Forged Damage = "forged"
	// Cut is an archive that ends before a head that was signed.
	Cut Damage = "cut"
)

// Problem is one finding. Record is a sequence, if it is about a single record.
type Problem struct {
	Kind    Damage `json:"kind"`
	Segment uint64 `json:"segment"`
	Record  uint64 `json:"record,omitempty"`
	File    string `json:"file"`
	Message string `json:"message"`
}

// Report is what Verify has found.
type Report struct {
	Segments int `json:"segments"`
	Records  int `json:"records"`
	// Head is the newest sound seal.
	Head api.Seal `json:"head,omitzero"`
	// Branches are the segments that begin a log which replaced an earlier one.
	Branches []uint64  `json:"branches"`
	Problems []Problem `json:"problems"`
}

type verifier struct {
	archive Archive
	Report
}

func (v *verifier) found(kind Damage, number, record uint64, format string, args ...any) {
	v.Problems = append(v.Problems, Problem{kind, number, record, v.archive.Path(number), fmt.Sprintf(format, args...)})
}

// Verify reads the whole archive. signed, unless zero, is a head that it must reach. An error says
// that it could not be checked.
func (a Archive) Verify(ctx context.Context, signed api.Seal) (Report, error) {
	if signed != (api.Seal{}) {
		if err := checkSeal(signed, a.Keys); err != nil {
			return Report{}, fmt.Errorf("the head %w", err)
		}
	}
	numbers, err := a.numbers(true)
	if err != nil {
		return Report{}, err
	}
	v := &verifier{a, Report{Segments: len(numbers), Branches: []uint64{}, Problems: []Problem{}}}
	var previous uint64
	for _, number := range numbers {
		content, err := os.ReadFile(a.Path(number))
		if err != nil {
			return Report{}, err
		}
		if err := ctx.Err(); err != nil {
			return Report{}, err
		}
		s, err := decodeSegment(content, a.Keys)
		if number != previous+1 {
			v.found(Removed, previous+1, 0, "removed: %s%s", span("segment", previous+1, number-1), v.recordsBefore(previous, s.Seal))
		}
		if previous = number; err != nil {
			v.found(Forged, number, 0, "%v", err)
		} else {
			v.compare(number, s)
		}
		if s.Segment != 0 {
			v.link(number, s.Seal, signed)
		}
	}
	if previous < signed.Segment {
		v.found(Cut, previous+1, 0, "the tail was cut: the signed head has records up to %d, of %s; missing: %s",
			signed.Last, signed.Until.Format(time.RFC3339), span("segment", previous+1, signed.Segment))
	}
	return v.Report, nil
}

func span(noun string, first, last uint64) string {
	if first == last {
		return fmt.Sprint(noun, " ", first)
	}
	return fmt.Sprint(noun, "s ", first, " to ", last)
}

// recordsBefore says what a gap held, if the seals on both of its sides tell.
func (v *verifier) recordsBefore(previous uint64, next api.Seal) string {
	if v.Head.Segment != previous || next.Origin != max(v.Head.Origin, 1) || next.First <= v.Head.Last+1 {
		return ""
	}
	return ", with " + span("record", v.Head.Last+1, next.First-1)
}

func (v *verifier) link(number uint64, seal, signed api.Seal) {
	switch {
	case seal.Segment != number:
		v.found(Reordered, number, 0, "segment %d, with %s, stands in the place of segment %d", seal.Segment, span("record", seal.First, seal.Last), number)
		return
	case v.Head.Segment == number-1 && seal.Previous != Hash(v.Head):
		v.found(Forged, number, 0, "the chain is broken: the seal follows another segment %d than this archive has", number-1)
	case number == signed.Segment && Hash(seal) != Hash(signed):
		v.found(Forged, number, 0, "the segment is not the one of the signed head, so the archive was sealed anew")
	}
	if v.Head = seal; seal.Origin == number && number > 1 {
		v.Branches = append(v.Branches, number)
	}
}

// compare holds a segment's lines against its index.
func (v *verifier) compare(number uint64, s segment) {
	v.Records += len(s.Records)
	byDigest, bySequence := map[string]int{}, map[uint64]int{}
	for place, listed := range s.Records {
		byDigest[listed.Digest], bySequence[listed.Sequence] = place, place
	}
	places, present := make([]int, len(s.lines)), make([]bool, len(s.Records))
	for at, line := range s.lines {
		if place, known := byDigest[digest(line)]; known && !present[place] {
			places[at], present[place] = place, true
		} else {
			places[at] = -1
		}
	}
	last := -1
	for at, place := range places {
		const linesAbove = 3
		if place < 0 {
			// It stands for the record that it names, or else for the one that is missing here.
			var claim struct{ Sequence uint64 }
			_ = json.Unmarshal(s.lines[at], &claim)
			var named bool
			if place, named = bySequence[claim.Sequence]; !named || present[place] {
				place = last + 1
			}
			if place == len(present) || present[place] {
				v.found(Inserted, number, 0, "line %d was inserted", at+linesAbove)
				continue
			}
			present[place] = true
			v.found(Edited, number, s.Records[place].Sequence, "record %d, on line %d, was edited", s.Records[place].Sequence, at+linesAbove)
		}
		if sequence := s.Records[place].Sequence; place < last {
			v.found(Reordered, number, sequence, "record %d, on line %d, was reordered: it stands after record %d", sequence, at+linesAbove, s.Records[last].Sequence)
		}
		last = place
	}
	for place, listed := range s.Records {
		if !present[place] {
			v.found(Removed, number, listed.Sequence, "record %d was removed", listed.Sequence)
		}
	}
}

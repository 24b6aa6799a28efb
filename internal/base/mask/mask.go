// Package mask takes secret values out of text that arrives in pieces.
//
// A Stream passes on each byte at once, unless it may be the start of a value: such a tail waits
// for the next piece, or for Flush. Masking stops accidents. A program that has a value can always
// print it in a form that is not known here.
package mask

import (
	"bytes"
	"io"
	"slices"
)

// MinLength is the shortest value that is masked. A shorter one would riddle ordinary text.
const MinLength = 4

// Secret is a value and what takes its place.
type Secret struct {
	Value       []byte
	Replacement string
}

// Set is what to mask. It never changes, and any number of streams may share it.
type Set struct {
	// patterns are found by their first two bytes, and are longest first.
	patterns map[uint16][]pattern
	starts   [1 << 16 / 64]uint64
	firsts   [256]bool
}

type pattern struct {
	text        []byte
	replacement string
}

// New prepares to mask each value as it is, in base64 and hex, and escaped for a URL or for JSON.
func New(secrets ...Secret) *Set {
	set := &Set{patterns: map[uint16][]pattern{}}
	for _, secret := range secrets {
		for _, form := range forms(secret.Value) {
			key := pair(form)
			set.patterns[key] = append(set.patterns[key], pattern{form, secret.Replacement})
			set.starts[key/64] |= 1 << (key % 64)
			set.firsts[form[0]] = true
		}
	}
	for _, patterns := range set.patterns {
		slices.SortStableFunc(patterns, func(a, b pattern) int { return len(b.text) - len(a.text) })
	}
	return set
}

func pair(text []byte) uint16 { return uint16(text[0]) | uint16(text[1])<<8 }

// String masks a whole text.
func (s *Set) String(text string) string {
	stream := s.Stream()
	return string(stream.Flush(stream.Append(nil, []byte(text))))
}

// Stream starts on one sequence of bytes.
func (s *Set) Stream() *Stream { return &Stream{set: s} }

// SameLengthStream is a Stream that keeps the length, by putting a star for each byte of a value.
func (s *Set) SameLengthStream() *Stream { return &Stream{set: s, keepLength: true} }

// Stream masks one sequence of bytes. It is not safe for concurrent use.
type Stream struct {
	set        *Set
	keepLength bool
	held       []byte
	// done is how much of held is already replaced, and kept since another value may start in it.
	done int
	// midway says that the sequence may begin inside a value, which is yet to be decided.
	midway bool
}

// Append adds to out what can be passed on now that piece has arrived.
func (s *Stream) Append(out, piece []byte) []byte {
	if len(s.held) > 0 {
		s.held = append(s.held, piece...)
		piece = s.held
	}
	return s.scan(out, piece, false)
}

// Flush adds to out what is held back, and starts anew.
func (s *Stream) Flush(out []byte) []byte { return s.scan(out, s.held, true) }

// peek returns what Flush would add, and leaves the stream as it is.
func (s *Stream) peek() []byte {
	copied := *s
	copied.held = slices.Clone(s.held)
	return copied.Flush(nil)
}

func (s *Stream) scan(out, text []byte, final bool) []byte {
	done, at := s.done, 0
	if s.midway {
		var undecided bool
		if done, undecided = s.set.matchEnd(text, final); undecided {
			s.held = append(s.held[:0], text...)
			return out
		}
		out, s.midway = append(out, bytes.Repeat([]byte{'*'}, done)...), false
	}
	for ; ; at++ {
		if at += s.set.skip(text[at:]); at == len(text) {
			break
		}
		found, undecided := s.set.match(text[at:], final)
		if undecided {
			break
		}
		end := at + len(found.text)
		if found.text == nil || end <= done {
			continue
		}
		start := max(at, done)
		if out = append(out, text[done:start]...); s.keepLength {
			out = append(out, bytes.Repeat([]byte{'*'}, end-start)...)
		} else {
			out = append(out, found.replacement...)
		}
		done = end
	}
	out = append(out, text[done:max(at, done)]...)
	s.held, s.done = append(s.held[:0], text[at:]...), max(done-at, 0)
	return out
}

// skip counts the bytes at which no pattern starts.
func (s *Set) skip(text []byte) int {
	for at := 0; at+1 < len(text); at++ {
		if key := uint16(text[at]) | uint16(text[at+1])<<8; s.starts[key/64]&(1<<(key%64)) != 0 {
			return at
		}
	}
	if last := len(text) - 1; last >= 0 && s.firsts[text[last]] {
		return last
	}
	return len(text)
}

// match returns the longest pattern that text starts with, unless more text could change that.
func (s *Set) match(text []byte, final bool) (found pattern, undecided bool) {
	if len(text) < 2 {
		return pattern{}, !final
	}
	for _, candidate := range s.patterns[pair(text)] {
		if bytes.HasPrefix(text, candidate.text) {
			return candidate, false
		}
		if !final && bytes.HasPrefix(candidate.text, text) {
			return pattern{}, true
		}
	}
	return pattern{}, false
}

// matchEnd measures the longest end of a pattern that text starts with, unless more text could change that.
func (s *Set) matchEnd(text []byte, final bool) (length int, undecided bool) {
	for _, patterns := range s.patterns {
		for _, candidate := range patterns {
			for end := candidate.text[1:]; len(end) >= MinLength && len(end) > length; end = end[1:] {
				if bytes.HasPrefix(text, end) {
					length = len(end)
				} else if !final && bytes.HasPrefix(end, text) {
					return 0, true
				}
			}
		}
	}
	return length, false
}

// Writer masks what is written to it.
type Writer struct {
	stream *Stream
	to     io.Writer
	out    []byte
}

// Writer returns a Writer on to. The caller ends with Flush.
func (s *Set) Writer(to io.Writer) *Writer { return &Writer{stream: s.Stream(), to: to} }

func (w *Writer) Write(piece []byte) (int, error) {
	if err := w.pass(w.stream.Append(w.out[:0], piece)); err != nil {
		return 0, err
	}
	return len(piece), nil
}

// Flush writes what is held back.
func (w *Writer) Flush() error { return w.pass(w.stream.Flush(w.out[:0])) }

func (w *Writer) pass(out []byte) (err error) {
	if w.out = out; len(out) > 0 {
		_, err = w.to.Write(out)
	}
	return err
}

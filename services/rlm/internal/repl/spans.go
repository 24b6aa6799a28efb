package repl

import (
	"bytes"
	"encoding/binary"
)

// minMargin bounds how many spans a worker can have a range cut into.
const minMargin = 1 << 10

type span struct{ start, stop int }

// around lists, in order and apart, parts of text that hold all that is within margin bytes of the literal.
func around(text, literal []byte, margin int) (spans []span) {
	// Each find also covers those just after it, so that a literal on every line is not found on every line.
	step := margin/8 + 1
	for from := 0; from < len(text); from += step {
		index := bytes.Index(text[from:], literal)
		if index < 0 {
			break
		}
		from += index
		found := span{max(from-margin, 0), min(from+step+len(literal)+margin, len(text))}
		if last := len(spans) - 1; last >= 0 && found.start <= spans[last].stop {
			spans[last].stop = found.stop
		} else {
			spans = append(spans, found)
		}
	}
	return spans
}

// withSpans writes each as its start, its length and its bytes.
func (r reply) withSpans(text []byte, spans []span) []byte {
	size := 0
	for _, s := range spans {
		size += 8 + s.stop - s.start
	}
	encoded := r.blank(size)[:replyHead]
	for _, s := range spans {
		encoded = binary.BigEndian.AppendUint32(encoded, uint32(s.start))
		encoded = binary.BigEndian.AppendUint32(encoded, uint32(s.stop-s.start))
		encoded = append(encoded, text[s.start:s.stop]...)
	}
	return encoded
}

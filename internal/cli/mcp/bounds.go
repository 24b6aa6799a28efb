package mcp

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxText bounds each text in an answer, since it all goes into a model's context.
const maxText = 32 << 10

// ends keeps the start and the end of an output.
type ends struct {
	head, tail []byte
	dropped    int
}

func (e *ends) Write(data []byte) (int, error) {
	room := min(maxText/2-len(e.head), len(data))
	e.head, e.tail = append(e.head, data[:room]...), append(e.tail, data[room:]...)
	if over := len(e.tail) - maxText/2; over > 0 {
		e.tail, e.dropped = append(e.tail[:0], e.tail[over:]...), e.dropped+over
	}
	return len(data), nil
}

func (e *ends) String() string {
	var gap string
	if e.dropped > 0 {
		gap = fmt.Sprintf("\n[%d bytes are left out here]\n", e.dropped)
	}
	return strings.ToValidUTF8(string(e.head)+gap+string(e.tail), "\uFFFD")
}

// page is a part of a text.
type page struct {
	Text string `json:"text"`
	Next int64  `json:"next_offset,omitempty" jsonschema:"set if there is more"`
}

var errFull = errors.New("the page is full")

// window keeps a page of what is written, and one byte more.
type window struct {
	skip int64
	kept []byte
}

func (w *window) Write(data []byte) (int, error) {
	skipped := min(w.skip, int64(len(data)))
	rest := data[skipped:]
	w.skip, w.kept = w.skip-skipped, append(w.kept, rest[:min(len(rest), maxText+1-len(w.kept))]...)
	if len(w.kept) > maxText {
		return 0, errFull
	}
	return len(data), nil
}

// pageOf cuts no character in two.
func pageOf(offset int64, read func(*window) error) (page, error) {
	w := &window{skip: max(offset, 0)}
	if err := read(w); len(w.kept) <= maxText {
		return page{Text: strings.ToValidUTF8(string(w.kept), "\uFFFD")}, err
	}
	end := maxText
	for end > maxText-utf8.UTFMax && !utf8.RuneStart(w.kept[end]) {
		end--
	}
	return page{strings.ToValidUTF8(string(w.kept[:end]), "\uFFFD"), max(offset, 0) + int64(end)}, nil
}

// Package frame carries several kinds of data over one byte stream.
//
// A frame is one byte for its kind, a 32-bit big-endian length, and that many bytes. Command
// output has this form from the guest to the client, and in stored job output.
package frame

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// Kind says what a frame holds.
type Kind byte

// The kinds. Readers skip kinds that they do not know.
const (
	// Stdout and Stderr hold a command's bytes.
	Stdout Kind = 1
	Stderr Kind = 2
	// Exit holds an api.Exit and ends an output stream.
	Exit Kind = 3
	// Error holds an api.Error and ends any stream.
	Error Kind = 4
	// Header holds the JSON value that opens a stream.
	Header Kind = 5
	// Data holds a piece of a file or an archive, and End says that it is whole.
	Data Kind = 6
	End  Kind = 7
)

// ContentType is the media type of an HTTP body made of frames.
const ContentType = "application/vnd.godel.frames.v1"

// HeaderSize is what a frame adds to its payload.
const HeaderSize = 5

// MaxPayload bounds a frame, so that a hostile peer cannot choose a reader's memory use.
const MaxPayload = 4 << 20

// Writer writes each frame with one Write. It is not safe for concurrent use.
type Writer struct {
	to     io.Writer
	buffer []byte
}

// NewWriter returns a Writer on to.
func NewWriter(to io.Writer) *Writer { return &Writer{to: to} }

// Write writes one frame.
func (w *Writer) Write(kind Kind, payload []byte) error {
	if len(payload) > MaxPayload {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", len(payload), MaxPayload)
	}
	w.buffer = append(w.buffer[:0], byte(kind))
	w.buffer = binary.BigEndian.AppendUint32(w.buffer, uint32(len(payload)))
	w.buffer = append(w.buffer, payload...)
	_, err := w.to.Write(w.buffer)
	return err
}

// WriteJSON writes value as one frame.
func (w *Writer) WriteJSON(kind Kind, value any) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return w.Write(kind, payload)
}

// Stream returns a writer whose bytes become frames of one kind.
func (w *Writer) Stream(kind Kind) io.Writer { return stream{w, kind} }

type stream struct {
	frames *Writer
	kind   Kind
}

func (s stream) Write(data []byte) (written int, err error) {
	for piece := range slices.Chunk(data, 64<<10) {
		if err := s.frames.Write(s.kind, piece); err != nil {
			return written, err
		}
		written += len(piece)
	}
	return written, nil
}

// Reader reads frames, and no byte beyond the one that it returns.
type Reader struct {
	from   io.Reader
	header [HeaderSize]byte
	buffer []byte
}

// NewReader returns a Reader on from.
func NewReader(from io.Reader) *Reader { return &Reader{from: from} }

// Next returns the next frame, whose payload is valid until the following call. It returns io.EOF
// only between frames.
func (r *Reader) Next() (Kind, []byte, error) {
	if _, err := io.ReadFull(r.from, r.header[:]); err != nil {
		return 0, nil, err
	}
	length := int(binary.BigEndian.Uint32(r.header[1:]))
	if length > MaxPayload {
		return 0, nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", length, MaxPayload)
	}
	r.buffer = slices.Grow(r.buffer[:0], length)[:length]
	if _, err := io.ReadFull(r.from, r.buffer); err != nil {
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return 0, nil, err
	}
	return Kind(r.header[0]), r.buffer, nil
}

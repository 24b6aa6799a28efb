package egress

import (
	"errors"
	"io"

	"godel.dev/godel/internal/base/mask"
)

// frame is a header, and the payload whose size the header gives.
type frame struct {
	header  []byte
	payload io.Reader
	size    uint64
}

// maskedFrames puts stars for the secrets in each frame that a server sends. A placeholder would
// change a length that has already been passed on.
type maskedFrames struct {
	next   func() (frame, error)
	masker *mask.Stream
	// rest is what is left of the current frame.
	rest        frame
	out, buffer []byte
}

func (m *maskedFrames) Read(into []byte) (int, error) {
	for len(m.out) == 0 && len(into) > 0 {
		if err := m.fill(into); err != nil {
			return 0, err
		}
		m.out = m.buffer
	}
	count := copy(into, m.out)
	m.out = m.out[count:]
	return count, nil
}

// fill keeps a header with the start of its payload, so that a small frame takes one write.
func (m *maskedFrames) fill(scratch []byte) (err error) {
	if m.buffer = m.buffer[:0]; m.rest.size == 0 {
		if m.rest, err = m.next(); err != nil {
			return err
		}
		if m.buffer = append(m.buffer, m.rest.header...); m.rest.size == 0 {
			return nil
		}
	}
	count, err := io.ReadAtLeast(m.rest.payload, scratch[:min(uint64(len(scratch)), m.rest.size)], 1)
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	m.buffer = m.masker.Append(m.buffer, scratch[:count])
	if m.rest.size -= uint64(count); m.rest.size == 0 {
		m.buffer = m.masker.Flush(m.buffer)
	}
	return err
}

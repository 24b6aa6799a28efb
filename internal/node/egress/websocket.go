package egress

import (
	"encoding/binary"
	"io"
	"slices"

	"godel.dev/godel/internal/base/mask"
)

// maskedWebSocket masks the secrets in each frame that a server sends. A placeholder would change
// a length that has already been passed on.
type maskedWebSocket struct {
	io.ReadWriteCloser
	masker *mask.Stream
	// unread is what is left of the current frame's payload.
	unread      uint64
	out, buffer []byte
}

func (m *maskedWebSocket) Read(into []byte) (int, error) {
	for len(m.out) == 0 {
		var err error
		if m.unread == 0 {
			m.buffer, err = m.readHeader()
		} else {
			m.buffer, err = m.readPayload(into)
		}
		if err != nil {
			return 0, err
		}
		m.out = m.buffer
	}
	count := copy(into, m.out)
	m.out = m.out[count:]
	return count, nil
}

func (m *maskedWebSocket) readHeader() ([]byte, error) {
	header := slices.Grow(m.buffer[:0], 10)[:10]
	if _, err := io.ReadFull(m.ReadWriteCloser, header[:2]); err != nil {
		return nil, err
	}
	// A server's frames have no masking key.
	var err error
	switch m.unread = uint64(header[1] & 0x7f); m.unread {
	case 126:
		header = header[:4]
		_, err = io.ReadFull(m.ReadWriteCloser, header[2:])
		m.unread = uint64(binary.BigEndian.Uint16(header[2:]))
	case 127:
		_, err = io.ReadFull(m.ReadWriteCloser, header[2:])
		m.unread = binary.BigEndian.Uint64(header[2:])
	default:
		header = header[:2]
	}
	return header, err
}

func (m *maskedWebSocket) readPayload(scratch []byte) ([]byte, error) {
	count, err := m.ReadWriteCloser.Read(scratch[:min(uint64(len(scratch)), m.unread)])
	if count == 0 {
		return nil, err
	}
	out := m.masker.Append(m.buffer[:0], scratch[:count])
	if m.unread -= uint64(count); m.unread == 0 {
		out = m.masker.Flush(out)
	}
	return out, nil
}

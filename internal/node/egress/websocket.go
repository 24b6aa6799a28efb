package egress

import (
	"encoding/binary"
	"io"

	"godel.dev/godel/internal/base/mask"
)

// maskWebSocket masks the secrets in what the server sends.
func maskWebSocket(socket io.ReadWriteCloser, echoes *mask.Set) io.ReadWriteCloser {
	next := func() (frame, error) { return readWebSocketFrame(socket) }
	return struct {
		io.Reader
		io.WriteCloser
	}{&maskedFrames{next: next, masker: echoes.SameLengthStream()}, socket}
}

// readWebSocketFrame reads a server's, which has no masking key.
func readWebSocketFrame(socket io.Reader) (frame, error) {
	header := make([]byte, 10)
	if _, err := io.ReadFull(socket, header[:2]); err != nil {
		return frame{}, err
	}
	switch size := header[1] & 0x7f; size {
	case 126:
		_, err := io.ReadFull(socket, header[2:4])
		return frame{header[:4], socket, uint64(binary.BigEndian.Uint16(header[2:]))}, err
	case 127:
		_, err := io.ReadFull(socket, header[2:])
		return frame{header, socket, binary.BigEndian.Uint64(header[2:])}, err
	default:
		return frame{header[:2], socket, uint64(size)}, nil
	}
}

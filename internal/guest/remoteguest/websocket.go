package remoteguest

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
)

// WebSocketListener turns the WebSockets that reach a listener into plain connections. The guest needs that
// behind a proxy which passes only HTTP, and cannot carry net/http for it. The handshake is made by a
// connection's first Read, so the client speaks first.
type WebSocketListener struct{ net.Listener }

// Accept does not wait for the client.
func (l WebSocketListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &webSocket{Conn: accepted, reader: bufio.NewReaderSize(accepted, 8<<10)}, nil
}

// The bits and the opcodes of RFC 6455.
const (
	final, masked = 0x80, 0x80

	opBinary, opClose, opPing, opPong = 2, 8, 9, 10

	maxShort, medium, long = 125, 126, 127
)

type webSocket struct {
	net.Conn
	reader *bufio.Reader
	opened bool
	// left is how much of the current frame has not been read. mask is turned to its next byte.
	left uint64
	mask [4]byte

	writing sync.Mutex
}

func (c *webSocket) open() error {
	const maxLines, guid = 200, "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
	var key string
	for range maxLines {
		line, err := c.reader.ReadSlice('\n')
		if err != nil {
			return err
		}
		name, value, _ := strings.Cut(strings.TrimSpace(string(line)), ":")
		if strings.EqualFold(name, "Sec-WebSocket-Key") {
			key = strings.TrimSpace(value)
		}
		if name == "" {
			break
		}
	}
	if key == "" {
		_, _ = io.WriteString(c.Conn, "HTTP/1.1 426 Upgrade Required\r\nUpgrade: websocket\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
		return errors.New("the request is not for a WebSocket")
	}
	sum := sha1.Sum([]byte(key + guid))
	_, err := io.WriteString(c.Conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: "+
		base64.StdEncoding.EncodeToString(sum[:])+"\r\n\r\n")
	c.opened = err == nil
	return err
}

func (c *webSocket) Read(into []byte) (int, error) {
	if !c.opened {
		if err := c.open(); err != nil {
			return 0, err
		}
	}
	for c.left == 0 {
		if err := c.nextFrame(); err != nil {
			return 0, err
		}
	}
	count, err := c.reader.Read(into[:min(uint64(len(into)), c.left)])
	c.unmask(into[:count])
	return count, err
}

func (c *webSocket) unmask(data []byte) {
	for index := range data {
		data[index] ^= c.mask[index&3]
	}
	turn := len(data)
	c.mask = [4]byte{c.mask[turn&3], c.mask[(turn+1)&3], c.mask[(turn+2)&3], c.mask[(turn+3)&3]}
	c.left -= uint64(len(data))
}

// nextFrame reads a header, and all of a frame that is no data.
func (c *webSocket) nextFrame() error {
	var head [2]byte
	if _, err := io.ReadFull(c.reader, head[:]); err != nil {
		return err
	}
	var length [8]byte
	opcode, extra := head[0]&0x0f, map[byte]int{medium: 2, long: 8}[head[1]&^masked]
	if extra == 0 {
		length[7] = head[1] &^ masked
	}
	if head[1]&masked == 0 || (opcode >= opClose && extra > 0) {
		return errors.New("the WebSocket's frame is malformed")
	}
	for _, field := range [][]byte{length[8-extra:], c.mask[:]} {
		if _, err := io.ReadFull(c.reader, field); err != nil {
			return err
		}
	}
	if c.left = binary.BigEndian.Uint64(length[:]); opcode < opClose {
		return nil
	}
	payload := make([]byte, c.left)
	_, err := io.ReadFull(c.reader, payload)
	switch c.unmask(payload); {
	case err == nil && opcode == opClose:
		return io.EOF
	case err == nil && opcode == opPing:
		// A reader that waited for the writer could leave both sides stuck.
		go func() { _ = c.writeFrame(opPong, payload) }()
	}
	return err
}

func (c *webSocket) Write(data []byte) (int, error) {
	if err := c.writeFrame(opBinary, data); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (c *webSocket) writeFrame(opcode byte, payload []byte) error {
	head := []byte{final | opcode, byte(len(payload))}
	switch {
	case len(payload) > 0xffff:
		head = binary.BigEndian.AppendUint64([]byte{head[0], long}, uint64(len(payload)))
	case len(payload) > maxShort:
		head = binary.BigEndian.AppendUint16([]byte{head[0], medium}, uint16(len(payload)))
	}
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := (&net.Buffers{head, payload}).WriteTo(c.Conn)
	return err
}

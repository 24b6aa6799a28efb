package vmwire

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
)

// A serial line has no connections: one side may be in the middle of a message when the other is
// replaced. So a channel has two lines. On the bell the host rings with a random mark, which ends
// the connection before. On the data line the guest and then the host send the mark, and each drops
// what comes ahead of it. The guest hangs up by ringing back with the mark.

// markSize is that of rand.Text.
const markSize = 26

// skipTo reads up to the end of mark, and returns what it has read beyond.
func skipTo(read func([]byte) (int, error), mark []byte) ([]byte, error) {
	buffer := make([]byte, 4096)
	for filled := 0; ; {
		count, err := read(buffer[filled:])
		if err != nil {
			return nil, err
		}
		filled += count
		if _, rest, found := bytes.Cut(buffer[:filled], mark); found {
			return rest, nil
		}
		filled = copy(buffer, buffer[max(filled-len(mark), 0):filled])
	}
}

// DialSerial makes a connection of the host's ends of a channel's lines. It closes them on failure.
func DialSerial(ctx context.Context, bell, data net.Conn) (net.Conn, error) {
	conn, mark := &hostConn{Conn: data, bell: bell}, []byte(rand.Text()[:markSize])
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := exchangeMarks(bell, data, mark)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	go func() {
		_, _ = skipTo(bell.Read, mark)
		_ = conn.Close()
	}()
	return conn, nil
}

func exchangeMarks(bell, data net.Conn, mark []byte) error {
	if _, err := bell.Write([]byte("\n" + string(mark) + "\n")); err != nil {
		return err
	}
	// The guest sends nothing more until it has the host's mark.
	if _, err := skipTo(data.Read, mark); err != nil {
		return err
	}
	_, err := data.Write(mark)
	return err
}

type hostConn struct {
	net.Conn
	bell io.Closer
}

func (c *hostConn) Close() error { return errors.Join(c.Conn.Close(), c.bell.Close()) }

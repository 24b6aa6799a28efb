package vmwire

import (
	"io"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// A socket pair stands in for a serial line. As a real one does, it outlives its connections.
func newLine(t *testing.T) (guest int, dial func() net.Conn) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	host := os.NewFile(uintptr(pair[1]), "line")
	t.Cleanup(func() { _ = host.Close() })
	return pair[0], func() net.Conn {
		conn, err := net.FileConn(host)
		require.NoError(t, err)
		return conn
	}
}

func TestANewConnectionGetsNothingOfTheOld(t *testing.T) {
	bell, dialBell := newLine(t)
	data, dialData := newLine(t)
	listener, err := Listen(Serial, bell, data)
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				if key, err := TakeKey(conn); err == nil {
					_, _ = conn.Write(append(key, " and more that nobody reads"...))
					if string(key) == "last" {
						_ = conn.Close()
					}
				}
			}()
		}
	}()
	for _, key := range []string{"first", "second", "last"} {
		conn, err := DialSerial(t.Context(), dialBell(), dialData())
		require.NoError(t, err)
		require.NoError(t, OfferKey(conn, []byte(key)))
		if key == "last" {
			_, err := io.Copy(io.Discard, conn)
			require.ErrorIs(t, err, net.ErrClosed, "the guest's hanging up reaches the host")
			return
		}
		answer := make([]byte, len(key))
		_, err = io.ReadFull(conn, answer)
		require.NoError(t, err)
		require.Equal(t, key, string(answer))
		_, err = conn.Write([]byte("\x40half a message"))
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
}

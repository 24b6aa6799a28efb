package guestwire

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
)

func unixPair(t *testing.T) (conns [2]*net.UnixConn) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	for index, descriptor := range pair {
		file := os.NewFile(uintptr(descriptor), "socket")
		conn, err := net.FileConn(file)
		require.NoError(t, err)
		require.NoError(t, file.Close())
		t.Cleanup(func() { _ = conn.Close() })
		conns[index] = conn.(*net.UnixConn)
	}
	return conns
}

// link is both ends of a session and of one stream.
type link struct {
	guest, driver         *Session
	guestSide, driverSide net.Conn
}

func newLink(t *testing.T) (l link) {
	conns, key := unixPair(t), []byte("key")
	accepted := make(chan error)
	go func() {
		var err error
		l.guest, err = Accept(conns[0], key)
		accepted <- err
	}()
	driver, err := Dial(conns[1], key)
	require.NoError(t, err)
	require.NoError(t, <-accepted)
	l.driver = driver
	t.Cleanup(func() { _, _ = l.guest.Close(), driver.Close() })
	l.guestSide, err = l.guest.Open()
	require.NoError(t, err)
	l.driverSide, err = driver.Accept()
	require.NoError(t, err)
	return l
}

func TestPipeTellsAnEndFromABreak(t *testing.T) {
	for name, c := range map[string]struct {
		end  func(link, *Pipe)
		want error
	}{
		"close":      {func(_ link, p *Pipe) { _ = p.Close() }, nil},
		"half-close": {func(_ link, p *Pipe) { _ = p.CloseWrite() }, nil},
		"reset":      {func(_ link, p *Pipe) { _, _ = p.SetLinger(0), p.Close() }, syscall.ECONNRESET},
		"lost":       {func(l link, _ *Pipe) { _ = l.guest.Close() }, syscall.ECONNRESET},
	} {
		l := newLink(t)
		sender, receiver := NewPipe(l.guestSide), NewPipe(l.driverSide)
		_, err := sender.Write([]byte("data"))
		require.NoError(t, err)
		c.end(l, sender)
		data, err := io.ReadAll(receiver)
		assert.Equal(t, "data", string(data), name)
		assert.Equal(t, c.want, err, name)
		_, _ = sender.Close(), receiver.Close()
		<-sender.Done()
		<-receiver.Done()
	}
}

func TestPipesThatNobodyReadsStillClose(t *testing.T) {
	l := newLink(t)
	pipes := []*Pipe{NewPipe(l.guestSide), NewPipe(l.driverSide)}
	for _, pipe := range pipes {
		require.NoError(t, pipe.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		_, err := pipe.Write(make([]byte, 1<<20))
		require.Error(t, err)
	}
	_, _ = pipes[0].Close(), pipes[1].Close()
	<-pipes[0].Done()
	<-pipes[1].Done()
}

func TestPipeReadsOnAfterATimeout(t *testing.T) {
	l := newLink(t)
	pipe := NewPipe(l.driverSide)
	_, err := l.guestSide.Write([]byte{byte(frame.Data), 0, 0})
	require.NoError(t, err)
	require.NoError(t, pipe.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	_, err = pipe.Read(make([]byte, 1))
	require.True(t, os.IsTimeout(err))
	require.NoError(t, pipe.SetReadDeadline(time.Time{}))
	_, err = l.guestSide.Write([]byte{0, 1, 'x', byte(frame.End), 0, 0, 0, 0})
	require.NoError(t, err)
	data, err := io.ReadAll(pipe)
	require.NoError(t, err)
	assert.Equal(t, "x", string(data))
}

func TestOnlyTCPSocketsAreTaken(t *testing.T) {
	l := newLink(t)
	announce := func(inode uint64) error { return frame.NewWriter(l.guestSide).WriteJSON(frame.Header, handover{inode}) }
	require.NoError(t, announce(1))
	_, err := l.driver.Take(l.driverSide)
	assert.ErrorContains(t, err, "did not arrive")

	other := unixPair(t)
	require.NoError(t, l.guest.sockets.send(other[0], announce))
	_, err = l.driver.Take(l.driverSide)
	assert.ErrorContains(t, err, "not TCP")
	require.NoError(t, other[0].Close())
	_, err = other[1].Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF, "the driver's copy is closed")
}

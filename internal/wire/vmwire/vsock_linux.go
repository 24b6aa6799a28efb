package vmwire

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// BindVsock returns the listening socket of a channel.
func BindVsock(channel int) (int, error) {
	socket, err := unix.Socket(unix.AF_VSOCK, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("socket", err)
	}
	port := &unix.SockaddrVM{CID: unix.VMADDR_CID_ANY, Port: uint32(VsockBase + channel)}
	return socket, errors.Join(unix.Bind(socket, port), unix.Listen(socket, 8))
}

func listenVsock(socket int) (net.Listener, error) {
	err := unix.SetNonblock(socket, true)
	return vsockListener{os.NewFile(uintptr(socket), "vsock")}, err
}

type vsockListener struct{ *os.File }

func (vsockListener) Addr() net.Addr { return address{} }

// Accept turns away the VM's own programs.
func (l vsockListener) Accept() (conn net.Conn, err error) {
	raw, err := l.SyscallConn()
	if err != nil {
		return nil, err
	}
	waitErr := raw.Read(func(listening uintptr) bool {
		for {
			socket, peer, acceptErr := unix.Accept4(int(listening), unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
			switch from, _ := peer.(*unix.SockaddrVM); {
			case errors.Is(acceptErr, unix.EAGAIN):
				return false
			case errors.Is(acceptErr, unix.EINTR), errors.Is(acceptErr, unix.ECONNABORTED):
			case acceptErr != nil:
				err = acceptErr
				return true
			case from != nil && from.CID == unix.VMADDR_CID_HOST:
				conn = fileConn{os.NewFile(uintptr(socket), "vsock")}
				return true
			default:
				_ = unix.Close(socket)
			}
		}
	})
	return conn, errors.Join(err, waitErr)
}

// fileConn is a connection of a kind that package net does not know.
type fileConn struct{ *os.File }

func (fileConn) LocalAddr() net.Addr  { return address{} }
func (fileConn) RemoteAddr() net.Addr { return address{} }

type address struct{}

func (address) Network() string { return "vm" }
func (address) String() string  { return "host" }

// Listen takes over the descriptors of a channel: two of a Serial link, or one of Vsock.
func Listen(link string, descriptors ...int) (net.Listener, error) {
	if link == Vsock {
		return listenVsock(descriptors[0])
	}
	return listenSerial(descriptors[0], descriptors[1])
}

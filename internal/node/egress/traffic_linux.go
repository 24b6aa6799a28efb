package egress

import (
	"net"

	"golang.org/x/sys/unix"
)

func bytesOf(conn net.Conn) (received, sent int64) {
	socket, isTCP := conn.(*net.TCPConn)
	if !isTCP {
		return 0, 0
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(descriptor uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(descriptor), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				received, sent = int64(info.Bytes_received), int64(info.Bytes_sent-info.Bytes_retrans)
			}
		})
	}
	return received, sent
}

//go:build !linux

package relay

import "net"

func splice(_, _ *net.TCPConn, _ int) (int, error) { return 0, nil }

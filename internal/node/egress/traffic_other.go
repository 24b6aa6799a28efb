//go:build !linux

package egress

import "net"

func bytesOf(net.Conn) (received, sent int64) { return 0, 0 }

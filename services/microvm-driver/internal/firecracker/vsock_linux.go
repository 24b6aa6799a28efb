package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// handshakeLimit ends an attempt whose request was lost, as packets can be around a snapshot.
const handshakeLimit = 2 * time.Second

func (v *vmm) Dial(ctx context.Context, machine monitor.Machine, channel monitor.Channel) (net.Conn, error) {
	if channel < 0 || channel >= monitor.Channels {
		return nil, fmt.Errorf("a guest has no channel %d", channel)
	}
	root := v.chrootOf(machine)
	for pause := backoff.New(time.Millisecond, 20*time.Millisecond); ; {
		conn, err := root.dial(ctx, vsockSocket)
		switch {
		case err == nil:
			// Firecracker hangs up for as long as the guest does not listen.
			if err = handshake(ctx, conn, monitor.VsockBase+int(channel)); err == nil {
				return conn, nil
			}
			_ = conn.Close()
		case ctx.Err() == nil && !errors.Is(err, syscall.EAGAIN):
			return nil, fmt.Errorf("the machine is not running: %w", err)
		}
		if pause.Wait(ctx) != nil {
			return nil, fmt.Errorf("wait for the guest's channel %d: %w", channel, ctx.Err())
		}
	}
}

func handshake(ctx context.Context, conn net.Conn, port int) error {
	ctx, cancel := context.WithTimeout(ctx, handshakeLimit)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := connect(conn, port)
	if !stop() {
		return ctx.Err()
	}
	return err
}

// connect reads a byte at a time, since the guest's first words may follow the answer at once.
func connect(conn net.Conn, port int) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", port); err != nil {
		return err
	}
	answer := make([]byte, len("OK 4294967295\n"))
	for at := range answer {
		if _, err := conn.Read(answer[at : at+1]); err != nil {
			return err
		}
		if answer[at] == '\n' && bytes.HasPrefix(answer, []byte("OK ")) {
			return nil
		}
	}
	return fmt.Errorf("unexpected answer %q", answer)
}

package sshd

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// forwardPort serves ssh's -L, -D and -W.
func (s *server) forwardPort(ctx context.Context, asked ssh.NewChannel) {
	var target struct {
		Host string
		Port uint32
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(asked.ExtraData(), &target) != nil || target.Port > math.MaxUint16 {
		_ = asked.Reject(ssh.ConnectionFailed, "the request names no port")
		return
	}
	if slices.Contains([]string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}, target.Host) {
		conn, err := s.Client.DialPort(ctx, s.Sandbox, uint16(target.Port))
		if err == nil {
			join(ctx, asked, conn)
			return
		}
		// At isolation none only a command can connect.
		if !api.HasCode(err, api.CodeUnsupported) {
			_ = asked.Reject(ssh.ConnectionFailed, err.Error())
			return
		}
	}
	s.connectInside(ctx, asked, "tcp", net.JoinHostPort(target.Host, strconv.Itoa(int(target.Port))))
}

func (s *server) forwardSocket(ctx context.Context, asked ssh.NewChannel) {
	var target struct {
		Path string
		Rest []byte `ssh:"rest"`
	}
	if ssh.Unmarshal(asked.ExtraData(), &target) != nil {
		_ = asked.Reject(ssh.ConnectionFailed, "the request names no socket")
		return
	}
	s.connectInside(ctx, asked, "unix", target.Path)
}

// accept calls closed when the client has closed the channel.
func accept(asked ssh.NewChannel, closed func()) (ssh.Channel, error) {
	channel, requests, err := asked.Accept()
	if err == nil {
		go func() {
			ssh.DiscardRequests(requests)
			closed()
		}()
	}
	return channel, err
}

func join(ctx context.Context, asked ssh.NewChannel, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	sent := make(chan struct{})
	// What the client sent before it closed is still owed.
	channel, err := accept(asked, func() {
		<-sent
		_ = conn.Close()
	})
	if err != nil {
		return
	}
	defer channel.Close()
	go func() {
		defer close(sent)
		_, _ = io.Copy(conn, channel)
		_ = relay.CloseWrite(conn)
	}()
	if _, err := io.Copy(channel, conn); err == nil && channel.CloseWrite() == nil {
		select {
		case <-sent:
		case <-ctx.Done():
		}
	}
}

// connectInside has a command make the connection, so the sandbox's own rules decide what it reaches.
func (s *server) connectInside(ctx context.Context, asked ssh.NewChannel, network, address string) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	input, feed := io.Pipe()
	defer input.Close()
	output, printed := io.Pipe()
	defer output.Close()
	failure := make(chan string, 1)
	go func() {
		var complaint strings.Builder
		_, err := s.Client.Exec(ctx, s.Sandbox, s.command(api.Connector, network, address), client.Streams{Stdin: input, Chatty: true, Stdout: printed, Stderr: &complaint})
		if _ = printed.Close(); err != nil {
			complaint.WriteString(err.Error())
		}
		failure <- cmp.Or(strings.TrimSpace(complaint.String()), "the connection has ended")
	}()
	if _, err := output.Read(make([]byte, 1)); err != nil {
		_ = asked.Reject(ssh.ConnectionFailed, <-failure)
		return
	}
	join(ctx, asked, commandConn{streams{output, feed}})
	cancel()
	<-failure
}

// commandConn is a command's standard streams.
type commandConn struct{ streams }

func (c commandConn) CloseWrite() error { return c.out.Close() }
func (c commandConn) Close() error      { return errors.Join(c.out.Close(), c.ReadCloser.Close()) }

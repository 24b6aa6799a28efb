// Package sshd is an SSH server for one connection to one sandbox. It runs beside the SSH client, and
// turns what that asks for into calls to the gateway, whose token is the only authority.
package sshd

import (
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// DefaultUser stands for the sandbox's own account, whatever its name.
const DefaultUser = "default"

// Config says what a connection reaches.
type Config struct {
	Client  *client.Client
	Sandbox string
	// InWorkspace starts commands where a shell starts. Otherwise they start in the home, which is where
	// rsync and editors expect them.
	InWorkspace bool
}

type server struct {
	Config
	// user is "" for the sandbox's own.
	user string
}

// Serve asks for no password or key, so in and out must be the client's own. It returns when either or ctx has ended.
func Serve(ctx context.Context, in io.ReadCloser, out io.WriteCloser, config Config) error {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return err
	}
	// OpenSSH says that its output is closed, as in "ssh HOST yes | head", only to a server with such a name.
	settings := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: "SSH-2.0-OpenSSH_compatible Godel"}
	settings.AddHostKey(signer)
	conn, channels, requests, err := ssh.NewServerConn(streams{in, out}, settings)
	if err != nil {
		return err
	}
	// This refuses forwarding towards the client, which would be a way around the sandbox's network rules.
	go ssh.DiscardRequests(requests)
	s := &server{Config: config}
	if conn.User() != DefaultUser {
		s.user = conn.User()
	}

	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return nil
		case asked, open := <-channels:
			if !open {
				return nil
			}
			serving.Go(func() { s.serveChannel(ctx, asked) })
		}
	}
}

func (s *server) serveChannel(ctx context.Context, asked ssh.NewChannel) {
	switch asked.ChannelType() {
	case "session":
		s.serveSession(ctx, asked)
	case "direct-tcpip":
		s.forwardPort(ctx, asked)
	case "direct-streamlocal@openssh.com":
		s.forwardSocket(ctx, asked)
	default:
		_ = asked.Reject(ssh.UnknownChannelType, "Godel has no such channel")
	}
}

// command is one whose output arrives as it is, unless a person reads it.
func (s *server) command(words ...string) api.Exec {
	return api.Exec{ID: client.NewProcessID(), Command: words, User: s.user, Unmasked: true}
}

// streams are a connection without addresses or deadlines.
type streams struct {
	io.ReadCloser
	out io.WriteCloser
}

func (s streams) Write(data []byte) (int, error) { return s.out.Write(data) }
func (s streams) Close() error                   { return s.out.Close() }

func (streams) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (streams) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (streams) SetDeadline(time.Time) error      { return nil }
func (streams) SetReadDeadline(time.Time) error  { return nil }
func (streams) SetWriteDeadline(time.Time) error { return nil }

package gitserve

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
)

// Key is a user's key pair.
type Key struct {
	// Private is in OpenSSH's format, and Public is a line of authorized_keys.
	Private []byte
	Public  string
}

// NewKey makes an Ed25519 key.
func NewKey(t testing.TB) Key {
	t.Helper()
	private, signer := generateKey(t)
	block, err := ssh.MarshalPrivateKey(private, "")
	require.NoError(t, err)
	return Key{Private: pem.EncodeToMemory(block), Public: authorizedKey(signer.PublicKey())}
}

func generateKey(t testing.TB) (ed25519.PrivateKey, ssh.Signer) {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(private)
	require.NoError(t, err)
	return private, signer
}

func authorizedKey(key ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key)))
}

// SSH serves repositories to the user git.
type SSH struct {
	repositories
	// Host is 127.0.0.1:PORT.
	Host string

	t       testing.TB
	hostKey atomic.Pointer[ssh.Signer]
	lfs     sync.Map
	running sync.WaitGroup
}

// NewSSH starts a server. It skips the test on a host with no ssh client.
func NewSSH(t testing.TB) *SSH {
	t.Helper()
	hosttest.RequireProgram(t, "ssh", "openssh-client")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := &SSH{Host: listener.Addr().String(), t: t}
	s.ChangeHostKey()
	s.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.running.Go(func() { s.serve(t.Context(), conn) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		s.running.Wait()
	})
	return s
}

// Add serves repo for fetching and pushing to the holders of keys, or with none to any key. It returns
// ssh://git@HOST/NAME.git. Adding a name again replaces it.
func (s *SSH) Add(name string, repo *gittest.Repo, keys ...Key) string {
	var admitted []string
	for _, key := range keys {
		admitted = append(admitted, key.Public)
	}
	s.add(name, repo, admitted)
	return "ssh://git@" + s.Host + "/" + name + ".git"
}

// ServeLFS sends those who may use a repository to an HTTP server's URL for its LFS objects, with
// a value for the Authorization header.
func (s *SSH) ServeLFS(name, repoURL, authorization string) {
	repo, found := s.find(name)
	require.True(s.t, found, "%s has not been added", name)
	s.lfs.Store(repo.gitDir, lfsAction{Href: repoURL + "/info/lfs", Header: map[string]string{"Authorization": authorization}})
}

// ChangeHostKey gives the server a new identity.
func (s *SSH) ChangeHostKey() {
	_, signer := generateKey(s.t)
	s.hostKey.Store(&signer)
}

// KnownHost returns the server's line for known_hosts.
func (s *SSH) KnownHost() string {
	return knownhosts.Line([]string{s.Host}, (*s.hostKey.Load()).PublicKey()) + "\n"
}

func (s *SSH) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	config := &ssh.ServerConfig{PublicKeyCallback: func(client ssh.ConnMetadata, key ssh.PublicKey) (*ssh.Permissions, error) {
		s.see(authorizedKey(key))
		if client.User() != "git" || !s.admitsAnywhere(authorizedKey(key)) {
			return nil, os.ErrPermission
		}
		return &ssh.Permissions{Extensions: map[string]string{"key": authorizedKey(key)}}, nil
	}}
	config.AddHostKey(*s.hostKey.Load())
	client, offers, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return
	}
	s.running.Go(func() { ssh.DiscardRequests(requests) })
	for offer := range offers {
		if offer.ChannelType() != "session" {
			_ = offer.Reject(ssh.UnknownChannelType, "only sessions are served")
		} else if channel, requests, err := offer.Accept(); err == nil {
			s.running.Go(func() { s.session(ctx, client.Permissions.Extensions["key"], channel, requests) })
		}
	}
}

func (s *SSH) admitsAnywhere(key string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, repo := range s.byName {
		if repo.admits(key) {
			return true
		}
	}
	return false
}

func (s *SSH) session(ctx context.Context, key string, channel ssh.Channel, requests <-chan *ssh.Request) {
	defer channel.Close()
	var protocol string
	for request := range requests {
		var variable struct{ Name, Value string }
		var command struct{ Line string }
		switch {
		case request.Type == "env" && ssh.Unmarshal(request.Payload, &variable) == nil && variable.Name == "GIT_PROTOCOL":
			protocol = variable.Value
			_ = request.Reply(true, nil)
		case request.Type == "exec" && ssh.Unmarshal(request.Payload, &command) == nil:
			_ = request.Reply(true, nil)
			var exit struct{ Status uint32 }
			if err := s.run(ctx, key, command.Line, protocol, channel); err != nil {
				fmt.Fprintln(channel.Stderr(), err)
				exit.Status = 1
			}
			_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(exit))
			return
		default:
			_ = request.Reply(false, nil)
		}
	}
}

func (s *SSH) run(ctx context.Context, key, line, protocol string, channel ssh.Channel) error {
	program, arguments, _ := strings.Cut(line, " ")
	path, _, _ := strings.Cut(arguments, " ")
	repo, found := s.find(strings.Trim(path, "'"))
	if !found || !repo.admits(key) {
		return fmt.Errorf("no repository %s for this key", path)
	}
	if answer, found := s.lfs.Load(repo.gitDir); found && program == "git-lfs-authenticate" {
		return json.NewEncoder(channel).Encode(answer)
	}
	if program != "git-upload-pack" && program != "git-receive-pack" {
		return fmt.Errorf("%s is not served", program)
	}
	cmd := exec.CommandContext(ctx, "git", "-c", "receive.autogc=false", strings.TrimPrefix(program, "git-"), repo.gitDir)
	cmd.Env = append(gittest.Env(), "PATH="+os.Getenv("PATH"), "GIT_PROTOCOL="+protocol)
	cmd.Stdout, cmd.Stderr = channel, channel.Stderr()
	// With the channel as its stdin, the command would not end before the client does.
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	s.running.Go(func() {
		_, _ = io.Copy(stdin, channel)
		_ = stdin.Close()
	})
	return cmd.Run()
}

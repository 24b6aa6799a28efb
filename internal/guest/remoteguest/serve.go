package remoteguest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"godel.dev/godel/internal/guest"
)

const (
	greetingTimeout = 10 * time.Second
	// maxGreetings bounds what strangers can make the guest hold.
	maxGreetings = 64
)

// Config is what a remote guest is started with. None of it is secret.
type Config struct {
	// KeyDigest is Digest of the key.
	KeyDigest string
	// Dir is the guest's own folder, which commands can read.
	Dir string
	// Sidecar is for a second guest on the same loopback, which leaves the proxy's ports to the first.
	Sidecar bool
}

type server struct {
	Config
	net.Listener
	// admitted are the connections for package guest.
	admitted chan net.Conn
	closed   chan struct{}

	mutex sync.Mutex
	key   []byte
	// rekeyed says that KeyDigest is no longer the key's.
	rekeyed bool
	// guestConns is nil unless the guest has been started.
	guestConns map[net.Conn]bool
}

// Serve takes over the process, as guest.Serve does.
func Serve(listener net.Listener, config Config) error {
	if len(config.KeyDigest) != 2*sha256.Size {
		return errors.New("the guest needs its key's digest")
	}
	if err := os.MkdirAll(config.Dir, 0o755); err != nil {
		return err
	}
	aroundFork, err := protectFromCommands()
	if err != nil {
		return fmt.Errorf("closing the guest to its commands: %w", err)
	}
	s := &server{Config: config, Listener: listener, admitted: make(chan net.Conn), closed: make(chan struct{})}
	guest.KillTagged(s.tagKey())
	inner := guest.Config{Users: os.Geteuid() == 0, Key: s.tagKey(), AroundFork: aroundFork, KeyOf: func(net.Conn) ([]byte, error) { return s.heldKey(), nil }}
	if !config.Sidecar {
		inner.Network = guest.NewNetwork()
	}
	go s.listen()
	return guest.Serve(s, inner)
}

// tagKey marks the commands, also those of an earlier process with the same key.
func (s *server) tagKey() []byte { return []byte(s.KeyDigest) }

func (s *server) heldKey() []byte {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.key
}

// Accept is package guest's.
func (s *server) Accept() (net.Conn, error) {
	select {
	case conn := <-s.admitted:
		return conn, nil
	case <-s.closed:
		return nil, net.ErrClosed
	}
}

func (s *server) listen() {
	defer close(s.closed)
	for slots := make(chan struct{}, maxGreetings); ; {
		conn, err := s.Listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(50 * time.Millisecond)
			continue
		}
		slots <- struct{}{}
		go func() {
			deadline := time.AfterFunc(greetingTimeout, func() { _ = conn.Close() })
			purpose, welcome := s.greet(conn)
			deadline.Stop()
			switch <-slots; {
			case welcome && purpose != ForGuest:
				s.serveControl(conn)
			case !welcome || !s.admit(conn):
				_ = conn.Close()
			}
		}()
	}
}

func (s *server) greet(conn net.Conn) (purpose Purpose, welcome bool) {
	greeting := make([]byte, len(magic)+nonceSize+2)
	if _, err := io.ReadFull(conn, greeting); err != nil || string(greeting[:len(magic)]) != magic {
		return 0, false
	}
	nonce, rest := greeting[len(magic):][:nonceSize], greeting[len(magic)+nonceSize:]
	purpose, given := Purpose(rest[0]), make([]byte, rest[1])
	if _, err := io.ReadFull(conn, given); err != nil {
		return 0, false
	}
	s.mutex.Lock()
	if purpose == ForEnrolment && !s.rekeyed && Digest(given) == s.KeyDigest {
		s.key = given
	}
	answer := make([]byte, 1+sha256.Size)
	if welcome = s.key != nil && (purpose != ForGuest || s.guestConns != nil); welcome {
		answer = append([]byte{1}, proof(s.key, nonce)...)
	}
	s.mutex.Unlock()
	_, err := conn.Write(answer)
	return purpose, welcome && err == nil
}

func (s *server) admit(conn net.Conn) bool {
	s.mutex.Lock()
	started := s.guestConns != nil
	if started {
		s.guestConns[conn] = true
	}
	s.mutex.Unlock()
	if started {
		s.admitted <- admittedConn{conn, s}
	}
	return started
}

type admittedConn struct {
	net.Conn
	server *server
}

func (c admittedConn) Close() error {
	c.server.mutex.Lock()
	delete(c.server.guestConns, c.Conn)
	c.server.mutex.Unlock()
	return c.Conn.Close()
}

func (s *server) start() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.guestConns == nil {
		s.guestConns = map[net.Conn]bool{}
	}
}

func (s *server) isStarted() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.guestConns != nil
}

// kill hangs up first, so that the driver sees a guest die and not its commands.
func (s *server) kill() {
	s.mutex.Lock()
	for conn := range s.guestConns {
		_ = conn.Close()
	}
	s.guestConns = nil
	s.mutex.Unlock()
	killCommands(s.tagKey())
}

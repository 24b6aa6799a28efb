package guestwire

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"godel.dev/godel/pkg/api"
)

// Version is the protocol that this guest speaks. A guest outlives upgrades of its driver, so it
// states its version and the dialer adapts. New operations and fields need no new version.
const Version = 1

// oldestVersion is the oldest guest that a dialer can still talk to.
const oldestVersion = 1

// The guest sends a greeting of magic, version and nonce. The dialer answers with the greeting's
// HMAC, and the guest with one byte for its verdict.
const (
	magic        = "godel-guest\n"
	greetingSize = len(magic) + 1 + 32

	refused  = 0
	accepted = 1

	handshakeTimeout = 10 * time.Second
)

// Accept is the guest's side of the handshake. It closes conn on failure.
func Accept(conn net.Conn, key []byte) (*Session, error) {
	if err := withDeadline(conn, key, challenge); err != nil {
		return nil, err
	}
	config := SessionConfig()
	config.AcceptBacklog *= 2
	// The timeout resets a stream, which would discard a reply that a slow caller has yet to read.
	config.StreamCloseTimeout = 0
	return newSession(conn, yamux.Server, config)
}

// Dial is the driver's side of the handshake. It closes conn on failure.
func Dial(conn net.Conn, key []byte) (*Session, error) {
	if err := withDeadline(conn, key, respond); err != nil {
		return nil, err
	}
	return newSession(conn, yamux.Client, SessionConfig())
}

// SessionConfig is how Godel runs yamux.
func SessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.LogOutput = io.Discard
	// The backlog bounds what a hostile peer can make the other side buffer unasked.
	config.AcceptBacklog = 32
	// A paused guest is silent for any length of time, and a write that timed out would leave its
	// stream with a hole. Callers have contexts instead.
	config.ConnectionWriteTimeout = math.MaxInt64
	config.StreamOpenTimeout = 0
	return config
}

func withDeadline(conn net.Conn, key []byte, exchange func(net.Conn, []byte) error) error {
	// Not every transport has deadlines, but all can be closed.
	deadline := time.AfterFunc(handshakeTimeout, func() { _ = conn.Close() })
	err := exchange(conn, key)
	if !deadline.Stop() {
		err = fmt.Errorf("no answer in %s", handshakeTimeout)
	}
	if err == nil {
		return nil
	}
	_ = conn.Close()
	if _, described := errors.AsType[*api.Error](err); described {
		return err
	}
	return api.Errorf(api.CodeUnavailable, "the handshake with the guest failed: %v", err)
}

func challenge(conn net.Conn, key []byte) error {
	greeting := make([]byte, greetingSize)
	copy(greeting, magic)
	greeting[len(magic)] = Version
	if _, err := rand.Read(greeting[len(magic)+1:]); err != nil {
		return err
	}
	if _, err := conn.Write(greeting); err != nil {
		return err
	}
	answer := make([]byte, sha256.Size)
	if _, err := io.ReadFull(conn, answer); err != nil {
		return err
	}
	if !hmac.Equal(answer, proof(key, greeting)) {
		_, _ = conn.Write([]byte{refused})
		return api.Errorf(api.CodeUnauthenticated, "the dialer does not have the guest's key")
	}
	_, err := conn.Write([]byte{accepted})
	return err
}

func respond(conn net.Conn, key []byte) error {
	greeting := make([]byte, greetingSize)
	if _, err := io.ReadFull(conn, greeting); err != nil {
		return err
	}
	if string(greeting[:len(magic)]) != magic {
		return errors.New("the peer is not a Godel guest")
	}
	if version := greeting[len(magic)]; version < oldestVersion || version > Version {
		return api.Errorf(api.CodeUnsupported, "the guest speaks protocol %d and this driver %d to %d: replace the sandbox",
			version, oldestVersion, Version)
	}
	if _, err := conn.Write(proof(key, greeting)); err != nil {
		return err
	}
	var verdict [1]byte
	if _, err := io.ReadFull(conn, verdict[:]); err != nil {
		return err
	}
	if verdict[0] != accepted {
		return api.Errorf(api.CodeUnauthenticated, "the guest refused the key")
	}
	return nil
}

func proof(key, greeting []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(greeting)
	return mac.Sum(nil)
}

package stack

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/internal/daemon/natsd"
	"godel.dev/godel/internal/service/eventlog"
)

// natsURL is the URL for one login. Without accounts, everyone has the URL's own.
func (s *Stack) natsURL(user natsd.User) string {
	if !s.NATSAccounts {
		return s.NATSURL
	}
	servers := strings.Split(s.NATSURL, ",")
	for index, server := range servers {
		if server = strings.TrimSpace(server); !strings.Contains(server, "://") {
			server = "nats://" + server
		}
		if parsed, err := url.Parse(server); err == nil {
			parsed.User = url.UserPassword(user.Name, user.Password)
			servers[index] = parsed.String()
		}
	}
	return strings.Join(servers, ",")
}

// natsPatience lets a service start while the embedded server reopens its store.
const natsPatience = 5 * time.Second

func (s *Stack) connect() (*eventlog.Bus, error) {
	login, err := s.login()
	if err != nil {
		return nil, err
	}
	bus, err := s.connectAs(login)
	for deadline := time.Now().Add(natsPatience); isAway(err) && time.Now().Before(deadline); {
		time.Sleep(100 * time.Millisecond)
		bus, err = s.connectAs(login)
	}
	if err != nil {
		return nil, err
	}
	if s.embedded != nil {
		bus.SetStoreDir(s.Home.Path("nats"))
	}
	if s.guard != nil {
		bus.SetScanner(&s.guard.scanner)
	}
	if err := checkNATSVersion(bus.JetStream().Conn().ConnectedServerVersion()); err != nil {
		bus.Close()
		return nil, err
	}
	if _, err := bus.JetStream().Conn().TLSConnectionState(); errors.Is(err, nats.ErrConnectionNotTLS) && isElsewhere(bus) {
		slog.Warn("NATS is on another host without TLS, so passwords and requests cross the network in the clear; give it a certificate and use tls://")
	}
	return bus, nil
}

// isAway reports whether nobody listened, or the server hung up.
func isAway(err error) bool {
	return errors.Is(err, nats.ErrNoServers) || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// checkNATSVersion refuses a server that would ignore the fence which lets only one scheduler decide.
func checkNATSVersion(version string) error {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err == nil && slices.Compare([]int{major, minor}, []int{2, 12}) < 0 {
		return fmt.Errorf("--nats-url: the server is NATS %s, and Godel needs 2.12 or later; upgrade it", version)
	}
	return nil
}

// isElsewhere reports whether the NATS server is on another host.
func isElsewhere(bus *eventlog.Bus) bool {
	conn := bus.JetStream().Conn()
	near, _ := netip.ParseAddrPort(conn.LocalAddr())
	far, err := netip.ParseAddrPort(conn.ConnectedAddr())
	return err == nil && !far.Addr().IsLoopback() && far.Addr() != near.Addr()
}

func (s *Stack) connectAs(user natsd.User) (*eventlog.Bus, error) {
	// An external server may be without an account for a while, and have it again later.
	options := []nats.Option{nats.IgnoreAuthErrorAbort()}
	if strings.Contains(s.NATSURL, "tls://") {
		options = append(options, nats.Secure(s.identity.dialing()))
	}
	bus, err := eventlog.Connect(s.natsURL(user), options...)
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		return nil, fmt.Errorf("%w; give --tls-ca the certificate of its authority, and --nats-url as tls://", err)
	}
	if err == nil && s.NATSReplicas != 0 {
		bus.SetReplicas(s.NATSReplicas)
	}
	return bus, err
}

// Package natsd configures a NATS server for Godel, and runs the embedded one.
package natsd

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"godel.dev/godel/internal/service/eventlog"
)

// Server is an embedded NATS server.
type Server struct {
	*server.Server
	logins logins
	log    logger
}

func (a Accounts) options() (*server.Options, error) {
	options := &server.Options{}
	if err := options.ProcessConfigString(a.Config()); err != nil {
		return nil, fmt.Errorf("configuring NATS: %w", err)
	}
	return options, nil
}

// Start runs a server that keeps its streams in dir. Port 0 of address means any.
func Start(address, dir string, accounts Accounts) (*Server, error) {
	return StartTLS(address, dir, accounts, nil)
}

// StartTLS is Start for a server that requires TLS, unless secure is nil.
func StartTLS(address, dir string, accounts Accounts, secure *tls.Config) (*Server, error) {
	started, err := start(address, dir, accounts, secure)
	if err == nil || !strings.Contains(err.Error(), eventlog.CheckpointStream) {
		return started, err
	}
	// To open a stream after a crash, NATS may need room for a copy of a file. The log must not wait for that.
	slog.Warn("the checkpoints cannot be opened, and are dropped", "error", err)
	if err := os.RemoveAll(filepath.Join(dir, "jetstream", servicesAccount, "streams", eventlog.CheckpointStream)); err != nil {
		return nil, err
	}
	return start(address, dir, accounts, secure)
}

func start(address, dir string, accounts Accounts, secure *tls.Config) (*Server, error) {
	options, err := accounts.options()
	if err != nil {
		return nil, err
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if options.Port, err = strconv.Atoi(port); err != nil {
		return nil, fmt.Errorf("%q is not a port", port)
	} else if options.Port == 0 {
		options.Port = server.RANDOM_PORT
	}
	options.Host, options.StoreDir, options.NoSigs = host, dir, true
	// The default of two seconds is too short for a handshake on a busy host.
	options.TLSConfig, options.TLSTimeout = secure, 10
	// By default NATS takes a share of what is free at its start, which on a full disk is less than it has already.
	options.JetStreamMaxStore = 1 << 60
	// An account that is added later cannot be given this limit itself.
	options.MaxSubs = maxSubscriptions
	started := &Server{logins: logins{users: map[string]*server.User{}, teams: map[string]Team{}}}
	maps.Copy(started.logins.teams, accounts.Teams)
	started.logins.learn(options.Users)
	options.CustomClientAuthentication = &started.logins
	embedded, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("starting NATS: %w", err)
	}
	started.Server, started.logins.server = embedded, embedded
	log := &started.log
	embedded.SetLogger(log, false, false)
	// Start returns once the streams are recovered and the port is open, or has failed.
	embedded.Start()
	if err := started.Failure(); err != nil {
		started.Stop()
		return nil, fmt.Errorf("starting NATS: %w", err)
	}
	if log.fatal.Load() == nil && embedded.ReadyForConnections(time.Minute) {
		return started, nil
	}
	started.Stop()
	if fatal := log.fatal.Load(); fatal != nil {
		return nil, errors.New("starting NATS: " + *fatal)
	}
	return nil, errors.New("starting NATS: it did not become ready")
}

// Stop returns when the server has closed its streams.
func (s *Server) Stop() {
	// NATS stops its streams first, and then leaves its clients' calls unanswered until they time out.
	// A client that is cut off keeps its calls for the next server.
	if open, err := s.Connz(&server.ConnzOptions{Limit: s.NumClients() + 1}); err == nil {
		for _, connection := range open.Conns {
			_ = s.DisconnectClientByID(connection.Cid)
		}
	}
	s.Shutdown()
	s.WaitForShutdown()
}

// Failure says why a stream takes no more writes, if one does not. Only a new server mends that.
func (s *Server) Failure() error {
	if failure := s.log.failure.Load(); failure != nil {
		return errors.New(*failure)
	}
	return nil
}

// Probe returns once it has had each stream's lock.
func (s *Server) Probe() {
	_, _ = s.Jsz(nil)
}

type logger struct{ fatal, failure atomic.Pointer[string] }

// givesUp matches the formats in which NATS says that it has given up a stream, which it tells only its
// log. They are anchored, since a line about a client begins with its address and then has its own words.
var givesUp = regexp.MustCompile(`^(Filestore \[[^]]*\] Critical write error|JetStream stream '%s > %s' critical write error|JetStream out of )`)

// note looks for a failure. It reports whether the message is news: NATS repeats one for every write.
func (l *logger) note(format, message string) (isNews bool) {
	isFull := strings.Contains(message, syscall.ENOSPC.Error()) || strings.Contains(message, syscall.EDQUOT.Error())
	// A server that went on without that stream would make a sound log look damaged.
	skipsStream := strings.HasPrefix(format, "  Error recreating stream") && (isFull || strings.Contains(message, "not writable"))
	if givesUp.MatchString(format) || skipsStream {
		return l.failure.CompareAndSwap(nil, &message)
	}
	return !isFull || l.failure.Load() == nil
}

func (*logger) Noticef(string, ...any) {}
func (*logger) Debugf(string, ...any)  {}
func (*logger) Tracef(string, ...any)  {}

func (l *logger) Warnf(format string, args ...any) {
	// The passwords are generated, and never written to a configuration file.
	// A stream's index is only a cache, which is made anew after a crash or a full disk.
	isRoutine := strings.HasPrefix(format, "Plaintext passwords") || (strings.HasPrefix(format, "Filestore [") && strings.Contains(strings.ToLower(format), "stream state"))
	if message := fmt.Sprintf(format, args...); !isRoutine && l.note(format, message) {
		slog.Warn("NATS: " + message)
	}
}

func (l *logger) Errorf(format string, args ...any) {
	if message := fmt.Sprintf(format, args...); l.note(format, message) {
		slog.Error("NATS: " + message)
	}
}

func (l *logger) Fatalf(format string, args ...any) {
	l.fatal.CompareAndSwap(nil, new(fmt.Sprintf(format, args...)))
	l.Errorf(format, args...)
}

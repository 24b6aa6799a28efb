package stack

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/base/home"
)

const anyLoopbackPort = "127.0.0.1:0"

// exposure is how others reach a listener. The zero value is plain, on loopback.
type exposure struct {
	host string
	tls  *tls.Config
}

// expose checks the address that a flag asks for.
func (s *Stack) expose(flag, address string) (exposure, error) {
	host, _, err := net.SplitHostPort(cmp.Or(address, anyLoopbackPort))
	switch ip := net.ParseIP(host); {
	case err != nil:
		return exposure{}, fmt.Errorf("%s: %w", flag, err)
	case host == "localhost" || ip.IsLoopback():
		return exposure{}, nil
	case s.identity.certificate == nil:
		return exposure{}, fmt.Errorf("%s: %s is not on loopback, so it needs TLS; give --tls-cert and --tls-key, or listen on 127.0.0.1", flag, address)
	case s.Advertise == "" && (host == "" || ip.IsUnspecified()):
		return exposure{}, fmt.Errorf("%s: %s is every address of this host; give --advertise the name that others should use", flag, address)
	}
	exposed := exposure{host: cmp.Or(s.Advertise, host)}
	exposed.tls, err = s.identity.serving(exposed.host)
	return exposed, err
}

func (e exposure) url(plainScheme, secureScheme string, bound net.Addr) string {
	if e.tls == nil {
		return plainScheme + "://" + bound.String()
	}
	_, port, _ := net.SplitHostPort(bound.String())
	return secureScheme + "://" + net.JoinHostPort(e.host, port)
}

// bind calls listen with the address to use: the one asked for, or else the one from last time, or
// else a free one. listen returns the address that it got.
func bind(state home.Home, name, wanted string, listen func(address string) (net.Addr, error)) error {
	open := func(address string) (net.Addr, error) {
		bound, err := listen(address)
		if err != nil {
			return nil, err
		}
		return bound, os.WriteFile(state.Path("run", name+listeningSuffix), []byte(bound.String()), 0o600)
	}
	if wanted != "" {
		_, err := open(wanted)
		return err
	}
	file := state.Path("run", name+".address")
	if content, err := os.ReadFile(file); err == nil {
		kept := strings.TrimSpace(string(content))
		trial, err := net.Listen("tcp", kept)
		if err == nil {
			_ = trial.Close()
			_, err = open(kept)
			return err
		}
		slog.Warn("the usual port is taken, so clients need `godel env` again", "listener", name, "error", err)
	}
	address, err := open(anyLoopbackPort)
	if err != nil {
		return err
	}
	return durable.WriteFile(file, []byte(address.String()+"\n"))
}

// listen opens an HTTP listener, and says at which URL others reach it.
func (s *Stack) listen(name, flag, wanted string) (listener net.Listener, url string, err error) {
	exposed, err := s.expose(flag, wanted)
	if err != nil {
		return nil, "", err
	}
	err = bind(s.Home, name, wanted, func(address string) (net.Addr, error) {
		if listener, err = net.Listen("tcp", address); err != nil {
			return nil, fmt.Errorf("the %s cannot listen: %w", name, err)
		}
		return listener.Addr(), nil
	})
	if err != nil {
		return nil, "", err
	}
	if exposed.tls != nil {
		// Streams and uploads rely on having a connection each, with its back-pressure and its end.
		exposed.tls.NextProtos = []string{"http/1.1"}
		listener = tls.NewListener(listener, exposed.tls)
	}
	return listener, exposed.url("http", "https", listener.Addr()), nil
}

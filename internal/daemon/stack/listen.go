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
	var bound net.Addr
	var err error
	if wanted != "" {
		bound, err = listen(wanted)
	} else {
		bound, err = listenAsBefore(state.Path("run", name+".address"), name, listen)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(state.Path("run", name+listeningSuffix), []byte(bound.String()), 0o600)
}

// listenAsBefore tries the address in file with the real listener. A trial one could live on in a
// child that is being forked, and hold the port that it had found free.
func listenAsBefore(file, name string, listen func(address string) (net.Addr, error)) (net.Addr, error) {
	var taken error
	if kept, err := os.ReadFile(file); err == nil {
		bound, err := listen(strings.TrimSpace(string(kept)))
		if err == nil {
			return bound, nil
		}
		taken = err
	}
	bound, err := listen(anyLoopbackPort)
	if err != nil {
		return nil, err
	}
	if taken != nil {
		slog.Warn("the usual port is taken, so clients need `godel env` again", "listener", name, "error", taken)
	}
	return bound, durable.WriteFile(file, []byte(bound.String()+"\n"))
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

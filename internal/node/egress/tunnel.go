package egress

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

const (
	// tlsHandshake is the first byte of TLS.
	tlsHandshake = 0x16
	// spareLife is how long a tunnel's connection waits for the first request. gRPC's clients and
	// browsers connect long before that, and a server soon drops a connection with no handshake.
	spareLife = 2 * time.Second
)

// tunnel joins a program with the host that it has reached, and closes both. It looks inside only
// if a secret is bound to that host, or a header is set for it.
func (s *Sandbox) tunnel(client, upstream *heldConn, target netrule.Target, tell func(string)) {
	bound := s.policy.Load().bound(target)
	if len(s.policy.Load().headersFor(target)) > 0 {
		bound = append(bound, binding{plainHTTP: true})
	}
	if len(bound) > 0 && len(client.early) == 0 {
		awaitFirstBytes(client, upstream)
	}
	plainHTTP := slices.ContainsFunc(bound, func(secret binding) bool { return secret.plainHTTP })
	if plainHTTP && len(client.early) == 0 && startsSettings(upstream.early) {
		awaitFirstBytes(client)
	}
	switch {
	case plainHTTP && startsH2C(client.early):
		s.intercept(client, upstream, "http", onlyH2C, target, tell)
	case len(bound) == 0 || len(client.early) == 0 || len(upstream.early) > 0:
		relay.Join(client, upstream)
	case client.early[0] == tlsHandshake:
		s.intercept(client, upstream, "https", eitherHTTP, target, tell)
	case plainHTTP && startsRequest(client.early):
		s.intercept(client, upstream, "http", onlyHTTP1, target, tell)
	default:
		relay.Join(client, upstream)
	}
}

// awaitFirstBytes reads ahead from whichever side speaks first. In many protocols that is the server.
func awaitFirstBytes(sides ...*heldConn) {
	spoke := make(chan struct{})
	for _, side := range sides {
		go func() {
			early := make([]byte, 16)
			count, _ := side.Conn.Read(early)
			side.early = early[:count]
			spoke <- struct{}{}
		}()
	}
	setDeadlines := func(deadline time.Time) {
		for _, side := range sides {
			_ = side.SetReadDeadline(deadline)
		}
	}
	for range sides {
		<-spoke
		setDeadlines(time.Unix(1, 0))
	}
	setDeadlines(time.Time{})
}

func startsRequest(early []byte) bool {
	method, rest, _ := bytes.Cut(early, []byte(" "))
	return bytes.HasPrefix(rest, []byte("/")) && len(bytes.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")) == 0
}

func (s *Sandbox) intercept(client, upstream *heldConn, scheme string, spoken *http.Protocols, target netrule.Target, tell func(string)) {
	defer client.Close()
	requests := s.newForwarder(tell)
	defer requests.close()
	requests.inTunnel = true
	requests.spare.Store(upstream)
	defer time.AfterFunc(spareLife, requests.dropSpare).Stop()
	handle := func(w http.ResponseWriter, r *http.Request) {
		// A server with many tenants would pass the secret to whichever the header names.
		if r.Host = cmp.Or(r.Host, target.String()); r.Method == http.MethodConnect || !namesTarget(r.Host, target) {
			fail(w, r, s.refuse(target, refusef(api.RefusedWrongHost, "", "a request for %.300q came on a connection to %s", r.Host, target)), tell)
			return
		}
		// A stream takes the buffers of a connection.
		if r.ProtoMajor == 2 {
			if err := s.admit(); err != nil {
				fail(w, r, err, tell)
				return
			}
			defer s.leave()
		}
		requests.forward(w, r, scheme, target)
	}
	if scheme == "http" {
		s.serveHTTP(client, spoken, handle)
		return
	}
	certificate, err := s.proxy.authority.certify(target)
	if err != nil {
		slog.Error("a secret cannot be used", "error", err)
		return
	}
	secured := tls.Server(client, &tls.Config{Certificates: []tls.Certificate{*certificate}, NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true})
	ctx, cancel := context.WithTimeout(s.ctx, dialTimeout)
	defer cancel()
	if secured.HandshakeContext(ctx) == nil {
		s.serveHTTP(secured, spoken, handle)
	}
}

func namesTarget(authority string, target netrule.Target) bool {
	named, err := parseAuthority(authority, strconv.Itoa(int(target.Port)))
	return err == nil && (named == target || (named.Port == target.Port && named.Address.IsLoopback() && target.Address == netip.IPv6Loopback()))
}

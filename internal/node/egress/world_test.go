package egress_test

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/pkg/api"
)

const (
	patience = 30 * time.Second
	poll     = 2 * time.Millisecond

	planted = "sk-planted-7Qx/9+Zk2m41"

	// The proxy's dialer is replaced, so nothing is ever sent to these.
	publicAddress  = "44.0.0.1"
	publicAddress6 = "2a00::1"
	silentAddress  = "44.0.0.2"

	echoPort, bannerPort, slowlyRefusingPort = 7, 22, 9
	// http1Port has TLS without HTTP/2.
	http1Port = 8443
)

// world is a made-up internet whose hosts are all servers on the test's own loopback.
type world struct {
	t     testing.TB
	mux   *http.ServeMux
	caPEM []byte
	// identity is the certificate of every server.
	identity tls.Certificate
	ports    map[uint16]string
	// release lets a dial to slowlyRefusingPort end.
	release chan struct{}

	lock     sync.Mutex
	resolved []string
	dialed   []netip.AddrPort
	seen     []http.Header
	reports  []api.NetworkDecision
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, mux: http.NewServeMux(), release: make(chan struct{})}
	handler := http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		w.lock.Lock()
		w.seen = append(w.seen, r.Header.Clone())
		w.lock.Unlock()
		w.mux.ServeHTTP(rw, r)
	})
	w.identity = w.certificate()
	plain, secure := httptest.NewServer(handler), httptest.NewUnstartedServer(handler)
	secure.TLS, secure.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{w.identity}}, log.New(io.Discard, "", 0)
	secure.TLS.NextProtos, secure.EnableHTTP2 = []string{"h2", "http/1.1"}, true
	secure.StartTLS()
	old := httptest.NewUnstartedServer(handler)
	old.TLS, old.Config.ErrorLog = &tls.Config{Certificates: secure.TLS.Certificates}, secure.Config.ErrorLog
	old.StartTLS()
	t.Cleanup(old.Close)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	w.ports = map[uint16]string{
		80: plain.Listener.Addr().String(), 443: secure.Listener.Addr().String(), http1Port: old.Listener.Addr().String(),
		echoPort: listen(t, func(conn net.Conn) {
			// It answers only after a half-close.
			heard, _ := io.ReadAll(conn)
			_, _ = conn.Write(heard)
		}),
		bannerPort: listen(t, func(conn net.Conn) {
			_, _ = io.WriteString(conn, "welcome\n")
			_, _ = io.Copy(conn, conn)
		}),
	}
	w.mux.HandleFunc("/hello", func(rw http.ResponseWriter, r *http.Request) { fmt.Fprintln(rw, "hello from", r.Host) })
	w.mux.HandleFunc("/echo", echoHeaders)
	w.mux.HandleFunc("/socket", echoWebSocket)
	w.mux.HandleFunc("/bytes/{count}", func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Length", r.PathValue("count"))
		left, _ := strconv.Atoi(r.PathValue("count"))
		for ; left > 0; left -= len(zeros) {
			if _, err := rw.Write(zeros[:min(left, len(zeros))]); err != nil {
				return
			}
		}
	})
	return w
}

var zeros = make([]byte, 256<<10)

// echoHeaders gives the credentials back in every place that a response has.
func echoHeaders(rw http.ResponseWriter, r *http.Request) {
	credentials := r.Header.Get("Authorization")
	rw.Header().Set("X-Echo", credentials)
	rw.WriteHeader(http.StatusEarlyHints)
	rw.Header().Set("Trailer", "X-Late")
	defer rw.Header().Set("X-Late", credentials)
	if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		fmt.Fprintln(rw, credentials)
		return
	}
	rw.Header().Set("Content-Encoding", "gzip")
	packer := gzip.NewWriter(rw)
	defer packer.Close()
	fmt.Fprintln(packer, credentials)
}

func echoWebSocket(rw http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(rw, r, &websocket.AcceptOptions{CompressionMode: websocket.CompressionContextTakeover, CompressionThreshold: 1})
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	socket.SetReadLimit(-1)
	for {
		kind, message, err := socket.Read(r.Context())
		if err != nil || socket.Write(r.Context(), kind, append([]byte(r.Header.Get("Authorization")), message...)) != nil {
			return
		}
	}
}

func (w *world) certificate() tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(w.t, err)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "the world"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, SubjectKeyId: []byte{1},
	}
	signed, err := x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	require.NoError(w.t, err)
	w.caPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
	signed, err = x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "a host"}, NotBefore: authority.NotBefore, NotAfter: authority.NotAfter,
		DNSNames: []string{"*.example.test", "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, authority, key.Public(), key)
	require.NoError(w.t, err)
	return tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}
}

// listen serves each connection and then closes it.
func listen(t testing.TB, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func (w *world) resolve(_ context.Context, name string) (addresses []netip.Addr, _ error) {
	w.lock.Lock()
	defer w.lock.Unlock()
	w.resolved = append(w.resolved, name)
	found, special := map[string]string{
		"local.example.test": "127.0.0.1", "mixed.example.test": "127.0.0.1 " + silentAddress + " " + publicAddress, "missing.example.test": "",
	}[name]
	if !special {
		found = publicAddress
	}
	for address := range strings.FieldsSeq(found) {
		addresses = append(addresses, netip.MustParseAddr(address))
	}
	return addresses, nil
}

func (w *world) dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	w.lock.Lock()
	w.dialed = append(w.dialed, to)
	w.lock.Unlock()
	switch actual := w.ports[to.Port()]; {
	case to.Addr().IsLoopback():
		return new(net.Dialer).DialContext(ctx, "tcp", to.String())
	case to.Addr().String() == silentAddress:
		<-ctx.Done()
	case actual != "":
		return new(net.Dialer).DialContext(ctx, "tcp", actual)
	case to.Port() == slowlyRefusingPort:
		select {
		case <-w.release:
		case <-ctx.Done():
		}
	}
	return nil, syscall.ECONNREFUSED
}

func (w *world) config() egress.Config {
	return egress.Config{Dir: w.t.TempDir(), Resolve: w.resolve, Dial: w.dial, ExtraCAs: w.caPEM}
}

func (w *world) hooks() egress.Hooks {
	return egress.Hooks{
		TeamSecret: func(name string) (api.Secret, []byte, error) {
			return api.Secret{Name: name, SecretBinding: api.SecretBinding{Hosts: []string{"api.example.test"}}}, []byte(planted), nil
		},
		Report: func(decisions []api.NetworkDecision) {
			w.lock.Lock()
			defer w.lock.Unlock()
			w.reports = append(w.reports, decisions...)
		},
		Secret: func(name string) ([]byte, error) {
			if name != "KEY" {
				return nil, errors.New("it was removed")
			}
			return []byte(planted + "\n"), nil
		},
	}
}

// lastCredentials returns those of the newest request to arrive.
func (w *world) lastCredentials() string {
	w.lock.Lock()
	defer w.lock.Unlock()
	require.NotEmpty(w.t, w.seen)
	return w.seen[len(w.seen)-1].Get("Authorization")
}

// decided adds up the reports.
func (w *world) decided() map[api.NetworkDecision]int {
	w.lock.Lock()
	defer w.lock.Unlock()
	counts := map[api.NetworkDecision]int{}
	for _, decision := range w.reports {
		count := decision.Count
		decision.Count = 0
		counts[decision] += count
	}
	return counts
}

func allow(rules ...string) egress.Policy { return egress.Policy{Allow: rules} }

// withKey allows the internet, and binds the secret KEY to hosts.
func withKey(hosts ...string) egress.Policy {
	return egress.Policy{Allow: []string{"internet"}, Secrets: map[string]api.SecretBinding{"KEY": {Hosts: hosts}}}
}

var placeholder = egress.Placeholder("KEY")

func readLine(t testing.TB, from *bufio.Reader) string {
	line, err := from.ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line)
}

// open gives a port of every host a listener of its own.
func (w *world) open(port uint16) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(w.t, err)
	w.ports[port] = listener.Addr().String()
	return listener
}

func (w *world) serveTLS(port uint16, server *http.Server) {
	server.TLSConfig, server.ErrorLog = &tls.Config{Certificates: []tls.Certificate{w.identity}}, log.New(io.Discard, "", 0)
	listener := w.open(port)
	go func() { _ = server.ServeTLS(listener, "", "") }()
	w.t.Cleanup(func() { _ = server.Close() })
}

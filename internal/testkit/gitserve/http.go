package gitserve

import (
	"bytes"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

// HTTP serves repositories behind Basic authentication.
type HTTP struct {
	repositories
	// URL has no path, and Host is its 127.0.0.1:PORT.
	URL, Host string
	// CAFile is for GIT_SSL_CAINFO. It is good for every server that NewHTTPS starts.
	CAFile string

	git       string
	intercept atomic.Pointer[Interceptor]
}

// Interceptor sees each request first, and reports whether it has answered it.
type Interceptor func(http.ResponseWriter, *http.Request) bool

// Down is the Interceptor of a server that is out of order.
func Down(w http.ResponseWriter, _ *http.Request) bool {
	w.WriteHeader(http.StatusServiceUnavailable)
	return true
}

// NewHTTP starts a server without TLS.
func NewHTTP(t testing.TB) *HTTP {
	t.Helper()
	s, _ := startHTTP(t, (*httptest.Server).Start)
	return s
}

// NewHTTPS starts a server with TLS.
func NewHTTPS(t testing.TB) *HTTP {
	t.Helper()
	s, server := startHTTP(t, (*httptest.Server).StartTLS)
	s.CAFile = filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(s.CAFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	return s
}

func startHTTP(t testing.TB, start func(*httptest.Server)) (*HTTP, *httptest.Server) {
	t.Helper()
	program, err := exec.LookPath("git")
	require.NoError(t, err)
	s := &HTTP{git: program}
	server := httptest.NewUnstartedServer(http.HandlerFunc(s.serve))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(server)
	t.Cleanup(server.Close)
	s.URL, s.Host = server.URL, server.Listener.Addr().String()
	return s, server
}

// Add serves repo for fetching and pushing, and returns its URL, which ends in NAME.git. Each login
// is USER:PASSWORD, or a password that any user may give. With none, the repository is public.
// Adding a name again replaces it.
func (s *HTTP) Add(name string, repo *gittest.Repo, logins ...string) string {
	s.add(name, repo, logins)
	return s.URL + "/" + name + ".git"
}

// Intercept replaces the server's Interceptor.
func (s *HTTP) Intercept(intercept Interceptor) { s.intercept.Store(&intercept) }

func (s *HTTP) serve(w http.ResponseWriter, r *http.Request) {
	user, password, given := r.BasicAuth()
	if given {
		s.see(user + ":" + password)
	}
	if intercept := s.intercept.Load(); intercept != nil && (*intercept)(w, r) {
		return
	}
	name, rest, isRepository := strings.Cut(r.URL.Path, ".git/")
	repo, found := s.find(name)
	switch {
	case !found || !isRepository:
		http.NotFound(w, r)
	case !repo.admits(password) && !repo.admits(user+":"+password):
		Challenge(w)
	case strings.HasPrefix(rest, "info/lfs/objects/"):
		serveLFS(w, r, repo.lfs(), s.URL+name+".git/info/lfs/objects/")
	default:
		s.serveGit(w, r, repo, rest)
	}
}

// Challenge asks the client to log in.
func Challenge(w http.ResponseWriter) {
	w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
	w.WriteHeader(http.StatusUnauthorized)
}

func (s *HTTP) serveGit(w http.ResponseWriter, r *http.Request, repo repository, path string) {
	// Git sends a large push in chunks, which CGI cannot take.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r = r.Clone(r.Context())
	r.URL.Path, r.Body, r.ContentLength, r.TransferEncoding = "/"+path, io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	r.Header.Del("Authorization")
	backend := cgi.Handler{
		Path: s.git, Args: []string{"-c", "http.receivepack=true", "-c", "receive.autogc=false", "http-backend"}, Stderr: io.Discard,
		Env: append(gittest.Env(), "GIT_PROJECT_ROOT="+repo.gitDir, "GIT_HTTP_EXPORT_ALL=1"),
	}
	backend.ServeHTTP(w, r)
}

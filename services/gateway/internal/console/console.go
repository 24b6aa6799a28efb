// Package console serves the web console: its files, its sessions, and the calls that a session may make.
//
// It sets no cookie. A browser sends cookies to every port of a host, and on a local stack sandboxes'
// own pages are served from other ports of the same one. A session is kept in the origin's storage and
// sent as a header, which no other origin can read or cause.
package console

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// FleetPath is the route of Config.API that streams the changes of the caller's sandboxes.
const FleetPath = "/fleet"

// Config is what the console needs from its gateway.
type Config struct {
	// Key signs tickets and sessions, and Dir remembers those that are used up. Replicas share both.
	Key, Dir string
	// Authenticate says who a token stands for.
	Authenticate func(ctx context.Context, token string) (api.Caller, error)
	// InForce reports whether the token with that id still holds.
	InForce func(ctx context.Context, id string) bool
	// API answers a call as if the caller had sent its token.
	API func(w http.ResponseWriter, r *http.Request, caller api.Caller)
}

// Server answers everything under /console/.
type Server struct {
	Config
	now func() time.Time
	mux *http.ServeMux
}

// calls are all that a session may ask of the API. None makes a credential or changes configuration.
var calls = []string{
	"GET " + FleetPath, "GET /v1/caller", "GET /v1/health", "GET /v1/teams", "GET /v1/organisations", "GET /v1/usage",
	"GET /v1/events", "GET /v1/rollouts", "POST /v1/rollouts/{id}/steer",
	"GET /v1/rlm", "GET /v1/rlm/{id}", "DELETE /v1/rlm/{id}", "POST /v1/rlm/{id}/confirm", "GET /v1/rlm/{id}/agents", "GET /v1/rlm/{id}/agents/{agent}",
	"GET /v1/sandboxes/{id}", "DELETE /v1/sandboxes/{id}",
	"GET /v1/sandboxes/{id}/logs", "GET /v1/sandboxes/{id}/diff", "GET /v1/sandboxes/{id}/metrics",
	"POST /v1/sandboxes/{id}/pause", "POST /v1/sandboxes/{id}/resume", "POST /v1/sandboxes/{id}/fork",
	"GET /v1/sandboxes/{id}/processes", "POST /v1/sandboxes/{id}/processes", "DELETE /v1/sandboxes/{id}/processes/{process}",
	"GET /v1/sandboxes/{id}/processes/{process}/output",
	"POST /v1/sandboxes/{id}/processes/{process}/stdin", "POST /v1/sandboxes/{id}/processes/{process}/resize",
}

const (
	root      = "/console/"
	apiPrefix = root + "api"
	// signInPage is the page that takes a ticket.
	signInPage = root + "enter"
)

// New returns a console.
func New(config Config) *Server {
	s := &Server{Config: config, now: time.Now, mux: http.NewServeMux()}
	for _, call := range calls {
		s.mux.Handle(strings.Replace(call, " ", " "+apiPrefix, 1), http.StripPrefix(apiPrefix, httpapi.Handler(s.passOn)))
	}
	s.mux.Handle("POST "+root+"session", httpapi.Handler(s.signIn))
	s.mux.Handle("DELETE "+root+"session", httpapi.Handler(s.signOut))
	s.mux.Handle(root, httpapi.Handler(serveFile))
	return s
}

// Before takes the console's requests away from the API, and refuses other sites' requests to both.
func (s *Server) Before(native http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case isForeign(r) && !isLinkToPage(r):
			httpapi.Handler(func(http.ResponseWriter, *http.Request) error { return errForeign }).ServeHTTP(w, r)
		case path+"/" == root, path == "/" && strings.Contains(r.Header.Get("Accept"), "text/html"):
			// A relative place also holds behind a proxy that adds a prefix.
			w.Header().Set("Location", root[1:])
			w.WriteHeader(http.StatusFound)
		case strings.HasPrefix(path, root):
			protect(w.Header())
			s.mux.ServeHTTP(w, r)
		default:
			native.ServeHTTP(w, r)
		}
	})
}

var errForeign = api.Errorf(api.CodeForbidden, "another site's page made this request; to open a link to the console, paste it into the address bar")

// isForeign takes another port of the same host for another site, since previews are there.
func isForeign(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		return site != "same-origin" && site != "none"
	}
	origin, err := url.Parse(r.Header.Get("Origin"))
	return r.Header.Get("Origin") != "" && (err != nil || !strings.EqualFold(origin.Host, r.Host))
}

// isLinkToPage leaves out the entrance, by which another site could sign a browser in as someone else.
func isLinkToPage(r *http.Request) bool {
	path := r.URL.Path
	return r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document" && (path == "/" || path == root || path+"/" == root)
}

func protect(header http.Header) {
	header.Set("Content-Security-Policy", policy())
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")
}

func (s *Server) passOn(w http.ResponseWriter, r *http.Request) error {
	session, err := s.sessionOf(r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Unix(session.Expires, 0).Sub(s.now()))
	defer cancel()
	s.API(w, r.WithContext(ctx), session.Caller)
	return nil
}

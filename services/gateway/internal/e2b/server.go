// Package e2b serves E2B's API, as a translation into calls of Godel's own. Those are made with
// package client and as the caller, so each is judged, throttled and logged as any other.
//
// It keeps no sandbox's state. What Godel has no field for is in a note of the sandbox or the template,
// or else in files beside the blob store. Tokens are signed, so any gateway can serve any call.
//
// Back-pressure: streams move at their reader's pace.
package e2b

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// Host is the gateway. Tokens are named by their ids, and the administrator's by "".
type Host interface {
	Authenticate(ctx context.Context, secret string) (api.Caller, error)
	// Bearer fails if the token is no longer in force.
	Bearer(ctx context.Context, token string) (api.Caller, error)
	// Bearers has, for each sandbox that has not ended, the tokens that can see it.
	Bearers() map[string][]string
	// Owner is who acts for a request that reaches a sandbox with no token.
	Owner(ctx context.Context, sandbox string) (api.Caller, error)
	// Admit counts the call towards the budget of its caller's team.
	Admit(context.Context, api.Caller) error
	Team(name string) api.Team
	Client(api.Caller) *client.Client
	ServePort(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox, port uint16) error
}

// Config is what a Server needs.
type Config struct {
	Host Host
	// Key signs tokens, and Dir is a folder. All gateways have the same of both.
	Key, Dir string
	// Domain is the host, with any port, below which each port of each sandbox has a name.
	Domain string
}

// Server is E2B's API.
type Server struct {
	Config
	control, envd *http.ServeMux
	watchers      watchers
	// searching lets one signed URL at a time look for its sandbox, since anyone can send one.
	searching sync.Mutex
	// delivering has the builds whose files this process is sending.
	delivering sync.Map
}

// controlPrefix is the path of the control plane. Calls to sandboxes have none, since clients would
// drop it from a signed URL.
const controlPrefix = "/e2b"

// envdVersion tells clients which calls they may make.
const envdVersion = "0.6.13"

// New returns a server, which holds nothing that needs closing.
func New(config Config) *Server {
	s := &Server{Config: config, control: http.NewServeMux(), envd: http.NewServeMux()}
	for pattern, serve := range map[string]func(*call) error{
		"POST /sandboxes": (*call).create, "POST /v2/sandboxes": (*call).create,
		"GET /sandboxes": (*call).list, "GET /v2/sandboxes": (*call).list,
		"GET /sandboxes/{sandbox}": about((*call).get), "DELETE /sandboxes/{sandbox}": about((*call).kill),
		"POST /sandboxes/{sandbox}/connect": about((*call).connect), "POST /v2/sandboxes/{sandbox}/connect": about((*call).connect),
		"POST /sandboxes/{sandbox}/resume": about((*call).connect), "POST /sandboxes/{sandbox}/pause": about((*call).pause),
		"POST /sandboxes/{sandbox}/timeout": about((*call).setTimeout), "POST /sandboxes/{sandbox}/refreshes": about((*call).refresh),
		"POST /sandboxes/{sandbox}/snapshots": about((*call).snapshot), "POST /sandboxes/{sandbox}/fork": about((*call).fork),
		"PUT /sandboxes/{sandbox}/network": about((*call).changeNetwork), "GET /sandboxes/{sandbox}/metrics": about((*call).metrics),
		"GET /sandboxes/{sandbox}/logs": (*call).logs, "GET /snapshots": (*call).listSnapshots,

		"GET /templates": (*call).listTemplates, "DELETE /templates/{template}": (*call).removeTemplate,
		"GET /templates/{template}/{what}": (*call).describeTemplate,
		"POST /templates/tags":             (*call).assignTags, "DELETE /templates/tags": (*call).removeTags,
		"POST /v3/templates": (*call).openBuild, "GET /templates/{template}/files/{hash}": (*call).uploadLink,
		"POST /v2/templates/{template}/builds/{build}":    (*call).startBuild,
		"GET /templates/{template}/builds/{build}/status": (*call).buildStatus,

		"POST /volumes": (*call).createVolume, "GET /volumes": (*call).listVolumes,
		"GET /volumes/{volume}": (*call).getVolume, "DELETE /volumes/{volume}": (*call).removeVolume,
		"POST /secrets": (*call).createSecret, "GET /secrets": (*call).listSecrets, "GET /secrets/{secret}": (*call).getSecret,
		"POST /secrets/{secret}": (*call).updateSecret, "DELETE /secrets/{secret}": (*call).removeSecret,
	} {
		s.control.Handle(pattern, s.handle(withKey(serve)))
	}
	s.control.Handle("PUT /uploads/{token}", s.handle((*call).receiveUpload))
	s.control.Handle("/", s.handle((*call).notServed))
	s.routeVolumes()
	s.routeEnvd()
	return s
}

// Before returns the handler of the API's listener, which leaves to native what is not E2B's.
func (s *Server) Before(native http.Handler) http.Handler {
	control := http.StripPrefix(controlPrefix, s.control)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch id := r.Header.Get(e2bwire.SandboxHeader); {
		case id != "":
			s.route(w, r, id, r.Header.Get(e2bwire.PortHeader))
		case r.URL.Path == "/files":
			s.envd.ServeHTTP(w, r)
		case strings.HasPrefix(r.URL.Path, controlPrefix+"/"):
			control.ServeHTTP(w, r)
		default:
			native.ServeHTTP(w, r)
		}
	})
}

// BeforePreviews is Before for the listener of Domain. A sandbox's own pages are served by name only
// there, so that none has the API's origin.
func (s *Server) BeforePreviews(previews http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, _, _ := strings.Cut(strings.ToLower(r.Host), ".")
		if port, id, _ := strings.Cut(name, "-"); nativeID(id) != "" && r.Header.Get(api.PreviewHeader) == "" {
			s.route(w, r, id, port)
		} else {
			previews.ServeHTTP(w, r)
		}
	})
}

// call is one request, with who makes it.
type call struct {
	*Server
	w      http.ResponseWriter
	r      *http.Request
	ctx    context.Context
	caller api.Caller
	godel  *client.Client
	// sandbox is set for a call about one, and account for a call to its envd.
	sandbox sandbox
	account account
}

func (s *Server) handle(serve func(*call) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := &call{Server: s, w: w, r: r, ctx: r.Context()}
		if err := serve(c); err != nil {
			c.fail(err)
		}
	})
}

func (c *call) actAs(caller api.Caller) {
	c.caller, c.godel = caller, c.Host.Client(caller)
	c.godel.TraceParent = c.r.Header.Get("Traceparent")
}

// withKey takes a token of Godel's as it is, or in the form of E2B's own keys, on which older clients insist.
func withKey(serve func(*call) error) func(*call) error {
	return func(c *call) error {
		key := c.r.Header.Get(e2bwire.KeyHeader)
		if decoded, err := hex.DecodeString(strings.TrimPrefix(key, "e2b_")); err == nil && strings.HasPrefix(key, "e2b_") {
			key = string(decoded)
		}
		caller, err := c.Host.Authenticate(c.ctx, key)
		if err != nil {
			return api.Errorf(api.CodeUnauthenticated, "the API key is missing, wrong, expired or revoked; `godel env` prints E2B_API_KEY")
		}
		if caller.Team == "" && !caller.IsOperator() {
			return api.Errorf(api.CodeForbidden, "an API key must be of one team; `godel env --team` prints one")
		}
		// A kill must work however many of the team's clients have stalled.
		if c.actAs(caller); c.r.Method != http.MethodDelete {
			if err := c.admit(); err != nil {
				return err
			}
		}
		return serve(c)
	}
}

func (c *call) admit() error { return c.Host.Admit(c.ctx, c.caller) }

func (c *call) team() string { return cmp.Or(c.caller.Team, api.DefaultTeam) }

func (c *call) query(name string) string { return c.r.URL.Query().Get(name) }

// read ignores the fields that it does not know, which newer clients add.
func (c *call) read(into any) error {
	body, err := httpapi.ReadBody(c.r)
	if err != nil || len(body) == 0 {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return api.Errorf(api.CodeInvalid, "the request's body cannot be read: %v", err)
	}
	return nil
}

// reply has no more to say to a client that is gone.
func (c *call) reply(status int, body any) error {
	_ = httpapi.WriteJSON(c.w, status, body)
	return nil
}

// done answers a call that has no result.
func (c *call) done(err error) error {
	if err == nil {
		c.w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (c *call) notServed() error {
	return refuse(http.StatusNotImplemented, "Godel does not serve %s %.200s; its docs/e2b.md lists what it does", c.r.Method, c.r.URL.Path)
}

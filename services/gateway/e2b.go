package gateway

import (
	"context"
	"net/http"
	"path/filepath"
	"time"

	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/services/gateway/internal/e2b"
)

// e2bHost is what E2B's API needs of the gateway beside the native one.
type e2bHost struct {
	*gateway
	native http.Handler
	ports  portProxy
}

func (g *gateway) newE2B(native http.Handler, ports portProxy) *e2b.Server {
	config := e2b.Config{Host: e2bHost{g, native, ports}, Key: g.Token, Dir: filepath.Join(g.BlobDir, "e2b")}
	if g.PreviewURL != nil {
		config.Domain = g.PreviewURL.Host
	}
	return e2b.New(config)
}

func (h e2bHost) Authenticate(ctx context.Context, token string) (api.Caller, error) {
	return h.authenticate(ctx, token)
}

func (h e2bHost) Bearer(ctx context.Context, token string) (api.Caller, error) {
	if token == "" {
		return tenancy.Operator, nil
	}
	if !h.inForce(token) && (h.view.CatchUp(ctx) != nil || !h.inForce(token)) {
		return api.Caller{}, errRevoked
	}
	caller := read(h.view, func(k known) api.Caller {
		if record, minted := k.Directory.Tokens[token]; minted {
			return record.Caller
		}
		for _, team := range k.Directory.Teams {
			if service := tenancy.Service(team); service.Token == token {
				return service
			}
		}
		return api.Caller{}
	})
	if caller.Token == "" {
		return caller, errRevoked
	}
	return caller, nil
}

func (h e2bHost) Owner(ctx context.Context, id string) (api.Caller, error) {
	sandbox, err := h.view.await(ctx, id, exists)
	if err != nil {
		return api.Caller{}, err
	}
	return api.Caller{Team: sandbox.Team, Member: sandbox.Member, Role: api.RoleMember}, nil
}

func (h e2bHost) Bearers() map[string][]string {
	return read(h.view, func(k known) map[string][]string {
		type owner struct{ team, member string }
		bySandbox, byOwner, now := map[string][]string{}, map[owner][]string{}, time.Now()
		for id, sandbox := range k.Sandboxes {
			if hasEnded(sandbox) {
				continue
			}
			whose := owner{sandbox.Team, sandbox.Member}
			if byOwner[whose] == nil {
				byOwner[whose] = []string{"", tenancy.Service(k.Directory.Teams[sandbox.Team]).Token}
				for token, record := range k.Directory.Tokens {
					if k.shows(record.Caller, sandbox) && k.Directory.Valid(token, now) {
						byOwner[whose] = append(byOwner[whose], token)
					}
				}
			}
			bySandbox[id] = byOwner[whose]
		}
		return bySandbox
	})
}

func (h e2bHost) Admit(ctx context.Context, caller api.Caller) error {
	return httpapi.Admit(ctx, teamOf(caller), httpapi.TeamBudget)
}

func (h e2bHost) Team(name string) api.Team { return h.view.team(name) }

func (h e2bHost) Client(caller api.Caller) *client.Client {
	// E2B's clients give a call a minute, and try again by themselves.
	return &client.Client{URL: "http://gateway", HTTP: &http.Client{Transport: inProcess{h.native, caller}}, Patience: 20 * time.Second}
}

func (h e2bHost) ServePort(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox, port uint16) error {
	return h.ports.serve(w, r, sandbox, port)
}

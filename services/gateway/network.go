package gateway

import (
	"context"
	"log/slog"
	"net"
	"net/http"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/httpupgrade"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// changeRules answers once the node holds the sandbox to the new rules, or cannot be asked.
func (g *gateway) changeRules(w http.ResponseWriter, r *http.Request) error {
	answer, err := askAbout(g, r, events.AllowRequest)
	if err != nil {
		return err
	}
	sandbox, _ := events.SandboxOf(answer)
	if answer.Type == events.SandboxReconfigured.Name {
		if err := g.tellNode(r.Context(), &sandbox, http.MethodGet, "/policy?digest="+eventwire.DeriveID(sandbox.Allow, sandbox.Headers)); err != nil {
			slog.Warn("the node will take a sandbox's new rules when it is back", "sandbox", sandbox.ID, "error", err)
		}
	}
	return g.writeWhole(w, r, http.StatusOK, sandbox)
}

// running returns the sandbox if its ports can answer, first waking one that is idle.
func (g *gateway) running(r *http.Request, id string) (*api.Sandbox, error) {
	sandbox, err := g.sandbox(r, id, hasStarted)
	if err != nil {
		return sandbox, err
	}
	if sandbox, err = g.wake(r, sandbox); err != nil {
		return sandbox, err
	}
	if sandbox.State != api.Running {
		return sandbox, notRunning(sandbox)
	}
	return sandbox, nil
}

func (g *gateway) dialPort(ctx context.Context, sandbox *api.Sandbox, port uint16) (conn net.Conn, err error) {
	err = g.following(ctx, sandbox, func(sandbox *api.Sandbox) (repeatable bool, err error) {
		conn, err = httpupgrade.DialNode(ctx, g.nodes, g.view.node(sandbox.Node).Address, g.NodeToken, sandbox.ID, port)
		return true, err
	})
	return conn, err
}

func (g *gateway) port(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := g.running(r, r.PathValue("sandbox"))
	if err != nil {
		return err
	}
	return httpupgrade.Serve(w, r, func(ctx context.Context, port uint16) (net.Conn, error) { return g.dialPort(ctx, sandbox, port) })
}

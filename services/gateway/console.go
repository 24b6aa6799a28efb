package gateway

import (
	"context"
	"net/http"
	"path/filepath"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/gateway/internal/console"
)

// consoleLinkPath is under /v1/tokens because a viewer may call it too.
const consoleLinkPath = "/v1/tokens/console"

// withConsole adds the web console to the API.
func (g *gateway) withConsole(native http.Handler) http.Handler {
	mux := http.NewServeMux()
	own := httpapi.Authenticate(mux, g.admit)
	ownOrNative := func(path string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == path {
				own.ServeHTTP(w, r)
			} else {
				native.ServeHTTP(w, r)
			}
		}
	}
	forSessions := ownOrNative(console.FleetPath)
	web := console.New(console.Config{
		Key: g.Token, Dir: filepath.Join(g.BlobDir, "console"), Authenticate: g.authenticate,
		InForce: func(ctx context.Context, id string) bool {
			// Another gateway may have made the token a moment ago.
			return g.inForce(id) || (g.view.CatchUp(ctx) == nil && g.inForce(id))
		},
		API: func(w http.ResponseWriter, r *http.Request, caller api.Caller) {
			forSessions(w, r.WithContext(context.WithValue(r.Context(), delegateKey{}, caller)))
		},
	})
	mux.Handle("GET "+console.FleetPath, paced(console.FleetPath, g.streamFleet))
	mux.Handle("POST "+consoleLinkPath, checkingQuery("POST "+consoleLinkPath, func(w http.ResponseWriter, r *http.Request) error {
		link, err := web.Link(callerOf(r))
		g.logCall(r, callerOf(r), events.CredentialsRead, api.Call{}, err)
		if err != nil {
			return err
		}
		return httpapi.WriteJSON(w, http.StatusCreated, link)
	}))
	return web.Before(ownOrNative(consoleLinkPath))
}

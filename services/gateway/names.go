package gateway

import (
	"cmp"
	"net/http"
	"strings"

	"godel.dev/godel/internal/state/naming"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

const sandboxesPath = "/v1/sandboxes/"

// resolving puts the id in place of a name or a prefix in a call's path, so that the handler, the node and
// the log all mean one sandbox however long the call takes.
func (g *gateway) resolving(serve httpapi.Handler) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		ref := r.PathValue("sandbox")
		id, err := g.resolve(r, ref)
		if err != nil {
			return err
		}
		if id != ref {
			r.SetPathValue("sandbox", id)
			r.URL.Path, r.URL.RawPath = withSandbox(r.URL.Path, id), withSandbox(r.URL.RawPath, id)
		}
		return serve(w, r)
	}
}

func withSandbox(path, id string) string {
	rest, found := strings.CutPrefix(path, sandboxesPath)
	if !found {
		return path
	}
	if slash := strings.IndexByte(rest, '/'); slash >= 0 {
		return sandboxesPath + id + rest[slash:]
	}
	return sandboxesPath + id
}

// resolve returns the id that a name or a prefix stands for, or else ref itself.
func (g *gateway) resolve(r *http.Request, ref string) (id string, err error) {
	if api.IsSandboxID(ref) || !api.IsName(ref) {
		return ref, nil
	}
	// The name may have passed to a new sandbox a moment ago, through another gateway.
	if err := g.view.CatchUp(r.Context()); err != nil {
		return "", err
	}
	g.view.Read(func(k known) { id, err = k.resolve(callerOf(r), r.URL.Query().Get("team"), ref) })
	return id, err
}

// resolve takes names to be of that team, or else of the caller's own.
func (k known) resolve(caller api.Caller, team, ref string) (string, error) {
	if api.IsSandboxID(ref) {
		return ref, nil
	}
	asker := naming.Asker{Team: cmp.Or(team, caller.Team), Member: caller.Member}
	if asker.Team == "" && caller.Organisation == "" {
		asker.Team = api.DefaultTeam
	}
	found, err := naming.Find(ref, asker, func(yield func(*api.Sandbox) bool) {
		for _, sandbox := range k.Sandboxes {
			if k.shows(caller, sandbox) && !yield(sandbox) {
				return
			}
		}
	})
	if found == nil {
		return ref, err
	}
	return found.ID, nil
}

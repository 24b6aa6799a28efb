package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// keep makes a sandbox the latest of its id. The headers' values are kept apart, so that no answer has them by accident.
func (k known) keep(sandbox *api.Sandbox) {
	if delete(k.Headers, sandbox.ID); len(sandbox.Headers) > 0 && !sandbox.State.Ended() {
		k.Headers[sandbox.ID] = sandbox.Headers
	}
	sandbox.Headers, k.Sandboxes[sandbox.ID] = control.RedactHeaders(sandbox.Headers), sandbox
}

func (k known) keepEnv(sandbox *api.Sandbox, fact events.Event) {
	if fact.Type == events.SandboxQueued.Name && sandbox.IsJob() {
		_ = events.SandboxQueued.With(fact, func(admission events.Admission) {
			if len(admission.Request.Env) > 0 {
				k.Env[sandbox.ID] = admission.Request.Env
			}
		})
	}
}

// envOf returns a job's variables with their values.
func (g *gateway) envOf(ctx context.Context, job *api.Sandbox) (map[string]string, error) {
	return g.opener(job).Env(ctx, read(g.view, func(k known) map[string]string { return k.Env[job.ID] }))
}

func (g *gateway) opener(sandbox *api.Sandbox) eventlog.Opener {
	return eventlog.Opener{Bus: g.Bus, Sealer: g.Sealer, Team: sandbox.Team}
}

// writeWhole adds what facts and lists leave out: all of a long command, and for a member the headers' values.
func (g *gateway) writeWhole(w http.ResponseWriter, r *http.Request, status int, sandbox api.Sandbox) error {
	if sandbox.CommandEntry != 0 {
		// The beginning will do while the archive is out of reach.
		if payload, err := g.Bus.Payload(r.Context(), sandbox.Team, sandbox.CommandEntry); err == nil {
			sandbox.Command, sandbox.CommandEntry = payload.Command, 0
		}
	}
	if sandbox.Headers = control.RedactHeaders(sandbox.Headers); len(sandbox.Headers) > 0 && callerOf(r).Role.AtLeast(api.RoleMember) {
		logged := read(g.view, func(k known) []api.Header { return k.Headers[sandbox.ID] })
		if opened, err := g.opener(&sandbox).Headers(logged); err == nil && opened != nil {
			sandbox.Headers = opened
		}
	}
	return httpapi.WriteJSON(w, status, g.withoutTail(r, &sandbox))
}

// hidesTail reports whether the caller must not see the end of a job's output, which may have its variables' values
// or a part of one. The logs' route masks them. Of a job that is forgotten it cannot tell.
func (g *gateway) hidesTail(r *http.Request, id string) bool {
	return isViewer(r) && read(g.view, func(k known) bool { return k.Sandboxes[id] == nil || len(k.Env[id]) > 0 })
}

func (g *gateway) withoutTail(r *http.Request, sandbox *api.Sandbox) *api.Sandbox {
	if sandbox.JobResult == nil || !g.hidesTail(r, sandbox.ID) {
		return sandbox
	}
	shown, result := *sandbox, *sandbox.JobResult
	result.Stdout, result.Stderr, shown.JobResult = "", "", &result
	return &shown
}

func (g *gateway) factWithoutTail(r *http.Request, fact events.Event) events.Event {
	var data map[string]json.RawMessage
	if isViewer(r) && bytes.Contains(fact.Data, []byte(`"stdout":`)) && g.hidesTail(r, fact.Subject) && json.Unmarshal(fact.Data, &data) == nil && data["stdout"] != nil {
		data["stdout"], data["stderr"] = json.RawMessage(`""`), json.RawMessage(`""`)
		fact.Data, _ = api.Marshal(data)
	}
	return fact
}

package gateway

import (
	"io"
	"net/http"

	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/joblog"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// liveOrStored answers from the node while it can, and else from the blob store once the sandbox
// has ended, so that a caller need not know which it is.
func (g *gateway) liveOrStored(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox, stored func(*api.Sandbox) error) error {
	if !hasEnded(sandbox) {
		err := g.forward(w, r, sandbox)
		if !api.HasCode(err, api.CodeNotRunning) {
			return err
		}
		ending := sandbox.Generation
		if sandbox, err = g.view.await(r.Context(), sandbox.ID, func(later *api.Sandbox) bool {
			return hasEnded(later) || (later.Generation > ending && hasStarted(later))
		}); err != nil {
			return err
		}
		return g.liveOrStored(w, r, sandbox, stored)
	}
	return stored(sandbox)
}

func (g *gateway) logs(w http.ResponseWriter, r *http.Request) error {
	offset, err := httpapi.Offset(r, 0)
	if err != nil {
		return err
	}
	follow := httpapi.Flag(r, "follow")
	sandbox, err := g.sandbox(r, r.PathValue("sandbox"), func(sandbox *api.Sandbox) bool {
		return hasStarted(sandbox) || !follow || !sandbox.IsJob()
	})
	if err != nil {
		return err
	}
	if !sandbox.IsJob() {
		return api.Errorf(api.CodeInvalid, "sandbox %s was spawned without a command, so it has no output of its own; name one of its processes", sandbox.ID)
	}
	stored := func(sandbox *api.Sandbox) error { return g.storedLogs(w, r, sandbox, offset) }
	if !hasStarted(sandbox) {
		return stored(sandbox)
	}
	return g.liveOrStored(w, r, sandbox, stored)
}

func (g *gateway) storedLogs(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox, offset int64) error {
	var exit *api.Exit
	var content io.Reader = http.NoBody
	if sandbox.Work != nil && sandbox.Work.Removed {
		return notKept(sandbox)
	}
	if result := sandbox.JobResult; result != nil {
		exit = &api.Exit{Code: result.ExitCode, Signal: result.Signal}
		if sandbox.Reason != api.ReasonFinished {
			exit.Reason = sandbox.Reason
		}
		if result.Output.StdoutBytes+result.Output.StderrBytes > 0 {
			file, err := g.blobs.Read(sandbox.ID, blob.Output)
			if err != nil && sandbox.Unsaved() {
				return notRunning(sandbox)
			} else if err != nil {
				return err
			}
			defer file.Close()
			content = file
		}
	}
	var variables map[string]string
	if isViewer(r) && content != http.NoBody {
		var err error
		if variables, err = g.envOf(r.Context(), sandbox); err != nil {
			return err
		}
	}
	output, err := httpapi.BeginOutput(w, r, api.Process{ID: api.JobProcess, Offset: offset})
	if err != nil {
		return err
	}
	return output.End(exit, joblog.ScanWithout(variables, content, offset, output.Write))
}

package gateway

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"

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
	generation, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("generation"), "0"))
	if err != nil || generation < 0 {
		return api.Invalidf("generation", "%.40q is not the number of a generation", r.URL.Query().Get("generation"))
	}
	follow := httpapi.Flag(r, "follow")
	sandbox, err := g.sandbox(r, r.PathValue("sandbox"), func(sandbox *api.Sandbox) bool {
		return hasStarted(sandbox) || !follow || !sandbox.IsJob() || (generation > 0 && sandbox.Generation > generation)
	})
	if err != nil {
		return err
	}
	if !sandbox.IsJob() {
		return api.Errorf(api.CodeInvalid, "sandbox %s was spawned without a command, so it has no output of its own; name one of its processes", sandbox.ID)
	}
	if generation > 0 {
		return g.generationLogs(w, r, sandbox, generation, offset)
	}
	stored := func(sandbox *api.Sandbox) error { return g.storedLogs(w, r, sandbox, offset) }
	if !hasStarted(sandbox) {
		return stored(sandbox)
	}
	return g.liveOrStored(w, r, sandbox, stored)
}

// generationLogs does not go on to a later generation, so a run that was over in a moment is not skipped.
func (g *gateway) generationLogs(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox, generation int, offset int64) error {
	if sandbox.Generation == generation && hasStarted(sandbox) && !hasEnded(sandbox) {
		httpapi.ExpectAnswer(r.Context())
		response, err := g.send(r, sandbox, []byte{}, nil)
		if err == nil {
			defer response.Body.Close()
			return g.answer(w, r, sandbox, response)
		} else if !api.HasCode(err, api.CodeNotRunning) {
			return err
		}
		isOver := func(later *api.Sandbox) bool { return hasEnded(later) || later.Generation > generation }
		if sandbox, err = g.view.await(r.Context(), sandbox.ID, isOver); err != nil {
			return err
		}
	}
	switch previous := sandbox.Previous; {
	case sandbox.Generation == generation && previous != nil && sandbox.StartedAt.IsZero():
		// One that ends without having run is given the result of the one before.
		unstarted := *sandbox
		unstarted.JobResult = nil
		return g.storedLogs(w, r, &unstarted, offset)
	case sandbox.Generation == generation:
		return g.storedLogs(w, r, sandbox, offset)
	case sandbox.Generation < generation:
		return api.FieldErrorf(api.CodeNotFound, "generation", "sandbox %s is only in generation %d", sandbox.ID, sandbox.Generation)
	case previous == nil || previous.Generation != generation || previous.Error != nil:
		// After an error the result may be that of a generation before.
		return outputGone(sandbox, generation)
	default:
		ended := *sandbox
		ended.Reason, ended.JobResult = previous.Reason, previous.Result
		return g.storedLogs(w, r, &ended, offset)
	}
}

func outputGone(sandbox *api.Sandbox, generation int) error {
	return api.Errorf(api.CodeOutputGone, "the output of generation %d of sandbox %s is not kept", generation, sandbox.ID)
}

// checkOutputIsPrevious comes after the stored output is opened, since the next generation to stop replaces it.
func (g *gateway) checkOutputIsPrevious(ctx context.Context, sandbox *api.Sandbox) error {
	if err := g.view.CatchUp(ctx); err != nil {
		return err
	}
	now, err := g.view.await(ctx, sandbox.ID, exists)
	if err == nil && (now.Generation != sandbox.Generation || (hasStarted(now) && !isLive(now))) {
		return outputGone(sandbox, sandbox.Previous.Generation)
	}
	return err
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
			if sandbox.Previous != nil && result == sandbox.Previous.Result {
				if err := g.checkOutputIsPrevious(r.Context(), sandbox); err != nil {
					return err
				}
			}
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

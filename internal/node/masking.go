package node

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// How long output that may be the start of a secret waits for the rest. On a terminal it is mostly the echo of a key.
const maskPatience, terminalMaskPatience = time.Second, 30 * time.Millisecond

type sendOutput = func(frame.Kind, []byte) error

func (r request) isViewer() bool { return httpapi.IsForViewer(r.Request) }

// variablesToMask has the sandbox's variables for a viewer. Others could read them with a command.
func (r request) variablesToMask() (map[string]string, error) {
	if !r.isViewer() {
		return nil, nil
	}
	if r.sandbox.secrets.incomplete.Load() {
		return nil, api.Errorf(api.CodeForbidden, "a secret that sandbox %s holds can no longer be read, so its output cannot be masked for a viewer", r.sandbox.ID)
	}
	return r.sandbox.opener.Env(r.Context(), r.sandbox.Request.Env)
}

// maskOf returns what to keep out of a command's output, or nil.
func (r request) maskOf(process api.Process) *mask.Set {
	if !r.isViewer() {
		if process.Unmasked {
			return nil
		}
		return r.sandbox.secrets.mask.Load()
	}
	values := slices.Concat(r.sandbox.secrets.values(), mask.Variables(r.variables), mask.Variables(process.Env))
	if len(values) == 0 {
		return nil
	}
	return mask.New(values...)
}

// attachEarly attaches before offset if the output may be masked, since offset may lie inside a secret.
func (r request) attachEarly(offset int64) (*guestclient.Output, error) {
	if offset > 0 && (r.isViewer() || r.sandbox.secrets.mask.Load() != nil) {
		for _, earlier := range []int64{max(offset-mask.Lookback, 0), guestwire.OldestKept} {
			output, err := r.guest.Attach(r.Context(), r.process(), earlier)
			if err != nil {
				continue
			}
			if output.Process.Offset <= offset && offset <= output.Process.Written {
				return output, nil
			}
			_ = output.Close()
		}
	}
	return r.guest.Attach(r.Context(), r.process(), offset)
}

// masked returns send for a command's output, of which it gets the part from offset. Call end when there is no more.
func (r request) masked(process api.Process, offset int64, send sendOutput) (_ sendOutput, end func(exited bool) error) {
	set := r.maskOf(process)
	if set == nil && offset == process.Offset {
		return send, func(bool) error { return nil }
	}
	options := mask.OutputOptions{From: process.Offset, Offset: offset, Patience: maskPatience, Strict: r.isViewer()}
	if process.TTY {
		options.Patience = terminalMaskPatience
	}
	// An empty set still skips what came early.
	output := cmp.Or(set, mask.New()).Output(options, send)
	return output.Write, output.Close
}

// shown is a process without secrets in its command, and with only the names of its variables.
func (r request) shown(process api.Process) api.Process {
	process.Command, process.Env = r.sandbox.secrets.redactAll(process.Command), maps.Clone(process.Env)
	for name := range process.Env {
		process.Env[name] = ""
	}
	return process
}

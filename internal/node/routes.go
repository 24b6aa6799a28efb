package node

import (
	"io"
	"io/fs"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/store/joblog"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// request is a call on the data listener, with the sandbox that it is about.
type request struct {
	*http.Request
	response http.ResponseWriter
	sandbox  *sandbox
	guest    *guestclient.Client
	// allowHibernation ends the call's need of the guest, if it has one.
	allowHibernation func()
	// variables are the sandbox's, if the call reads output from which they are to be masked.
	variables map[string]string
}

// routes are the data listener's. The gateway passes its own callers' requests on unchanged.
func (n *node) routes() http.Handler {
	mux := http.NewServeMux()
	const prefix = "/v1/sandboxes/{sandbox}"
	for _, route := range []struct {
		method, path string
		serve        func(request) error
	}{
		{"POST", "/exec", request.execBuffered},
		{"POST", "/processes", request.execStreamed},
		{"GET", "/processes", request.listProcesses},
		{"GET", "/processes/{process}/output", request.attach},
		{"GET", "/processes/{process}/terminal", request.attachTerminal},
		{"POST", "/processes/{process}/stdin", request.writeStdin},
		{"POST", "/processes/{process}/signal", request.signal},
		{"POST", "/processes/{process}/resize", request.resize},
		{"POST", "/processes/{process}/abandon", request.abandon},
		{"DELETE", "/processes/{process}", request.cancel},
		{"GET", "/ps", request.listSystemProcesses},
		{"GET", "/file", request.readFile},
		{"PUT", "/file", request.writeFile},
		{"GET", "/entry", request.stat},
		{"PATCH", "/entry", request.changeEntry},
		{"DELETE", "/entry", request.deleteEntry},
		{"GET", "/entries", request.listFolder},
		{"POST", "/folder", request.makeFolder},
		{"POST", "/move", request.move},
		{"GET", "/watch", request.watch},
		{"GET", "/tree", request.readTree},
		{"PUT", "/tree", request.writeTree},
		{"POST", "/sync", request.sync},
		{"GET", "/diff", request.diff},
		{"GET", "/work", request.bundle},
	} {
		mux.Handle(route.method+" "+prefix+route.path, n.withSandbox(func(call request) (err error) {
			if err := call.sandbox.checkDisk(route.method, route.path); err != nil {
				return err
			}
			// The short calls about a running command never wait for their team's budget.
			if !strings.Contains(route.path, "{process}") || route.method == http.MethodGet {
				if err := call.admit(); err != nil {
					return err
				}
			}
			if call.isViewer() {
				return call.serveViewer(route.serve)
			}
			// What goes to a running command helps it to finish, and a watch never does.
			if !strings.Contains(route.path, "{process}") && route.path != "/watch" {
				leave, err := call.sandbox.gate.enter(call.Context())
				if err != nil {
					return err
				}
				defer leave()
			}
			defer call.sandbox.idle.beginCall(call.Context())()
			// A reader of output waits for a sandbox that is hibernated, which has nothing to say.
			if call.allowHibernation = func() {}; !strings.HasSuffix(route.path, "/output") && !strings.HasSuffix(route.path, "/terminal") {
				call.allowHibernation = sync.OnceFunc(call.sandbox.hibernation.keepAwake())
			}
			defer call.allowHibernation()
			if call.guest, err = call.sandbox.guest.await(call.Context()); err != nil {
				return err
			}
			return route.serve(call)
		}))
	}
	mux.Handle("GET "+prefix+"/logs", n.withSandbox(request.logs))
	mux.Handle("GET "+prefix+"/metrics", n.withSandbox(request.metrics))
	mux.Handle("GET "+prefix+"/held", n.withSandbox(request.awaitPaused))
	mux.Handle("GET "+prefix+"/policy", n.withSandbox(request.awaitPolicy))
	mux.Handle("POST "+prefix+"/ports/{port}", n.withSandbox(request.port))
	mux.Handle("/v1/disk", httpapi.Handler(n.serveDisk))
	return httpapi.RequireToken(n.Token, mux)
}

func (n *node) withSandbox(serve func(request) error) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		s := n.sandboxes.find(r.PathValue("sandbox"))
		if s == nil {
			return api.Errorf(api.CodeNotRunning, "sandbox %s has ended", r.PathValue("sandbox"))
		}
		return serve(request{Request: r, response: w, sandbox: s})
	}
}

// admit counts the call towards its team's budget. That has room for two gateways' worth, so that with one
// it is the gateway which chooses whom to break off.
func (r request) admit() error {
	return httpapi.Admit(r.Context(), r.sandbox.Team, 2*httpapi.TeamBudget)
}

// done answers a call that has no result.
func (r request) done(err error) error {
	if err == nil {
		r.response.WriteHeader(http.StatusNoContent)
	}
	return err
}

// awaitPaused answers when the commands are paused, or no longer are, as the query's "paused" has it.
func (r request) awaitPaused() error {
	wanted := httpapi.Flag(r.Request, "paused")
	return r.await(func(record) bool { return r.sandbox.freezer.hasSettled(wanted) })
}

// awaitPolicy answers once the sandbox's own rules are those whose digest the query has.
func (r request) awaitPolicy() error {
	return r.await(func(stored record) bool {
		return eventwire.DeriveID(stored.policy().Own, stored.policy().Headers) == r.URL.Query().Get("digest")
	})
}

// await answers when the sandbox has started and a condition holds, or when it is ending.
func (r request) await(condition func(record) bool) error {
	s := r.sandbox
	err := s.changes.await(r.Context(), func() bool {
		stored := s.record.get()
		return !s.guest.takesCalls() || (stored.Order != nil && condition(stored))
	})
	if err != nil {
		return err
	}
	return r.done(s.guest.refusal())
}

func (r request) withPath(serve func(path string) error) error {
	path := r.URL.Query().Get("path")
	if path == "" || len(path) > api.MaxPathSize {
		return api.Invalidf("path", "give a path inside the sandbox, of at most %d bytes", api.MaxPathSize)
	}
	return serve(path)
}

func (r request) readFile() error {
	return r.withPath(func(path string) error { return r.guest.ReadFile(r.Context(), path, httpapi.Download(r.response)) })
}

func (r request) writeFile() error {
	var mode uint64
	if text := r.URL.Query().Get("mode"); text != "" {
		var err error
		if mode, err = strconv.ParseUint(text, 8, 9); err != nil {
			return api.Invalidf("mode", "%.20q is not a mode like 644", text)
		}
	}
	return r.withPath(func(path string) error {
		return r.done(r.upload(func(body io.Reader) error { return r.guest.WriteFile(r.Context(), path, fs.FileMode(mode), body) }))
	})
}

func (r request) readTree() error {
	return r.withPath(func(path string) error { return r.guest.ReadTree(r.Context(), path, httpapi.Download(r.response)) })
}

func (r request) writeTree() error {
	return r.withPath(func(path string) error {
		return r.done(r.upload(func(body io.Reader) error { return r.guest.WriteTree(r.Context(), path, body) }))
	})
}

func (r request) upload(send func(io.Reader) error) error {
	body := httpapi.BeginUpload(r.response, r.Request)
	defer body.End()
	err := send(body)
	if !api.HasCode(err, api.CodeUnavailable) {
		body.Skip()
	}
	return err
}

func (r request) logs() error {
	offset, err := httpapi.Offset(r.Request, 0)
	if err != nil {
		return err
	}
	if err := r.admit(); err != nil {
		return err
	}
	variables, err := r.variablesToMask()
	if err != nil {
		return err
	}
	log := r.sandbox.job.current()
	if log == nil {
		return api.Errorf(api.CodeUnavailable, "the output of %s is not open yet", r.sandbox.ID)
	}
	follow := httpapi.Flag(r.Request, "follow")
	file, err := log.Reader(r.Context(), follow)
	if err != nil {
		return api.Errorf(api.CodeNotRunning, "sandbox %s has ended", r.sandbox.ID)
	}
	defer file.Close()
	exit := r.sandbox.record.get().JobExit
	output, err := httpapi.BeginOutput(r.response, r.Request, api.Process{ID: api.JobProcess, Offset: offset})
	if err != nil {
		return err
	}
	if err = joblog.ScanWithout(variables, file, offset, output.Write); follow {
		exit = r.sandbox.record.get().JobExit
	}
	return output.End(exit, unlessShuttingDown(r, err))
}

// unlessShuttingDown turns the error of a stream that was broken off into one that invites the
// client to attach again.
func unlessShuttingDown(r request, err error) error {
	if err != nil && r.Context().Err() != nil {
		return api.Errorf(api.CodeUnavailable, "the node is restarting")
	}
	return err
}

type boundedListener struct{ net.Listener }

func (l boundedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	httpapi.BoundBuffers(conn)
	return conn, err
}

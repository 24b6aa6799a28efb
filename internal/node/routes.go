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
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// request is a call on the data listener, with the sandbox that it is about.
type request struct {
	*http.Request
	response http.ResponseWriter
	sandbox  *sandbox
	guest    *guestclient.Client
	// letSleep ends the call's need of the guest, if it has one.
	letSleep func()
}

// routes are the data listener's. The gateway passes its own callers' requests on unchanged.
func (h *host) routes() http.Handler {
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
		{"POST", "/processes/{process}/stdin", request.writeStdin},
		{"POST", "/processes/{process}/signal", request.signal},
		{"POST", "/processes/{process}/resize", request.resize},
		{"POST", "/processes/{process}/abandon", request.abandon},
		{"DELETE", "/processes/{process}", request.cancel},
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
		mux.Handle(route.method+" "+prefix+route.path, h.about(func(call request) (err error) {
			// What goes to a running command helps it to finish, and a watch never does.
			if !strings.Contains(route.path, "{process}") && route.path != "/watch" {
				leave, err := call.sandbox.enter(call.Context())
				if err != nil {
					return err
				}
				defer leave()
			}
			defer call.sandbox.use(call.Context())()
			// A reader of output waits for a sandbox that is asleep, which has nothing to say.
			if call.letSleep = func() {}; !strings.HasSuffix(route.path, "/output") {
				call.letSleep = sync.OnceFunc(call.sandbox.keepAwake())
			}
			defer call.letSleep()
			if call.guest, err = call.sandbox.connection(call.Context()); err != nil {
				return err
			}
			return route.serve(call)
		}))
	}
	mux.Handle("GET "+prefix+"/logs", h.about(request.logs))
	mux.Handle("GET "+prefix+"/metrics", h.about(request.metrics))
	mux.Handle("GET "+prefix+"/held", h.about(request.awaitHeld))
	mux.Handle("GET "+prefix+"/policy", h.about(request.awaitPolicy))
	mux.Handle("POST "+prefix+"/ports/{port}", h.about(request.port))
	return httpapi.RequireToken(h.Token, mux)
}

func (h *host) about(serve func(request) error) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		held := h.find(r.PathValue("sandbox"))
		if held == nil {
			return api.Errorf(api.CodeNotRunning, "sandbox %s has ended", r.PathValue("sandbox"))
		}
		return serve(request{Request: r, response: w, sandbox: held})
	}
}

// done answers a call that has no result.
func (r request) done(err error) error {
	if err == nil {
		r.response.WriteHeader(http.StatusNoContent)
	}
	return err
}

// awaitThat answers when a condition holds, which is tried under the sandbox's mutex at each change.
func (r request) awaitThat(condition func(*sandbox) bool) error {
	for s := r.sandbox; ; {
		s.mutex.Lock()
		met, changed, closed := s.record.Order != nil && condition(s), s.changed, s.closed
		s.mutex.Unlock()
		if met || closed != nil {
			return r.done(closed)
		}
		select {
		case <-changed:
		case <-r.Context().Done():
			return r.Context().Err()
		}
	}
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
	return send(body)
}

func (r request) diff() error   { return r.exportLive(nil, httpapi.Download(r.response)) }
func (r request) bundle() error { return r.exportLive(httpapi.Download(r.response), nil) }

func (r request) logs() error {
	offset, err := httpapi.Offset(r.Request, 0)
	if err != nil {
		return err
	}
	log := r.sandbox.jobLog()
	if log == nil {
		return api.Errorf(api.CodeUnavailable, "the output of %s is not open yet", r.sandbox.order.ID)
	}
	follow := httpapi.Flag(r.Request, "follow")
	file, err := log.Reader(r.Context(), follow)
	if err != nil {
		return api.Errorf(api.CodeNotRunning, "sandbox %s has ended", r.sandbox.order.ID)
	}
	defer file.Close()
	exit := r.sandbox.snapshot().JobExit
	output, err := httpapi.BeginOutput(r.response, r.Request, api.Process{ID: api.JobProcess, Offset: offset})
	if err != nil {
		return err
	}
	if err = joblog.Scan(file, offset, output.Write); follow {
		exit = r.sandbox.snapshot().JobExit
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

package gateway

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// passOn sends a call to the node of a running sandbox, first waiting for one that is starting.
// A paused one can be read, and its commands reached, but it takes no new commands or files.
func (g *gateway) passOn(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := g.sandbox(r, r.PathValue("sandbox"), hasStarted)
	if err != nil {
		return err
	}
	// Watching what a sandbox uses must not keep it from resting.
	if r.PathValue("operation") != "metrics" {
		if sandbox, err = g.wake(r, sandbox); err != nil {
			return err
		}
	}
	if sandbox.State == api.Paused && r.Method != http.MethodGet && r.PathValue("rest") == "" {
		return api.Errorf(api.CodeNotRunning, "sandbox %s is paused (%s); `godel resume %[1]s` lets it go on", sandbox.ID, sandbox.Reason)
	}
	if operation := r.PathValue("operation"); r.Method == http.MethodGet && (operation == "file" || operation == "tree") {
		err := g.liveOrStored(w, r, sandbox, func(sandbox *api.Sandbox) error { return g.savedFiles(w, r, sandbox) })
		return g.orFromPause(w, r, sandbox.ID, err)
	}
	if sandbox.State != api.Running && sandbox.State != api.Paused {
		return notRunning(sandbox)
	}
	return g.forward(w, r, sandbox)
}

func notRunning(sandbox *api.Sandbox) error {
	if sandbox.Error != nil {
		return api.Errorf(api.CodeNotRunning, "sandbox %s has failed: %s", sandbox.ID, sandbox.Error.Message)
	}
	return api.Errorf(api.CodeNotRunning, "sandbox %s is %s (%s)", sandbox.ID, sandbox.State, sandbox.Reason)
}

var copyBuffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// smallBody is the most that is kept to be sent again. A larger body waits for the node's consent.
const smallBody = 64 << 10

// forward returns the node's refusal as an error, with nothing written.
func (g *gateway) forward(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox) error {
	if r.PathValue("operation") != "exec" {
		httpapi.ExpectAnswer(r.Context())
	}
	upload := httpapi.BeginUpload(w, r)
	var kept []byte
	if r.ContentLength >= 0 && r.ContentLength <= smallBody {
		kept = make([]byte, r.ContentLength)
		if _, err := io.ReadFull(upload, kept); err != nil {
			return api.Invalidf("body", "cannot be read: %v", err)
		}
	}
	var response *http.Response
	err := g.following(r.Context(), sandbox, func(current *api.Sandbox) (repeatable bool, err error) {
		body := &trackedReader{Reader: upload}
		sandbox = current
		response, err = g.send(r, sandbox, kept, body) //nolint:bodyclose // It is closed below.
		return !body.wasRead.Load(), err
	})
	if kept == nil {
		upload.End()
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return g.answer(w, r, sandbox, response)
}

type trackedReader struct {
	io.Reader
	wasRead atomic.Bool
}

func (n *trackedReader) Read(into []byte) (int, error) {
	n.wasRead.Store(true)
	return n.Reader.Read(into)
}

// send takes the body from streamed if none is kept.
func (g *gateway) send(r *http.Request, sandbox *api.Sandbox, kept []byte, streamed io.Reader) (*http.Response, error) {
	outgoing, err := g.nodeRequest(r.Context(), sandbox, r.Method, r.URL.RequestURI())
	if err != nil {
		return nil, err
	}
	if outgoing.ContentLength = r.ContentLength; kept == nil {
		outgoing.Body = io.NopCloser(streamed)
		outgoing.Header.Set("Expect", "100-continue")
	} else if len(kept) > 0 {
		outgoing.Body = io.NopCloser(bytes.NewReader(kept))
	}
	for _, name := range []string{"Accept", "Traceparent"} {
		outgoing.Header[name] = r.Header[name]
	}
	if httpapi.SetActor(outgoing, callerOf(r).Member); isViewer(r) {
		httpapi.SetForViewer(outgoing)
	}
	response, err := g.nodes.RoundTrip(outgoing)
	switch {
	case err != nil:
		return nil, api.Errorf(api.CodeUnavailable, "node %s cannot be reached: %v", sandbox.Node, err)
	case response.StatusCode < http.StatusBadRequest:
		return response, nil
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusUnauthorized {
		return nil, api.Errorf(api.CodeInternal, "node %s refuses this gateway; give both the same secret", sandbox.Node)
	}
	return nil, api.ReadError(response.StatusCode, response.Body)
}

func (g *gateway) answer(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox, response *http.Response) error {
	for _, name := range []string{"Content-Type", "Content-Length", httpapi.ProcessHeader, api.OmissionsHeader} {
		if values := response.Header[name]; values != nil {
			w.Header()[name] = values
		}
	}
	process := response.Header.Get(httpapi.ProcessHeader)
	if process != "" {
		httpapi.BePatient(r.Context())
	}
	w.WriteHeader(response.StatusCode)
	err := stream(w, response)
	// A client that was broken off for being slow attaches again when it reads on.
	if err != nil && process != "" && process != api.JobProcess && !isViewer(r) && !httpapi.WasBrokenOff(r.Context()) {
		var write clientGone
		if (errors.As(err, &write) || r.Context().Err() != nil) && !httpapi.ShuttingDown(r) {
			g.abandon(r.Context(), sandbox, process)
		}
	}
	return err
}

func (g *gateway) nodeRequest(ctx context.Context, sandbox *api.Sandbox, method, path string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, g.view.node(sandbox.Node).Address+path, nil)
	if err != nil {
		return request, err
	}
	request.Header.Set("Authorization", "Bearer "+g.NodeToken)
	return request, nil
}

type clientGone struct{ error }

func stream(w http.ResponseWriter, response *http.Response) error {
	buffer := copyBuffers.Get().(*[64 << 10]byte)
	defer copyBuffers.Put(buffer)
	for {
		read, readErr := response.Body.Read(buffer[:])
		if read > 0 {
			_, err := w.Write(buffer[:read])
			if err == nil && readErr == nil {
				err = http.NewResponseController(w).Flush()
			}
			if err != nil {
				return clientGone{err}
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}

// abandon ends a foreground command whose client vanished, unless the client comes back. Only the
// gateway can tell that from its own crash, which must end nothing.
func (g *gateway) abandon(ctx context.Context, sandbox *api.Sandbox, process string) {
	_ = g.tellNode(context.WithoutCancel(ctx), sandbox, http.MethodPost, "/processes/"+url.PathEscape(process)+"/abandon")
}

// tellNode makes a call of the gateway's own about a sandbox.
func (g *gateway) tellNode(ctx context.Context, sandbox *api.Sandbox, method, path string) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := g.nodeRequest(ctx, sandbox, method, "/v1/sandboxes/"+sandbox.ID+path)
	if err != nil {
		return err
	}
	response, err := g.nodes.RoundTrip(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

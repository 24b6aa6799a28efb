package httpapi

import (
	"io"
	"net/http"
	"strings"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

// ProcessHeader names the process whose output a response holds.
const ProcessHeader = "Godel-Process"

// Output sends a command's output as it comes: as frames to a client that accepts them, and
// otherwise as plain bytes, of the one stream that the query's "stream" names or of both.
type Output struct {
	response http.ResponseWriter
	frames   *frame.Writer
	skipped  frame.Kind
}

// BeginOutput sends the response's head.
func BeginOutput(w http.ResponseWriter, r *http.Request, process api.Process) (*Output, error) {
	skipped, known := map[string]frame.Kind{"": 0, "stdout": frame.Stderr, "stderr": frame.Stdout}[r.URL.Query().Get("stream")]
	if !known {
		return nil, api.Invalidf("stream", "must be stdout or stderr")
	}
	BePatient(r.Context())
	output := &Output{response: w, skipped: skipped}
	w.Header().Set(ProcessHeader, process.ID)
	if !strings.Contains(r.Header.Get("Accept"), frame.ContentType) {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.WriteHeader(http.StatusOK)
		return output, output.flush(nil)
	}
	w.Header().Set("Content-Type", frame.ContentType)
	output.frames = frame.NewWriter(w)
	return output, output.flush(output.frames.WriteJSON(frame.Header, process))
}

// Write sends a piece of stdout or stderr.
func (o *Output) Write(kind frame.Kind, data []byte) (err error) {
	switch {
	case o.frames != nil:
		err = o.frames.Write(kind, data)
	case kind != o.skipped:
		_, err = o.response.Write(data)
	}
	return o.flush(err)
}

// End closes the output with fault if there is one, or else with the exit, which is nil if the
// command still runs.
func (o *Output) End(exit *api.Exit, fault error) error {
	switch {
	case o.frames == nil:
		return fault
	case fault != nil:
		return o.frames.WriteJSON(frame.Error, api.AsError(fault))
	case exit == nil:
		return o.frames.Write(frame.End, nil)
	}
	return o.frames.WriteJSON(frame.Exit, exit)
}

func (o *Output) flush(err error) error {
	if err != nil {
		return err
	}
	return http.NewResponseController(o.response).Flush()
}

// Download returns the writer for a body of bytes that came from a sandbox.
func Download(w http.ResponseWriter) io.Writer {
	w.Header().Set("Content-Type", "application/octet-stream")
	return w
}

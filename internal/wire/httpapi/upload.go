package httpapi

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"
)

// Upload is the body of a request that may be answered before the body has ended, as it must be
// when the body is the idle stdin of a command that has exited.
type Upload struct {
	response http.ResponseWriter
	body     io.Reader
	ended    atomic.Bool
}

// BeginUpload takes over the request's body. Call End before answering.
func BeginUpload(w http.ResponseWriter, r *http.Request) *Upload {
	upload := &Upload{response: w, body: r.Body}
	upload.ended.Store(r.ContentLength == 0)
	return upload
}

func (u *Upload) Read(into []byte) (int, error) {
	read, err := u.body.Read(into)
	if errors.Is(err, io.EOF) {
		u.ended.Store(true)
	}
	return read, err
}

// End gives up on the rest of the body, which the server would otherwise wait for.
func (u *Upload) End() {
	if !u.ended.Load() {
		u.response.Header().Set("Connection", "close")
		_ = http.NewResponseController(u.response).SetReadDeadline(time.Now())
	}
}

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
	length   int64
	ended    atomic.Bool
}

// BeginUpload takes over the request's body. Call End before answering.
func BeginUpload(w http.ResponseWriter, r *http.Request) *Upload {
	upload := &Upload{response: w, body: r.Body, length: r.ContentLength}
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

// Skip reads the rest of a body that is known to be small, before an early answer. A client that is still writing when
// the connection closes may see only that, and never the answer.
func (u *Upload) Skip() {
	const largest, patience = 4 << 20, 10 * time.Second
	if u.length > 0 && u.length <= largest && !u.ended.Load() {
		control := http.NewResponseController(u.response)
		_ = control.SetReadDeadline(time.Now().Add(patience))
		_, _ = io.Copy(io.Discard, u)
		_ = control.SetReadDeadline(time.Time{})
	}
}

// End gives up on the rest of the body, which the server would otherwise wait for.
func (u *Upload) End() {
	if !u.ended.Load() {
		u.response.Header().Set("Connection", "close")
		_ = http.NewResponseController(u.response).SetReadDeadline(time.Now())
	}
}

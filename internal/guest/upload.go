package guest

import (
	"io"
	"maps"
	"net"
	"sync"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

// cleanupTimeout is how long an upload that was cut off has to remove what it had half written.
const cleanupTimeout = 5 * time.Second

// upload reads a call's data. It returns io.EOF only if the caller said that the data is whole.
type upload struct {
	stream  net.Conn
	frames  *frame.Reader
	pending []byte

	lock sync.Mutex
	// end is what Read returns after the data. It is set once.
	end error
	// interrupted is the end, if the guest chose it.
	interrupted error
}

func newUpload(stream net.Conn) *upload {
	return &upload{stream: stream, frames: frame.NewReader(stream)}
}

func (u *upload) Read(into []byte) (int, error) {
	for len(u.pending) == 0 {
		if err := u.endWith(nil); err != nil {
			return 0, err
		}
		kind, payload, err := u.frames.Next()
		switch {
		case err != nil:
			return 0, u.endWith(api.Errorf(api.CodeUnavailable, "the upload broke off"))
		case kind == frame.End:
			return 0, u.endWith(io.EOF)
		case kind == frame.Data:
			u.pending = payload
		}
	}
	count := copy(into, u.pending)
	u.pending = u.pending[count:]
	return count, nil
}

// endWith returns the upload's end, which is err unless it had one.
func (u *upload) endWith(err error) error {
	u.lock.Lock()
	defer u.lock.Unlock()
	if u.end == nil {
		u.end = err
	}
	return u.end
}

// interrupt makes Read fail with cause, unless all the data has come.
func (u *upload) interrupt(cause error) {
	u.lock.Lock()
	defer u.lock.Unlock()
	if u.end == nil {
		u.end, u.interrupted = cause, cause
		_ = u.stream.SetReadDeadline(longAgo)
	}
}

func (u *upload) interruption() error {
	u.lock.Lock()
	defer u.lock.Unlock()
	return u.interrupted
}

// staging has the uploads that may have temporary files, each with a channel that is closed when it has none.
type staging struct {
	lock    sync.Mutex
	uploads map[*upload]chan struct{}
}

func (s *staging) add(u *upload) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.uploads == nil {
		s.uploads = map[*upload]chan struct{}{}
	}
	s.uploads[u] = make(chan struct{})
}

// remove does nothing for an upload that is not there.
func (s *staging) remove(u *upload) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if clean, found := s.uploads[u]; found {
		close(clean)
		delete(s.uploads, u)
	}
}

// interrupt returns when the uploads' temporary files are gone, which would otherwise be saved as work.
func (s *staging) interrupt(reason api.Reason) {
	code := api.CodeNotRunning
	if reason == api.ReasonDiskLimit || reason == api.ReasonDiskFull {
		// The sandbox may go on running, and a caller must not just try again.
		code = api.CodeExhausted
	}
	s.lock.Lock()
	uploads := maps.Clone(s.uploads)
	s.lock.Unlock()
	for u := range uploads {
		u.interrupt(api.Errorf(code, "the upload was ended along with the sandbox's commands (%s)", reason))
	}
	deadline := time.Now().Add(cleanupTimeout)
	for _, clean := range uploads {
		select {
		case <-clean:
		case <-time.After(time.Until(deadline)):
		}
	}
}

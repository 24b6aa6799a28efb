package httpapi

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

const testBudget = 3 * callCost

// pacedServer has /endless, /patient and /hijack, which send for ever; /read, /hold and /refuse, which take a body; and /short.
type pacedServer struct {
	*testing.T
	address         string
	open, brokenOff atomic.Int64
}

func newPacedServer(t *testing.T, allowed limits) *pacedServer {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s, stopped := &pacedServer{T: t, address: listener.Addr().String()}, make(chan error)
	go func() { stopped <- newPacer(allowed).serve(t.Context(), listener, Handler(s.serve)) }()
	t.Cleanup(func() { assert.ErrorIs(t, <-stopped, context.Canceled) })
	return s
}

func (s *pacedServer) serve(w http.ResponseWriter, r *http.Request) (err error) {
	if err := Admit(r.Context(), r.URL.RawQuery, testBudget); err != nil {
		return err
	}
	s.open.Add(1)
	defer func() {
		if s.open.Add(-1); WasBrokenOff(r.Context()) {
			s.brokenOff.Add(1)
		}
	}()
	switch r.URL.Path {
	case "/short":
		return nil
	case "/refuse":
		upload := BeginUpload(w, r)
		_, _ = io.CopyN(io.Discard, upload, int64(api.MiB))
		upload.End()
		return api.Errorf(api.CodeForbidden, "enough")
	case "/read":
		_, err = ReadBody(r)
		return err
	case "/hold":
		_, _ = io.CopyN(io.Discard, r.Body, 2*muchData)
		<-r.Context().Done()
		return nil
	case "/hijack":
		conn, _, err := http.NewResponseController(w).Hijack()
		if err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, rand.NewChaCha8([32]byte{}))
		}
		return err
	case "/patient":
		BePatient(r.Context())
	}
	for piece := make([]byte, writePiece); err == nil; {
		_, err = w.Write(piece)
	}
	return err
}

// ask reads nothing of the answer.
func (s *pacedServer) ask(target, headers string) net.Conn {
	conn, err := net.Dial("tcp", s.address)
	require.NoError(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: test\r\n%s\r\n", target, headers)
	require.NoError(s, err)
	return conn
}

func (s *pacedServer) status(conn net.Conn) int {
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // That would read an endless body.
	require.NoError(s, err)
	return response.StatusCode
}

func (s *pacedServer) until(what string, condition func() bool) {
	require.Eventually(s, condition, time.Minute, time.Millisecond, what)
}

func TestABodyThatStandsStillIsBrokenOff(t *testing.T) {
	s := newPacedServer(t, limits{progress: 100 * time.Millisecond, crowded: time.Hour, wait: time.Hour})
	patient := s.ask("/patient?a", "")
	s.until("the patient call has begun", func() bool { return s.open.Load() == 1 })
	s.ask("/endless?a", "")
	assert.Equal(t, http.StatusGatewayTimeout, s.status(s.ask("/read?a", "Content-Length: 10\r\n")))
	s.until("both are broken off", func() bool { return s.brokenOff.Load() == 2 })
	_, err := io.CopyN(io.Discard, patient, int64(32*api.MiB))
	assert.NoError(t, err, "a command's output waits for its reader")

	_, err = io.ReadAll(s.ask("/short?a", "Content-Length: 10\r\n"))
	assert.NoError(t, err, "the server does not wait for ever for a body that nobody reads")
}

func TestAReaderThatGoesOnIsNotBrokenOff(t *testing.T) {
	call := &pacedCall{pacer: newPacer(defaultLimits)}
	var began []int64
	call.ResponseWriter = writerFunc(func(piece []byte) {
		assert.LessOrEqual(t, len(piece), writePiece)
		began = append(began, call.writing.Load())
		call.pacer.began = call.pacer.began.Add(-time.Minute)
		assert.Less(t, call.blockedFor(call.pacer.now()), defaultLimits.progress)
	})
	_, err := call.Write(make([]byte, 20*writePiece))
	require.NoError(t, err)
	assert.Greater(t, time.Duration(began[19]-began[0]), defaultLimits.progress)
	assert.Zero(t, call.blockedFor(call.pacer.now()))
}

type writerFunc func([]byte)

func (writerFunc) Header() http.Header { return nil }
func (writerFunc) WriteHeader(int)     {}
func (f writerFunc) Write(piece []byte) (int, error) {
	f(piece)
	return len(piece), nil
}

func TestStalledClientsMakeRoomOnlyInTheirOwnTeam(t *testing.T) {
	s := newPacedServer(t, limits{progress: time.Hour, crowded: 50 * time.Millisecond, wait: time.Hour})
	quiet := s.ask("/patient?quiet", "")
	const flood = 12
	for range flood / 2 {
		s.ask("/patient?loud", "")
		s.ask("/hijack?loud", "")
	}
	s.until("the flood is within its budget", func() bool { return s.brokenOff.Load() >= flood-int64(testBudget/callCost) })
	assert.Equal(t, http.StatusOK, s.status(s.ask("/short?loud", "")))
	_, err := io.CopyN(io.Discard, quiet, int64(32*api.MiB))
	assert.NoError(t, err)
}

func TestACallWaitsForItsTeamsBudgetOnlySoLong(t *testing.T) {
	s := newPacedServer(t, limits{progress: time.Hour, crowded: time.Hour, wait: 100 * time.Millisecond})
	s.until("the team's calls are refused", func() bool { return s.status(s.ask("/endless?loud", "")) == http.StatusTooManyRequests })
	assert.Equal(t, http.StatusOK, s.status(s.ask("/short?quiet", "")))
	assert.Zero(t, s.brokenOff.Load())
}

func TestARefusalReachesAClientThatIsStillSending(t *testing.T) {
	s := newPacedServer(t, defaultLimits)
	for range 10 {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://"+s.address+"/refuse?a", rand.NewChaCha8([32]byte{}))
		require.NoError(t, err)
		response, err := new(http.Transport).RoundTrip(request)
		require.NoError(t, err)
		assert.EqualError(t, api.ReadError(response.StatusCode, response.Body), "enough")
		require.NoError(t, response.Body.Close())
	}
}

func TestInputThatNobodyTakesCounts(t *testing.T) {
	s := newPacedServer(t, limits{progress: time.Hour, crowded: time.Hour, wait: 100 * time.Millisecond})
	s.until("the team's calls are refused", func() bool {
		s.ask("/hold?loud", fmt.Sprint("Content-Length: 1000000\r\n\r\n", strings.Repeat(" ", 2*muchData)))
		return s.status(s.ask("/short?loud", "")) == http.StatusTooManyRequests
	})
}

package egress_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/egress"
)

const (
	http2Server = "https://api.example.test"
	http1Server = http2Server + ":8443"
)

func newHTTP2User(t *testing.T) *user {
	u := newUser(t, withKey("api.example.test"))
	u.client.Transport.(*http.Transport).ForceAttemptHTTP2 = true
	return u
}

// overEachMix runs a test with a client and a bound host that do and do not speak HTTP/2.
func overEachMix(t *testing.T, test func(t *testing.T, u *user, server string)) {
	for name, server := range map[string]string{"HTTP1": http1Server, "HTTP2": http2Server} {
		t.Run("HTTP1To"+name, func(t *testing.T) { test(t, newUser(t, withKey("api.example.test")), server) })
		t.Run("HTTP2To"+name, func(t *testing.T) { test(t, newHTTP2User(t), server) })
	}
}

func TestEachSideGetsItsProtocol(t *testing.T) {
	overEachMix(t, func(t *testing.T, u *user, server string) {
		u.mux.HandleFunc("/upload", func(w http.ResponseWriter, r *http.Request) {
			size, _ := io.Copy(io.Discard, r.Body)
			fmt.Fprint(w, r.ProtoMajor, " ", size, " ", r.Trailer.Get("X-Sum"))
		})
		request := u.request(t.Context(), server+"/upload", placeholder)
		request.Method, request.Body, request.Trailer = http.MethodPost, io.NopCloser(strings.NewReader(strings.Repeat("x", 3<<20))), http.Header{"X-Sum": {"7"}}
		response, err := u.client.Do(request)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		want := map[string]string{"HTTP1ToHTTP1": "1 1", "HTTP1ToHTTP2": "1 1", "HTTP2ToHTTP1": "2 1", "HTTP2ToHTTP2": "2 2"}
		_, mix, _ := strings.Cut(t.Name(), "/")
		assert.Equal(t, want[mix]+" 3145728 7", fmt.Sprint(response.ProtoMajor, " ", string(body)))
		assert.Equal(t, planted, u.lastCredentials())

		head, err := u.client.Head(server + "/bytes/5")
		require.NoError(t, err)
		defer head.Body.Close()
		assert.EqualValues(t, 5, head.ContentLength)
	})
}

func TestEveryStreamIsChecked(t *testing.T) {
	u := newHTTP2User(t)
	download, err := u.client.Get(http2Server + "/bytes/1000000000000")
	require.NoError(t, err)
	defer download.Body.Close()
	request := u.request(t.Context(), http2Server+"/hello", placeholder)
	request.Host = "other.example.test"
	refused, err := u.client.Do(request)
	require.NoError(t, err)
	defer refused.Body.Close()
	why, _ := io.ReadAll(refused.Body)
	assert.Equal(t, "HTTP/2.0 403 Forbidden", refused.Proto+" "+refused.Status)
	assert.Contains(t, string(why), "came on a connection to api.example.test:443")
	assert.Empty(t, u.lastCredentials())

	_, err = io.CopyN(io.Discard, download.Body, 16<<20)
	require.NoError(t, err, "the other streams go on")
	assert.Equal(t, "hello from api.example.test", u.get(http2Server+"/hello", placeholder))
	assert.Equal(t, 1, u.dials())

	require.NoError(t, u.sandbox.SetPolicy(allow()))
	_, err = io.Copy(io.Discard, download.Body)
	assert.Error(t, err)
	assert.Contains(t, u.get(http2Server+"/hello", placeholder), "the sandbox needs --allow api.example.test:443")
}

func TestStreamsCountAsConnections(t *testing.T) {
	u := newHTTP2User(t)
	u.mux.HandleFunc("/wait", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	streams := 0
	for ; streams < egress.MaxConnections; streams++ {
		response, err := u.client.Do(u.request(ctx, http2Server+"/wait", placeholder)) //nolint:bodyclose // cancel does.
		require.NoError(t, err)
		if response.StatusCode == http.StatusServiceUnavailable {
			break
		}
	}
	assert.Equal(t, egress.MaxConnections-3, streams, "they are on three connections")
	cancel()
	require.Eventually(t, func() bool { return strings.HasPrefix(u.get(http2Server+"/hello", ""), "hello") }, patience, poll)
}

func (u *user) dialHTTP2(address string) *http.ClientConn {
	conn, err := u.client.Transport.(*http.Transport).NewClientConn(u.t.Context(), "https", address)
	require.NoError(u.t, err)
	u.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (w *world) dials() int {
	w.lock.Lock()
	defer w.lock.Unlock()
	return len(w.dialed)
}

func TestABurstOfStreamsSharesAConnection(t *testing.T) {
	u := newHTTP2User(t)
	u.client.Transport = u.dialHTTP2("api.example.test:443")
	var burst sync.WaitGroup
	for range 100 {
		burst.Go(func() { assert.Equal(t, "hello from api.example.test", u.get(http2Server+"/hello", placeholder)) })
	}
	burst.Wait()
	assert.Equal(t, 1, u.dials())
}

func TestCancelledStreamsLeaveFewHandshakes(t *testing.T) {
	u := newHTTP2User(t)
	var handshakes atomic.Int64
	u.ports[9443] = listen(t, func(conn net.Conn) {
		if _, err := conn.Read(make([]byte, 1)); err == nil {
			handshakes.Add(1)
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	conn := u.dialHTTP2("api.example.test:9443")
	var refused atomic.Bool
	for !refused.Load() {
		ctx, cancel := context.WithCancel(t.Context())
		before := handshakes.Load()
		require.LessOrEqual(t, before, int64(egress.MaxConnections))
		go func() {
			if response, err := conn.RoundTrip(u.request(ctx, http2Server+":9443", placeholder)); err == nil {
				refused.Store(response.StatusCode == http.StatusServiceUnavailable)
				_ = response.Body.Close()
			}
		}()
		assert.Eventually(t, func() bool { return handshakes.Load() > before || refused.Load() }, patience, poll/10)
		cancel()
	}
	require.NoError(t, conn.Close())
	for range 20 {
		require.Eventually(t, func() bool {
			status, _, _ := u.connect("a.example.test:22")
			return strings.Contains(status, "200")
		}, patience, poll, "they end with the client's connection")
	}
}

// countedZeros is an endless body.
type countedZeros struct{ count *atomic.Int64 }

func (c countedZeros) Read(into []byte) (int, error) {
	clear(into)
	c.count.Add(int64(len(into)))
	return len(into), nil
}

func TestAStalledStreamHoldsLittleAndStopsNoOther(t *testing.T) {
	u := newHTTP2User(t)
	const stalled = 8
	var uploaded, downloaded, moved atomic.Int64
	u.mux.HandleFunc("/stall", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, countedZeros{&downloaded}) })
	u.mux.HandleFunc("/count", func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, size)
	})
	// Go's own server gives all streams one small window, which would be what stalls.
	u.serveTLS(9443, &http.Server{Handler: u.mux, HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10, MaxReceiveBufferPerConnection: 2 << 20}})
	u.client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	post := func(path string, body io.Reader) *http.Request {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, http2Server+":9443"+path, body)
		require.NoError(t, err)
		return request
	}
	for range stalled {
		response, err := u.client.Do(post("/stall", countedZeros{&uploaded}))
		require.NoError(t, err)
		defer response.Body.Close()
	}
	assert.Equal(t, "67108864", u.do(post("/count", io.LimitReader(countedZeros{&moved}, 64<<20))))
	assert.Less(t, uploaded.Load(), int64(stalled*2<<20))
	assert.Less(t, downloaded.Load(), int64(stalled*2<<20))
}

func TestAnEarlyConnectionOutlastsTheServersPatience(t *testing.T) {
	t.Parallel()
	u := newHTTP2User(t)
	dropped := make(chan struct{}, 2)
	u.serveTLS(9443, &http.Server{Handler: u.mux, ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			dropped <- struct{}{}
		}
	}})
	conn := u.dialHTTP2("api.example.test:9443")
	select {
	case <-dropped:
	case <-time.After(patience):
		require.FailNow(t, "the proxy holds a connection on which it has begun no handshake")
	}
	response, err := conn.RoundTrip(u.request(t.Context(), http2Server+":9443/hello", placeholder))
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusOK, response.StatusCode)
}

package gateway

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// drainTime is how long calls get to end once the gateway is told to stop. Those that stream or wait are
// then broken off, and their clients carry on at another replica.
const drainTime = time.Second

// drain is a listener that can stop taking connections while its server goes on.
type drain struct {
	net.Listener
	timeout  time.Duration
	draining atomic.Bool
	calls    atomic.Int64
	closed   chan struct{}
	close    func()
}

func newDrain(listener net.Listener) *drain {
	d := &drain{Listener: listener, timeout: drainTime, closed: make(chan struct{})}
	d.close = sync.OnceFunc(func() { close(d.closed) })
	return d
}

func (d *drain) Accept() (net.Conn, error) {
	conn, err := d.Listener.Accept()
	if err != nil && d.draining.Load() {
		<-d.closed
	}
	return conn, err
}

func (d *drain) Close() error {
	d.close()
	return d.Listener.Close()
}

func (d *drain) count(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.calls.Add(1)
		defer d.calls.Add(-1)
		if d.draining.Load() {
			w.Header().Set("Connection", "close")
		}
		handler.ServeHTTP(w, r)
	})
}

// after returns a context that ends after ctx has, once the calls are over or the timeout has passed.
func (d *drain) after(ctx context.Context) (context.Context, context.CancelFunc) {
	drained, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		defer cancel()
		d.draining.Store(true)
		_ = d.Listener.Close()
		// The first pause lets a connection that was just taken make its call, and the last lets an answer out.
		for deadline, quiet := time.Now().Add(d.timeout), 0; quiet < 2 && time.Now().Before(deadline); quiet++ {
			if time.Sleep(5 * time.Millisecond); d.calls.Load() > 0 {
				quiet = -1
			}
		}
	})
	return drained, func() {
		stop()
		cancel()
	}
}

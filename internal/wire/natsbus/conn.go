// Package natsbus is the NATS plumbing under both the public bus (pkg/events) and the services' log
// (internal/service/eventlog): a connection that outlasts a cluster's elections, and the form of
// streams and messages.
package natsbus

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Conn is a connection to one NATS account.
type Conn struct {
	conn *nats.Conn
	js   jetstream.JetStream

	clustered bool
	replicas  int
	// stopWatching returns when watchServer has.
	stopWatching func()
}

// Connect opens a Conn that reconnects for as long as it is open.
func Connect(natsURL string, options ...nats.Option) (*Conn, error) {
	defaults := []nats.Option{
		nats.Name("godel"), nats.MaxReconnects(-1), nats.ReconnectWait(200 * time.Millisecond),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { slog.Warn("NATS error", "error", err) }),
	}
	conn, err := nats.Connect(natsURL, append(defaults, options...)...)
	if err != nil {
		return nil, fmt.Errorf("connect to NATS at %s: %w", withoutCredentials(natsURL), err)
	}
	js, err := jetstream.New(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	c := &Conn{conn: conn, js: js, clustered: conn.ConnectedClusterName() != "", replicas: 1, stopWatching: func() {}}
	if c.clustered {
		ctx, cancel := context.WithCancel(context.Background())
		var watching sync.WaitGroup
		watching.Go(func() { c.watchServer(ctx) })
		c.replicas, c.stopWatching = 3, func() {
			cancel()
			watching.Wait()
		}
	}
	return c, nil
}

func withoutCredentials(natsURL string) string {
	first, _, _ := strings.Cut(natsURL, ",")
	parsed, err := url.Parse(first)
	if err != nil || parsed.Host == "" {
		return first[strings.LastIndex(first, "@")+1:]
	}
	return parsed.Scheme + "://" + parsed.Host
}

// Close ends the connection.
func (c *Conn) Close() {
	c.stopWatching()
	c.conn.Close()
}

// NATS is for messages that are not stored.
func (c *Conn) NATS() *nats.Conn { return c.conn }

// JetStream gives direct access to the account's streams.
func (c *Conn) JetStream() jetstream.JetStream { return c.js }

// IsClustered reports whether the server is one of a cluster.
func (c *Conn) IsClustered() bool { return c.clustered }

// Replicas is how many copies the streams that this Conn creates have.
func (c *Conn) Replicas() int { return c.replicas }

// SetReplicas says how many copies the streams that this Conn creates have. Without it they have 3 on
// a cluster, and else 1. Call it before any other method.
func (c *Conn) SetReplicas(count int) { c.replicas = count }

// Package eventlog is the services' side of the bus: the log, which is the one source of truth, with
// its checkpoints, elections and archive, and the queries that travel beside it.
//
// A team publishes requests to a bounded stream of its own. The scheduler answers in the log, and a
// Relay copies the facts to each team's GODEL_EVENTS.
//
// Ordering: the log is totally ordered. One entry is a batch of events, stored whole or not at all
// by a single synced write. Follow delivers entries in order, once each.
//
// Back-pressure: a full request stream or log refuses writes, and the publisher sees the error. A
// team's copy drops its oldest facts instead. Readers pull, so a slow one holds up nobody else.
package eventlog

import (
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/events"
)

// Bus is a service's connection to NATS: the public bus, and all that only Godel itself may do.
type Bus struct {
	*events.Bus
	conn *natsbus.Conn
	// log saves a round trip on each read of its newest entry.
	log atomic.Pointer[jetstream.Stream]
	// scanner may be nil.
	scanner *Scanner
	// storeDir is where the server keeps its streams, if that is known.
	storeDir string
}

// Connect opens a Bus that reconnects for as long as it is open.
func Connect(natsURL string, options ...nats.Option) (*Bus, error) {
	conn, err := natsbus.Connect(natsURL, options...)
	if err != nil {
		return nil, err
	}
	return &Bus{Bus: (*events.Bus)(conn), conn: conn}, nil
}

// SetReplicas says how many copies the streams that this Bus creates have. Without it they have 3 on
// a cluster, and else 1. Call it before any other method.
func (b *Bus) SetReplicas(count int) { b.conn.SetReplicas(count) }

// SetStoreDir names the folder of a server on this host. While its disk is nearly full no checkpoint is
// stored, since the log needs the room. Call it before any other method.
func (b *Bus) SetStoreDir(dir string) { b.storeDir = dir }

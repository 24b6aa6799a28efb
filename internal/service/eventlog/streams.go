package eventlog

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Bounds on the streams as they are created. NATS sets that much storage aside for each team.
// An operator may edit a stream afterwards, to give it more replicas or room, and Godel leaves it so.
const (
	maxPendingRequests     = 100_000
	maxPendingRequestBytes = 64 * api.MiB
	maxTeamStreamBytes     = 256 * api.MiB

	teamStreamAge = api.Retention
)

// SetUp creates what the services' account lacks. Every service calls it, so any may start first.
func (b *Bus) SetUp(ctx context.Context) error {
	if limit := api.Size(b.conn.NATS().MaxPayload()); limit < api.MiB {
		return fmt.Errorf("the NATS server's max_payload is %s; raise it to 1MB or more", limit)
	}
	if err := b.setUpLog(ctx, 0); err != nil {
		return err
	}
	_, err := b.checkpointStore(ctx)
	return err
}

// setUpLog gives the log no limits of its own: it refuses writes when the server's storage is full.
func (b *Bus) setUpLog(ctx context.Context, first uint64) error {
	_, err := b.conn.EnsureStream(ctx, jetstream.StreamConfig{
		Name: LogStream, Subjects: []string{LogSubjects}, FirstSeq: first, Discard: jetstream.DiscardNew, DenyDelete: true,
	})
	return err
}

// SetUpRequests creates a team's request stream if it is missing, numbered on from the last
// request that was read.
func (b *Bus) SetUpRequests(ctx context.Context, team string, lastRead uint64) error {
	_, err := b.conn.EnsureStream(ctx, jetstream.StreamConfig{
		Name: events.RequestStream(team), Subjects: []string{events.RequestSubject(team, ">"), stampedSubject(team, ">")}, FirstSeq: lastRead + 1,
		MaxMsgs: maxPendingRequests, MaxBytes: int64(maxPendingRequestBytes), Discard: jetstream.DiscardNew,
	})
	return err
}

// SetUpTeam creates the streams of a team's account if they are missing.
func (b *Bus) SetUpTeam(ctx context.Context) error {
	_, err := b.setUpTeamStream(ctx)
	return err
}

func (b *Bus) setUpTeamStream(ctx context.Context) (jetstream.Stream, error) {
	// A team may create no stream, and needs this one to use Consume.
	if err := b.conn.EnsureDeadLetters(ctx); err != nil {
		return nil, err
	}
	config := jetstream.StreamConfig{
		Name: events.TeamStream, Subjects: []string{events.FactSubjects("*")},
		MaxBytes: int64(maxTeamStreamBytes), MaxAge: teamStreamAge, DenyDelete: true,
	}
	if b.conn.Replicas() == 1 {
		// What a power cut takes from the copy is copied again, so it needs no sync of its own. NATS
		// does not offer that with replicas.
		config.PersistMode = jetstream.AsyncPersistMode
	}
	return b.conn.EnsureStream(ctx, config)
}

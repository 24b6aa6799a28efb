package eventlog

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/api"
)

// ownersStream says which installation this is, and which home has each node's name. It is in no
// backup and no archive, so a copy of the log is never taken for the original.
const (
	ownersStream        = "GODEL_OWNERS"
	ownersPrefix        = "godel.owner."
	installationSubject = ownersPrefix + "installation"
)

// ErrChanged says that another process has written a record since it was read.
var ErrChanged = errors.New("another process has changed the record meanwhile")

// Origin is how an installation came by its log.
type Origin string

// The origins.
const (
	// Begun is a log that was empty, so nothing that a store already holds can be its own.
	Begun Origin = "begun"
	// Upgraded is a log from before stores had owners.
	Upgraded Origin = "upgraded"
	// Restored is a log that was restored, rebuilt or copied. The original may still run.
	Restored Origin = "restored"
)

// Installation is what a store names as its owner.
type Installation struct {
	ID string `json:"id"`
	// Home is the identity of the home whose embedded NATS has the log, if one does.
	Home   string `json:"home,omitempty"`
	Origin Origin `json:"origin"`
	// BlobDir and SnapshotStore are where a process first found them. Other hosts may have other paths to them.
	BlobDir       string `json:"blob_dir,omitempty"`
	SnapshotStore string `json:"snapshot_store,omitempty"`
	// MayBranch says that an operator has replaced the log, and that none of the new one is sealed yet.
	MayBranch bool `json:"may_branch,omitempty"`
	// Lost are the times of which the log knows nothing, since it was restored. The latest is last.
	Lost []Period `json:"lost,omitempty"`

	revision uint64
}

// Equal reports whether two records say the same.
func (i Installation) Equal(other Installation) bool { return reflect.DeepEqual(i, other) }

// RecentlyLost are those of Lost that ended within api.Retention.
func (i Installation) RecentlyLost() []Period {
	return slices.DeleteFunc(slices.Clone(i.Lost), func(lost Period) bool { return time.Since(lost.Until) > api.Retention })
}

// Period is a span of time.
type Period struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
}

// Installation returns the record, which is zero if there is none.
func (b *Bus) Installation(ctx context.Context) (record Installation, err error) {
	revision, err := b.readOwner(ctx, installationSubject, &record)
	record.revision = revision
	return record, err
}

// SetInstallation stores a changed record that Installation has returned, or fails with ErrChanged.
func (b *Bus) SetInstallation(ctx context.Context, record Installation) error {
	return b.writeOwner(ctx, installationSubject, record.revision, record)
}

// NodeOwner is the home whose driver last had a node's name.
type NodeOwner struct {
	// Home is its identity, and Place says for people where it is.
	Home  string `json:"home"`
	Place string `json:"place"`

	revision uint64
}

func nodeOwnerSubject(node string) string { return ownersPrefix + "node." + node }

// NodeOwner returns the record, which is zero if there is none.
func (b *Bus) NodeOwner(ctx context.Context, node string) (record NodeOwner, err error) {
	revision, err := b.readOwner(ctx, nodeOwnerSubject(node), &record)
	record.revision = revision
	return record, err
}

// SetNodeOwner stores a changed record that NodeOwner has returned, or fails with ErrChanged.
func (b *Bus) SetNodeOwner(ctx context.Context, node string, record NodeOwner) error {
	return b.writeOwner(ctx, nodeOwnerSubject(node), record.revision, record)
}

func (b *Bus) readOwner(ctx context.Context, subject string, record any) (revision uint64, err error) {
	var message *jetstream.RawStreamMsg
	stream, err := b.conn.Stream(ctx, ownersStream)
	if err == nil {
		message, err = b.conn.LastMessage(ctx, stream, subject)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, fmt.Errorf("read %s: %w", ownersStream, err)
	}
	return message.Sequence, json.Unmarshal(message.Data, record)
}

func (b *Bus) writeOwner(ctx context.Context, subject string, revision uint64, record any) error {
	body, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if _, err := b.conn.EnsureStream(ctx, jetstream.StreamConfig{Name: ownersStream, Subjects: []string{ownersPrefix + ">"}, MaxMsgsPerSubject: 1}); err != nil {
		return err
	}
	header := nats.Header{natsbus.FormatKey: {natsbus.FormatVersion}, jetstream.MsgIDHeader: {rand.Text()}}
	_, err = b.conn.Publish(ctx, &nats.Msg{Subject: subject, Header: header, Data: body}, jetstream.WithExpectLastSequencePerSubject(revision))
	if isFenced(err) {
		return ErrChanged
	}
	return err
}

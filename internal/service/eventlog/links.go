package eventlog

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/pkg/api"
)

// A node asks the others of its cell for the far end of a link on core NATS. Only one that has it answers.
const linkTimeout = time.Second

func linkSubject(cell string) string { return "godel.query.link." + cell }

// LinkQuery names a team's sandbox by its id, or by a label as KEY=VALUE.
type LinkQuery struct {
	Team  string `json:"team"`
	ID    string `json:"id,omitempty"`
	Label string `json:"label,omitempty"`
}

// LinkEnd is a sandbox with the URL of its node's data listener.
type LinkEnd struct {
	Sandbox string `json:"sandbox"`
	Address string `json:"address"`
}

// FindLink returns the first answer, if one comes.
func (b *Bus) FindLink(ctx context.Context, cell string, query LinkQuery) (end LinkEnd, found bool) {
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	question, _ := api.Marshal(query)
	reply, err := b.conn.NATS().RequestWithContext(ctx, linkSubject(cell), question)
	return end, err == nil && json.Unmarshal(reply.Data, &end) == nil
}

// ServeLinks answers FindLink until ctx ends.
func (b *Bus) ServeLinks(ctx context.Context, cell string, find func(LinkQuery) (LinkEnd, bool)) error {
	subscription, err := b.conn.NATS().Subscribe(linkSubject(cell), func(question *nats.Msg) {
		var query LinkQuery
		if json.Unmarshal(question.Data, &query) != nil {
			return
		}
		if end, found := find(query); found {
			answer, _ := api.Marshal(end)
			_ = question.Respond(answer)
		}
	})
	if err != nil {
		return fmt.Errorf("serve links: %w", err)
	}
	defer func() { _ = subscription.Unsubscribe() }()
	<-ctx.Done()
	return ctx.Err()
}

package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/pkg/api"
)

// Usage queries change nothing, so they travel on core NATS. Only the services' account has the
// subject, which is why the caller in a query can be believed.
const (
	usageSubject = "godel.query.usage"
	usageQueue   = "billing"
)

type usageQuestion struct {
	Caller api.Caller     `json:"caller"`
	Query  api.UsageQuery `json:"query"`
}

type usageAnswer struct {
	Rows  []api.UsageRow `json:"rows"`
	Error *api.Error     `json:"error,omitempty"`
}

// QueryUsage asks the billing service for the part of the ledger that the caller sees. Every error
// but the end of ctx is an *api.Error.
func (b *Bus) QueryUsage(ctx context.Context, caller api.Caller, query api.UsageQuery) ([]api.UsageRow, error) {
	question, err := api.Marshal(usageQuestion{caller, query})
	if err != nil {
		return nil, api.AsError(err)
	}
	reply, err := b.askBilling(ctx, question, hungReplica)
	if errors.Is(err, context.DeadlineExceeded) {
		reply, err = b.askBilling(ctx, question, queryTimeout)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, nats.ErrNoResponders):
		return nil, api.Errorf(api.CodeUnavailable, "the billing service is not running, or is still reading the log")
	case errors.Is(err, nats.ErrMaxPayload):
		return nil, api.Errorf(api.CodeTooLarge, "the usage query is too large")
	case err != nil:
		return nil, api.Errorf(api.CodeUnavailable, "the billing service did not answer: %v", err)
	}
	var answer usageAnswer
	if err := json.Unmarshal(reply.Data, &answer); err != nil {
		return nil, api.Errorf(api.CodeInternal, "the billing service's answer cannot be read: %v", err)
	}
	if answer.Error != nil {
		return nil, answer.Error
	}
	return answer.Rows, nil
}

func (b *Bus) askBilling(ctx context.Context, question []byte, timeout time.Duration) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return b.conn.NATS().RequestWithContext(ctx, usageSubject, question)
}

// UsageReporter answers one usage query.
type UsageReporter func(context.Context, api.Caller, api.UsageQuery) ([]api.UsageRow, error)

// ServeUsage answers QueryUsage, a few queries at once, until ctx ends. Each query goes to one of
// the processes that serve. It calls ready once queries reach this one.
func (b *Bus) ServeUsage(ctx context.Context, report UsageReporter, ready func()) error {
	return b.serveQueries(ctx, usageSubject, usageQueue, ready, func(question *nats.Msg) error { return b.answerUsage(ctx, question, report) })
}

func (b *Bus) answerUsage(ctx context.Context, message *nats.Msg, report UsageReporter) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	var question usageQuestion
	var rows []api.UsageRow
	err := json.Unmarshal(message.Data, &question)
	if err == nil {
		rows, err = report(ctx, question.Caller, question.Query)
	}
	body, err := api.Marshal(usageAnswer{rows, api.AsError(err)})
	if err != nil {
		return err
	}
	if int64(len(body)) > b.conn.NATS().MaxPayload() {
		body, err = api.Marshal(usageAnswer{Error: api.Errorf(api.CodeTooLarge,
			"the report has %d rows, too many for one answer; ask for fewer days, group by less, or select a team or a label", len(rows))})
		if err != nil {
			return err
		}
	}
	return message.Respond(body)
}

package eventlog

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/internal/state/control"
)

// Allowances are renewed twice a second and never stored, so they travel on core NATS.
const allowanceSubject = "godel.query.allowances"

// QueryAllowances returns the first answer to a node's query.
func (b *Bus) QueryAllowances(ctx context.Context, query control.AllowanceQuery) (allowances []control.Allowance, err error) {
	question, err := json.Marshal(query)
	if err != nil {
		return nil, err
	}
	reply, err := b.conn.NATS().RequestWithContext(ctx, allowanceSubject, question)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(reply.Data, &allowances)
	return allowances, err
}

// ServeAllowances passes every query to answer until ctx ends. Every process that serves gets each one,
// and stays silent if it does not know.
func (b *Bus) ServeAllowances(ctx context.Context, answer func(control.AllowanceQuery) (allowances []control.Allowance, known bool)) error {
	return b.serveQueries(ctx, allowanceSubject, "", func() {}, func(question *nats.Msg) error {
		var query control.AllowanceQuery
		if err := json.Unmarshal(question.Data, &query); err != nil {
			return err
		}
		allowances, known := answer(query)
		if !known {
			return nil
		}
		body, err := json.Marshal(allowances)
		if err != nil {
			return err
		}
		return question.Respond(body)
	})
}

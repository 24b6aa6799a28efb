package eventlog

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/internal/base/backoff"
)

const (
	accountsSubject = "godel.query.accounts"
	accountsReady   = "ready"
)

// TeamCredentials has the version of each team's credentials, by the team's name.
type TeamCredentials map[string]int

// AwaitAccounts returns once the default cell's leader has set up the teams' NATS accounts with those
// credentials, or has tried and failed. It asks again and again, so it outlasts a change of leader.
func (b *Bus) AwaitAccounts(ctx context.Context, teams TeamCredentials) error {
	question, err := json.Marshal(teams)
	if err != nil {
		return err
	}
	for pause := backoff.New(2*time.Millisecond, 50*time.Millisecond); !b.accountsAreReady(ctx, question); {
		if err := pause.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bus) accountsAreReady(ctx context.Context, question []byte) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	reply, err := b.conn.NATS().RequestWithContext(ctx, accountsSubject, question)
	return err == nil && string(reply.Data) == accountsReady
}

// AnswerAccountQueries tells AwaitAccounts what ready says, until stop is called.
func (b *Bus) AnswerAccountQueries(ready func(TeamCredentials) bool) (stop func(), err error) {
	subscription, err := b.conn.NATS().Subscribe(accountsSubject, func(question *nats.Msg) {
		var teams TeamCredentials
		var answer []byte
		if json.Unmarshal(question.Data, &teams) == nil && ready(teams) {
			answer = []byte(accountsReady)
		}
		_ = question.Respond(answer)
	})
	return func() { _ = subscription.Unsubscribe() }, err
}

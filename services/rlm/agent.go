package rlm

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/rlm/internal/budget"
	"godel.dev/godel/services/rlm/internal/llm"
	"godel.dev/godel/services/rlm/internal/repl"
	"godel.dev/godel/services/rlm/internal/source"
)

// lossPauses come before an agent whose sandbox was lost begins again in a new one.
var lossPauses = []time.Duration{2 * time.Second, 4 * time.Second, 8 * time.Second}

// task is what an agent is asked to do.
type task struct {
	query, model string
	context      source.Range
	maxTurns     int
	timeout      api.Duration
}

// agent is a model with a REPL.
type agent struct {
	*run
	task
	id      string
	depth   int
	account *budget.Account
	// lender is its parent's worker, or nil.
	lender *worker
}

// note ends the run if its journal cannot be written, since it could no longer be resumed.
func (a *agent) note(record rlmstore.Record) error {
	record.Agent = a.id
	err := a.journal.Add(record)
	if err != nil {
		a.fail(err)
	}
	return err
}

func (a *agent) begin(key string) error {
	return a.note(rlmstore.Record{Key: key, Begin: &rlmstore.Begin{Query: a.query, Model: a.model, ContextBytes: a.context.Size()}})
}

func (a *agent) answer(ctx context.Context) (answer string, err error) {
	late := api.FieldErrorf(api.CodeTimeout, "timeout", "agent %s has no answer after %s", a.id, a.timeout)
	ctx, cancel := a.clock.WithTimeout(ctx, time.Duration(a.timeout), late)
	defer cancel()
	if a.request.Plain {
		return a.answerPlainly(ctx)
	}
	answer, err = a.converse(ctx)
	for _, pause := range lossPauses {
		if !errors.Is(err, repl.ErrLost) || backoff.Sleep(ctx, pause) != nil {
			break
		}
		answer, err = a.converse(ctx)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return "", context.Cause(ctx)
	case errors.Is(err, repl.ErrLost):
		return "", api.Errorf(api.CodeUnavailable, "%v, %d times", err, len(lossPauses)+1)
	case api.HasCode(err, api.CodeConflict):
		// The context has changed, under the other agents too.
		a.fail(err)
	}
	return answer, err
}

func (a *agent) answerPlainly(ctx context.Context) (string, error) {
	if a.context.Size() > repl.MaxBody {
		return "", api.FieldErrorf(api.CodeTooLarge, "plain", "the context has %d bytes, and a prompt may have %d", a.context.Size(), repl.MaxBody)
	}
	text, err := a.context.Read(ctx, nil)
	if err != nil {
		return "", err
	}
	prompt := llm.Prompt{Turns: []string{strings.ToValidUTF8(string(text), "\uFFFD") + "\n\n" + a.query}}
	reply, err := a.ask(ctx, call{rlmstore.TurnKey(a.id, 1), a.model, 1, prompt})
	if err != nil {
		return "", err
	}
	return reply.Text, nil
}

// converse goes through the agent's turns from the first. Those that the journal has cost nothing, but
// their code runs again, to bring the variables back.
func (a *agent) converse(ctx context.Context) (string, error) {
	w := a.startWorker(ctx)
	defer w.stop()
	prompt := llm.Prompt{System: a.instructions(), Turns: []string{a.opening()}}
	for turn := 1; ; turn++ {
		reply, err := a.ask(ctx, call{rlmstore.TurnKey(a.id, turn), a.model, turn, prompt})
		if err != nil {
			return "", err
		}
		if turn > a.maxTurns {
			return reply.Text, nil
		}
		var ran []api.RLMBlock
		blocks := codeBlocks(reply.Text)
		for index, code := range blocks {
			block, answer, err := a.execute(w, code, turn, rlmstore.BlockKey(a.id, turn, index))
			if err != nil {
				return "", err
			} else if answer != nil {
				return *answer, nil
			}
			if ran = append(ran, block); block.Failed {
				break
			}
		}
		// Anthropic refuses a message with no text.
		prompt.Turns = append(prompt.Turns, cmp.Or(strings.TrimSpace(reply.Text), "(nothing)"), feedback(ran, len(blocks), reply.Cut, a.maxTurns-turn))
	}
}

// execute returns the block as it first ran, which is what the model's later replies were based on.
func (a *agent) execute(w *worker, code string, turn int, key string) (block api.RLMBlock, answer *string, err error) {
	earlier, err := a.journal.Find(key)
	if err != nil {
		return block, nil, err
	}
	if earlier.Block != nil && !earlier.Block.EndedAt.IsZero() {
		var outcome repl.Outcome
		if earlier.Block.Reset {
			w.forget()
		} else if err = w.await(); err == nil {
			outcome, err = w.run(code)
		}
		// Only the answer that it gave the first time counts, not one that it has got as far as now.
		if next, findErr := a.journal.Find(rlmstore.TurnKey(a.id, turn+1)); earlier.Block.Failed || next.Call != nil || findErr != nil {
			return *earlier.Block, nil, cmp.Or(err, findErr)
		}
		return *earlier.Block, outcome.Answer, err
	}
	if err := w.await(); err != nil {
		return block, nil, err
	}
	block = api.RLMBlock{Code: code, StartedAt: time.Now().UTC()}
	if err := a.note(rlmstore.Record{Key: key, Turn: turn, Block: &block}); err != nil {
		return block, nil, err
	}
	outcome, err := w.run(code)
	if err != nil {
		return block, nil, err
	}
	block.Output, block.Failed, block.Reset, block.EndedAt = outcome.Output, outcome.Failed, outcome.Reset, time.Now().UTC()
	return block, outcome.Answer, a.note(rlmstore.Record{Key: key, Turn: turn, Block: &block})
}

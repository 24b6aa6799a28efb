package rlm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/rlm/internal/llm"
	"godel.dev/godel/services/rlm/internal/repl"
)

// keyFor names a call by what it asks and how often that was asked before, which is the same when the
// code runs again, in whatever order its threads then come.
func (w *worker) keyFor(asked ...any) string {
	digest := eventwire.DeriveID(asked...)
	w.asked[digest]++
	return fmt.Sprint(w.agent.id, " ", digest, " ", w.asked[digest])
}

// Query implements repl.Caller.
func (w *worker) Query(prompt string) func(context.Context) (string, error) {
	key := w.keyFor("llm", prompt)
	return func(ctx context.Context) (string, error) {
		if strings.TrimSpace(prompt) == "" {
			return "", api.Invalidf("prompt", "is empty")
		}
		reply, err := w.agent.ask(ctx, call{key: key, model: w.agent.request.SubModel, prompt: llm.Prompt{Turns: []string{prompt}}})
		if err != nil {
			return "", err
		}
		return reply.Text, nil
	}
}

// childOptions can only narrow what a child gets by default.
type childOptions struct {
	Model    string       `json:"model"`
	MaxTurns int          `json:"max_turns"`
	Timeout  api.Duration `json:"timeout"`
	Budget   api.Money    `json:"budget"`
}

func (a *agent) taskOf(ctx context.Context, wanted repl.Child) (task, api.Money, error) {
	var options childOptions
	limits := a.request.RLMLimits
	switch err := api.DecodeRequest(wanted.Options, &options); {
	case err != nil:
		return task{}, 0, fmt.Errorf("options: %w", err)
	case a.depth >= limits.MaxDepth:
		return task{}, 0, api.FieldErrorf(api.CodeOverQuota, "max_depth", "an agent at depth %d can have no children; use llm_query", a.depth)
	case strings.TrimSpace(wanted.Query) == "" || len(wanted.Query) > int(api.MaxQuerySize):
		return task{}, 0, api.Invalidf("query", "must have 1 to %d bytes; long input belongs in the context", api.MaxQuerySize)
	case options.Model != "" && options.Model != a.request.Model && options.Model != a.request.SubModel:
		return task{}, 0, api.Invalidf("model", "this run has only %q and %q", a.request.Model, a.request.SubModel)
	case options.MaxTurns < 0:
		return task{}, 0, api.Invalidf("max_turns", "must not be negative")
	}
	if wanted.Context.Source == nil {
		text, err := a.openText(ctx, wanted.Text)
		if err != nil {
			return task{}, 0, err
		}
		wanted.Context = text.Whole()
	}
	return task{
		query: wanted.Query, model: cmp.Or(options.Model, a.request.SubModel), context: wanted.Context,
		maxTurns: min(cmp.Or(options.MaxTurns, limits.MaxTurns), limits.MaxTurns), timeout: min(cmp.Or(options.Timeout, limits.Timeout), limits.Timeout),
	}, cmp.Or(options.Budget, limits.CallBudget), nil
}

// Delegate implements repl.Caller. A child that has answered before answers from the journal.
func (w *worker) Delegate(ctx context.Context, wanted repl.Child) (func(context.Context) repl.Result, error) {
	parent := w.agent
	assigned, allowance, err := parent.taskOf(ctx, wanted)
	if err != nil {
		return nil, err
	}
	key := w.keyFor("agent", wanted.Query, assigned.context.String(), string(wanted.Options))
	begun, err := parent.journal.Find(key)
	if err != nil {
		return nil, err
	}
	var siblings int
	var before api.RLMAgent
	var spent api.Money
	parent.journal.Read(func(tree *rlmstore.Tree) {
		siblings, before, spent = tree.Children(parent.id), tree.Agent(begun.Agent), tree.Charged(begun.Agent).Cost
	})
	if before.ID == "" && siblings >= parent.request.MaxBreadth {
		return nil, api.FieldErrorf(api.CodeOverQuota, "max_breadth", "this agent has had its %d children; use llm_query", siblings)
	}
	child := &agent{
		run: parent.run, task: assigned, id: cmp.Or(before.ID, fmt.Sprint(parent.id, ".", siblings+1)), depth: parent.depth + 1,
		account: parent.account.Child(allowance, spent), lender: w,
	}
	if before.State == api.RLMSucceeded || before.State == api.RLMFailed {
		ended, err := parent.journal.Find(rlmstore.EndKey(child.id))
		return func(context.Context) repl.Result { return child.result(*ended.End) }, err
	}
	return child.serve, child.begin(key)
}

func (a *agent) serve(ctx context.Context) repl.Result {
	answer, err := a.answer(ctx)
	end := outcome(answer, err, ctx.Err() != nil)
	if err == nil || !errors.Is(context.Cause(ctx), errSuspended) {
		_ = a.note(rlmstore.Record{Key: rlmstore.EndKey(a.id), End: &end})
	}
	return a.result(end)
}

func (a *agent) result(end rlmstore.End) repl.Result {
	result := repl.Result{Text: end.Answer}
	a.journal.Read(func(tree *rlmstore.Tree) {
		done := tree.Agent(a.id)
		result.Tokens, result.Cost, result.Children = done.Tokens(), float64(done.Cost)/float64(api.Dollar), tree.Children(a.id)
		result.Duration = max(done.EndedAt.Sub(done.StartedAt).Seconds(), 0)
	})
	if end.Error != nil {
		result.Error = &end.Error.Message
	} else if end.State != api.RLMSucceeded {
		result.Error = new(string(end.State))
	}
	return result
}

package rlm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/url"
	"strconv"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/rlm/internal/llm"
	"godel.dev/godel/services/rlm/internal/models"
	"godel.dev/godel/services/rlm/internal/repl"
)

// call is one call of a model.
type call struct {
	key, model string
	// turn is 0 for an llm_query, which alone is cached.
	turn   int
	prompt llm.Prompt
}

// ask returns the reply that the journal has, or the cache, or else pays for one.
func (a *agent) ask(ctx context.Context, c call) (*rlmstore.Call, error) {
	if earlier, err := a.journal.Find(c.key); err != nil || earlier.Call != nil {
		return earlier.Call, err
	} else if earlier.Failure != nil && earlier.Failure.Error != nil {
		return nil, earlier.Failure.Error
	}
	var model api.Model
	var err error
	a.fold.Read(func(k known) { model, err = k.Directory.Model("model", a.View.Team, c.model) })
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	var entry models.Entry
	if c.turn == 0 && !a.request.NoCache {
		entry = models.Cache(a.store.CacheDir()).Entry(a.View.Team, model, c.prompt.Turns[0])
	}
	var made *rlmstore.Call
	if text, found := entry.Get(); found {
		made, err = a.reuse(ctx, text)
	} else if made, err = a.callModel(ctx, model, c); err == nil && entry != "" && !made.Cut && made.Text != "" {
		entry.Put(made.Text)
	}
	if err != nil {
		return nil, err
	}
	made.Model = model.Name
	return made, a.note(rlmstore.Record{Key: c.key, Turn: c.turn, Call: made})
}

// reuse counts the call, so that a loop on one prompt ends too.
func (a *agent) reuse(ctx context.Context, text string) (*rlmstore.Call, error) {
	settle, err := a.account.Reserve(ctx, 0)
	if err != nil {
		return nil, err
	}
	settle(0)
	return &rlmstore.Call{Text: text, RLMUsage: api.RLMUsage{Calls: 1, CachedCalls: 1}}, nil
}

// No tokenizer makes more tokens than there are bytes, but for a few that frame each message.
const tokensPerMessage, bytesPerToken = 64, 4

func (a *agent) callModel(ctx context.Context, model api.Model, c call) (*rlmstore.Call, error) {
	prompt := c.prompt
	owner, key, err := a.key(ctx, model)
	if err != nil {
		return nil, err
	}
	size := int64(len(prompt.System))
	for _, text := range prompt.Turns {
		size += int64(len(text))
	}
	most := model.Cost(size+tokensPerMessage*int64(len(prompt.Turns)+1), model.ReplyLimit())
	settle, err := a.account.Reserve(ctx, most)
	if err != nil {
		return nil, err
	}
	reply, err := a.gates.For(model, owner).Call(ctx, model, key, prompt)
	if err != nil {
		var failure rlmstore.Failure
		if errors.Is(err, models.ErrCutOff) {
			// What it cost is never learnt, so the limits assume the worst.
			failure.Most = most
			// Short timeouts must not spend a key's money past every budget. A restart or a loss is Godel's own doing.
			if cause := context.Cause(ctx); !errors.Is(cause, errSuspended) && !errors.Is(cause, repl.ErrLost) {
				tokens := size/bytesPerToken + 1
				failure.Sent = &rlmstore.Call{Model: model.Name, RLMUsage: api.RLMUsage{Calls: 1, InputTokens: tokens, Cost: model.Cost(tokens, 0)}}
			}
		} else if ctx.Err() == nil {
			failure.Error = api.AsError(err)
		}
		settle(failure.Most)
		if err := a.note(rlmstore.Record{Key: c.key, Failure: &failure}); err != nil {
			return nil, err
		}
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	used := api.RLMUsage{Calls: 1, InputTokens: reply.InputTokens, OutputTokens: max(reply.OutputTokens, 0)}
	if used.InputTokens <= 0 {
		// A server that counts nothing must not be free of the budget.
		used.InputTokens, used.OutputTokens = size/bytesPerToken+1, int64(len(reply.Text))/bytesPerToken+1
	}
	used.Cost = model.Cost(used.InputTokens, used.OutputTokens)
	settle(used.Cost)
	return &rlmstore.Call{Text: reply.Text, Cut: reply.Cut, RLMUsage: used}, nil
}

// key reads a model's key anew for each call, so that a new one counts at once.
func (r *run) key(ctx context.Context, model api.Model) (owner, key string, err error) {
	if model.Secret == "" {
		return "", "", nil
	}
	owner = r.View.Team
	secret, value, err := r.vault.Get(owner, model.Secret, vault.Latest)
	if api.HasCode(err, api.CodeNotFound) {
		owner = api.DefaultTeam
		secret, value, err = r.vault.Get(owner, model.Secret, vault.Latest)
	}
	switch {
	case api.HasCode(err, api.CodeNotFound):
		return "", "", api.FieldErrorf(api.CodeNotFound, "model", "%s has no key; give it with `godel secret set %s`", model.Name, model.Secret)
	case err != nil:
		return "", "", err
	case !maySend(secret.SecretBinding, model):
		return "", "", api.FieldErrorf(api.CodeForbidden, "model", "the secret %s is bound to other hosts than %s's, or to HTTPS", model.Secret, model.Name)
	}
	use := api.SecretUse{Name: secret.Name, Version: secret.Version, As: "model"}
	if _, logged := r.usedKeys.LoadOrStore([2]any{owner, use}, true); !logged {
		meta := r.meta()
		meta.Team, meta.Cause = owner, api.Cause{Actor: r.Cause.Actor, TraceParent: r.Cause.TraceParent}
		if _, err := r.Bus.Append(ctx, eventlog.NodeFactSubject(r.cell(), control.RLMNode), events.SecretUsed.New(meta, use)); err != nil {
			r.usedKeys.Delete([2]any{owner, use})
			return "", "", err
		}
	}
	return owner, string(bytes.TrimSpace(value)), nil
}

func maySend(binding api.SecretBinding, model api.Model) bool {
	if len(binding.Hosts) == 0 {
		return true
	}
	address, err := url.Parse(cmp.Or(model.URL, "https://api."+model.Provider+".com"))
	if err != nil || (address.Scheme != "https" && !binding.PlainHTTP) {
		return false
	}
	port, _ := strconv.ParseUint(cmp.Or(address.Port(), map[string]string{"http": "80", "https": "443"}[address.Scheme]), 10, 16)
	target, err := netrule.ParseTarget(address.Hostname(), uint16(port))
	hosts, _ := netrule.ParseBinding("secret", binding.Hosts)
	_, matches := hosts.Match(target)
	return err == nil && matches
}

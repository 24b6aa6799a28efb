// Package llm calls language models, by OpenAI's Chat Completions or Anthropic's Messages.
//
// It does not use the providers' SDKs. They would be a third of godeld's machine code, for one call each.
package llm

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"godel.dev/godel/pkg/api"
)

// Prompt is a conversation. Its Turns are the user's and the model's by turns, beginning and ending with the user's.
type Prompt struct {
	System string
	Turns  []string
}

// Reply is what a model said, with the tokens that its server counted, which may be none.
type Reply struct {
	Text                      string
	InputTokens, OutputTokens int64
	// Cut says that it ended at the model's max_tokens.
	Cut bool
}

// Complete calls a model with a key, which may be empty, and tries again where that may help.
// It takes no key or address from the environment.
func Complete(ctx context.Context, model api.Model, key string, prompt Prompt) (Reply, error) {
	if model.Provider == api.ProviderAnthropic {
		return callAnthropic(ctx, model, key, prompt)
	}
	return callOpenAI(ctx, model, key, prompt)
}

var errNoReply = errors.New("the server's answer holds no reply; check the model's url and provider")

// roleOf names who speaks the turn with that index.
func roleOf(turn int) string {
	if turn%2 == 0 {
		return "user"
	}
	return "assistant"
}

// Refusal is an error that a model's server answered with.
type Refusal struct {
	Status  int
	Message string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%d %s: %.500s", r.Status, http.StatusText(r.Status), r.Message)
}

// Package llm is what a call of a language model looks like, whoever serves it.
package llm

import (
	"context"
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
type Complete func(ctx context.Context, model api.Model, key string, prompt Prompt) (Reply, error)

// Refusal is an error that a model's server answered with.
type Refusal struct {
	Status  int
	Message string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%d %s: %.500s", r.Status, http.StatusText(r.Status), r.Message)
}

package llm

import (
	"cmp"
	"context"
	"net/url"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
)

var chatCompletions = endpoint{defaultURL: "https://api.openai.com/v1", path: "chat/completions", maxRetryAfter: 2 * time.Minute}

type chatRequest struct {
	Model               string        `json:"model"`
	Messages            []chatMessage `json:"messages"`
	MaxTokens           int64         `json:"max_tokens,omitzero"`
	MaxCompletionTokens int64         `json:"max_completion_tokens,omitzero"`
}

type chatMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type chatResponse struct {
	Choices []struct {
		Message      struct{ Content, Refusal string }
		FinishReason string `json:"finish_reason"`
	}
	// Some servers write whole numbers as 12.0.
	Usage struct {
		Prompt     float64 `json:"prompt_tokens"`
		Completion float64 `json:"completion_tokens"`
	}
}

func callOpenAI(ctx context.Context, model api.Model, key string, prompt Prompt) (Reply, error) {
	request := chatRequest{Model: cmp.Or(model.ID, model.Name)}
	// OpenAI's reasoning models refuse the old name of the limit, and Ollama ignores the new one.
	if servedByOpenAI(model.URL) {
		request.MaxCompletionTokens = model.ReplyLimit()
	} else {
		request.MaxTokens = model.ReplyLimit()
	}
	if prompt.System != "" {
		request.Messages = append(request.Messages, chatMessage{"system", prompt.System})
	}
	for turn, text := range prompt.Turns {
		request.Messages = append(request.Messages, chatMessage{roleOf(turn), text})
	}
	var response chatResponse
	if err := chatCompletions.post(ctx, model.URL, key, request, &response); err != nil {
		return Reply{}, err
	}
	if len(response.Choices) == 0 {
		return Reply{}, errNoReply
	}
	choice := response.Choices[0]
	return Reply{
		Text: cmp.Or(choice.Message.Content, choice.Message.Refusal), Cut: choice.FinishReason == "length",
		InputTokens: int64(response.Usage.Prompt), OutputTokens: int64(response.Usage.Completion),
	}, nil
}

func servedByOpenAI(address string) bool {
	parsed, err := url.Parse(address)
	return address == "" || (err == nil && (strings.HasSuffix(parsed.Hostname(), ".openai.com") || strings.HasSuffix(parsed.Hostname(), ".azure.com")))
}

package llm

import (
	"cmp"
	"context"
	"math"
	"strings"

	"godel.dev/godel/pkg/api"
)

var messages = endpoint{
	defaultURL: "https://api.anthropic.com", path: "v1/messages", header: map[string]string{"Anthropic-Version": "2026-10-21"},
	maxRetryAfter: math.MaxInt64, retryLostReplies: true,
}

type messagesRequest struct {
	Model     string    `json:"model"`
	MaxTokens int64     `json:"max_tokens"`
	System    []block   `json:"system,omitzero"`
	Messages  []message `json:"messages"`
}

type message struct {
	Role    string  `json:"role"`
	Content []block `json:"content"`
}

type block struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

type messagesResponse struct {
	ID         string
	Content    []block
	StopReason string `json:"stop_reason"`
	// Some servers write whole numbers as 12.0.
	Usage struct {
		Input         float64 `json:"input_tokens"`
		CacheCreation float64 `json:"cache_creation_input_tokens"`
		CacheRead     float64 `json:"cache_read_input_tokens"`
		Output        float64 `json:"output_tokens"`
	}
}

func callAnthropic(ctx context.Context, model api.Model, key string, prompt Prompt) (Reply, error) {
	request := messagesRequest{Model: cmp.Or(model.ID, model.Name), MaxTokens: model.ReplyLimit()}
	if prompt.System != "" {
		request.System = []block{{"text", prompt.System}}
	}
	for turn, text := range prompt.Turns {
		request.Messages = append(request.Messages, message{roleOf(turn), []block{{"text", text}}})
	}
	var response messagesResponse
	if err := messages.post(ctx, model.URL, key, request, &response); err != nil {
		return Reply{}, err
	}
	if response.ID == "" {
		return Reply{}, errNoReply
	}
	var text strings.Builder
	for _, block := range response.Content {
		text.WriteString(block.Text)
	}
	used := response.Usage
	return Reply{
		Text: text.String(), Cut: response.StopReason == "max_tokens",
		InputTokens: int64(used.Input + used.CacheCreation + used.CacheRead), OutputTokens: int64(used.Output),
	}, nil
}

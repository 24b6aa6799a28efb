// Package sdk calls models through their providers' official SDKs. These are slow to compile, so
// only the server's main package imports it.
package sdk

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/rlm/llm"
)

const (
	// retries are the SDKs' own, which back off and heed Retry-After.
	retries = 3
	// attemptTimeout also lifts Anthropic's demand that long replies be streamed.
	attemptTimeout = time.Hour
)

var httpClient = func() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, api.DefaultMaxParallel
	// A redirect would send the prompt where the operator has not said.
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}()

// Complete is an llm.Complete. It makes each SDK's service and not its client, which would take keys
// and addresses from the environment.
func Complete(ctx context.Context, model api.Model, key string, prompt llm.Prompt) (llm.Reply, error) {
	if model.Provider == api.ProviderAnthropic {
		return message(ctx, model, key, prompt)
	}
	return chat(ctx, model, key, prompt)
}

func chat(ctx context.Context, model api.Model, key string, prompt llm.Prompt) (llm.Reply, error) {
	options := []openaioption.RequestOption{
		openaioption.WithEnvironmentProduction(), openaioption.WithHTTPClient(httpClient),
		openaioption.WithMaxRetries(retries), openaioption.WithRequestTimeout(attemptTimeout),
	}
	if model.URL != "" {
		options = append(options, openaioption.WithBaseURL(model.URL))
	}
	if key != "" {
		options = append(options, openaioption.WithAPIKey(key))
	}
	request := openai.ChatCompletionNewParams{Model: cmp.Or(model.ID, model.Name)}
	// OpenAI's reasoning models refuse the old name of the limit, and Ollama ignores the new one.
	if servedByOpenAI(model.URL) {
		request.MaxCompletionTokens = openai.Int(model.ReplyLimit())
	} else {
		request.MaxTokens = openai.Int(model.ReplyLimit())
	}
	if prompt.System != "" {
		request.Messages = append(request.Messages, openai.SystemMessage(prompt.System))
	}
	for index, text := range prompt.Turns {
		if index%2 == 0 {
			request.Messages = append(request.Messages, openai.UserMessage(text))
		} else {
			request.Messages = append(request.Messages, openai.AssistantMessage(text))
		}
	}
	service := openai.NewChatCompletionService(options...)
	answer, err := service.New(ctx, request)
	if refused, ok := errors.AsType[*openai.Error](err); ok {
		return llm.Reply{}, &llm.Refusal{Status: refused.StatusCode, Message: cmp.Or(refused.Message, refused.RawJSON())}
	} else if err != nil {
		return llm.Reply{}, err
	}
	if answer == nil || len(answer.Choices) == 0 {
		return llm.Reply{}, errNoReply
	}
	choice := answer.Choices[0]
	return llm.Reply{
		Text: cmp.Or(choice.Message.Content, choice.Message.Refusal), Cut: choice.FinishReason == "length",
		InputTokens: answer.Usage.PromptTokens, OutputTokens: answer.Usage.CompletionTokens,
	}, nil
}

var errNoReply = errors.New("the server's answer holds no reply; check the model's url and provider")

func servedByOpenAI(address string) bool {
	parsed, err := url.Parse(address)
	return address == "" || (err == nil && (strings.HasSuffix(parsed.Hostname(), ".openai.com") || strings.HasSuffix(parsed.Hostname(), ".azure.com")))
}

func message(ctx context.Context, model api.Model, key string, prompt llm.Prompt) (llm.Reply, error) {
	options := []anthropicoption.RequestOption{
		anthropicoption.WithEnvironmentProduction(), anthropicoption.WithHTTPClient(httpClient), anthropicoption.WithoutOpenTelemetry(),
		anthropicoption.WithMaxRetries(retries), anthropicoption.WithRequestTimeout(attemptTimeout),
	}
	if model.URL != "" {
		options = append(options, anthropicoption.WithBaseURL(model.URL))
	}
	if key != "" {
		options = append(options, anthropicoption.WithAPIKey(key))
	}
	request := anthropic.MessageNewParams{Model: cmp.Or(model.ID, model.Name), MaxTokens: model.ReplyLimit()}
	if prompt.System != "" {
		request.System = []anthropic.TextBlockParam{{Text: prompt.System}}
	}
	for index, text := range prompt.Turns {
		if index%2 == 0 {
			request.Messages = append(request.Messages, anthropic.NewUserMessage(anthropic.NewTextBlock(text)))
		} else {
			request.Messages = append(request.Messages, anthropic.NewAssistantMessage(anthropic.NewTextBlock(text)))
		}
	}
	service := anthropic.NewMessageService(options...)
	answer, err := service.New(ctx, request)
	if refused, ok := errors.AsType[*anthropic.Error](err); ok {
		return llm.Reply{}, &llm.Refusal{Status: refused.StatusCode, Message: cmp.Or(refused.Message, refused.RawJSON())}
	} else if err != nil {
		return llm.Reply{}, err
	}
	if answer == nil || answer.ID == "" {
		return llm.Reply{}, errNoReply
	}
	var text strings.Builder
	for _, block := range answer.Content {
		text.WriteString(block.Text)
	}
	used := answer.Usage
	return llm.Reply{
		Text: text.String(), Cut: answer.StopReason == anthropic.StopReasonMaxTokens,
		InputTokens: used.InputTokens + used.CacheCreationInputTokens + used.CacheReadInputTokens, OutputTokens: used.OutputTokens,
	}, nil
}

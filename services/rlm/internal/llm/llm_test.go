package llm

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

// server stands in for the network.
type server func(*http.Request) (*http.Response, error)

func (s server) RoundTrip(r *http.Request) (*http.Response, error) { return s(r) }

func serve(t *testing.T, s server) {
	transport := httpClient.Transport
	httpClient.Transport = s
	t.Cleanup(func() { httpClient.Transport = transport })
}

// answer takes the headers as pairs of name and value.
func answer(status int, body string, header ...string) server {
	return func(*http.Request) (*http.Response, error) {
		response := &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
		for index := 0; index < len(header); index += 2 {
			response.Header.Set(header[index], header[index+1])
		}
		return response, nil
	}
}

var (
	openAI    = api.Model{Name: "m", Provider: api.ProviderOpenAI, MaxTokens: 7}
	anthropic = api.Model{Name: "m", Provider: api.ProviderAnthropic, MaxTokens: 7}
)

func TestRequestsAndReplies(t *testing.T) {
	ollama := openAI
	ollama.ID, ollama.URL = "llama", "http://127.0.0.1:11434/v1/"
	const turns = `[{"role":"system","content":"s"},{"role":"user","content":"a"},{"role":"assistant","content":"b"},{"role":"user","content":"c"}]`
	for _, test := range []struct {
		model                                            api.Model
		key, url, authorization, version, sent, answered string
		want                                             Reply
	}{{
		model: openAI, key: "k", url: "https://api.openai.com/v1/chat/completions", authorization: "Bearer k",
		sent:     `{"model":"m","max_completion_tokens":7,"messages":` + turns + `}`,
		answered: `{"choices":[{"message":{"content":"hi"},"finish_reason":"length"}],"usage":{"prompt_tokens":3,"completion_tokens":4.0}}`,
		want:     Reply{Text: "hi", InputTokens: 3, OutputTokens: 4, Cut: true},
	}, {
		model: ollama, url: "http://127.0.0.1:11434/v1/chat/completions",
		sent:     `{"model":"llama","max_tokens":7,"messages":` + turns + `}`,
		answered: `{"usage":[],"choices":[{"message":{"content":null,"refusal":"no"}}]}`,
		want:     Reply{Text: "no"},
	}, {
		model: anthropic, key: "k", url: "https://api.anthropic.com/v1/messages", authorization: "Bearer k", version: "2026-10-21",
		sent: `{"model":"m","max_tokens":7,"system":[{"type":"text","text":"s"}],"messages":[{"role":"user","content":[{"type":"text","text":"a"}]},
			{"role":"assistant","content":[{"type":"text","text":"b"}]},{"role":"user","content":[{"type":"text","text":"c"}]}]}`,
		answered: `{"id":"1","content":[{"type":"thinking","thinking":"hm"},{"text":"h"},{"text":"i"}],"stop_reason":"max_tokens",
			"usage":{"input_tokens":1,"cache_creation_input_tokens":2,"cache_read_input_tokens":4,"output_tokens":8}}`,
		want: Reply{Text: "hi", InputTokens: 7, OutputTokens: 8, Cut: true},
	}} {
		t.Run(test.url, func(t *testing.T) {
			serve(t, func(r *http.Request) (*http.Response, error) {
				sent, err := io.ReadAll(r.Body)
				require.NoError(t, err)
				assert.JSONEq(t, test.sent, string(sent))
				assert.Equal(t, test.url, r.URL.String())
				assert.Equal(t, test.authorization, r.Header.Get("Authorization"))
				assert.Equal(t, test.version, r.Header.Get("Anthropic-Version"))
				return answer(200, test.answered)(r)
			})
			reply, err := Complete(t.Context(), test.model, test.key, Prompt{System: "s", Turns: []string{"a", "b", "c"}})
			require.NoError(t, err)
			assert.Equal(t, test.want, reply)
		})
	}
}

func TestFailuresAndRetries(t *testing.T) {
	unreachable := func(*http.Request) (*http.Response, error) { return nil, errors.New("no route") }
	brokenOff := func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))}, nil
	}
	silent := func(r *http.Request) (*http.Response, error) {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	const backOff = 3500 * time.Millisecond
	for name, test := range map[string]struct {
		model  api.Model
		server server
		calls  int
		// took is the most. Jitter takes off up to a quarter.
		took time.Duration
		want string
	}{
		"the caller's fault":       {openAI, answer(400, `{"error":{"message":"too long"}}`), 1, 0, "400 Bad Request: too long"},
		"an error of other shape":  {openAI, answer(404, `{"error":"no model"}`), 1, 0, `404 Not Found: {"error":"no model"}`},
		"the server's fault":       {anthropic, answer(503, "busy"), 4, backOff, "503 Service Unavailable: busy"},
		"no connection":            {openAI, unreachable, 4, backOff, "no route"},
		"a pause in seconds":       {openAI, answer(429, "", "Retry-After", "20"), 4, time.Minute, "429"},
		"a pause in milliseconds":  {openAI, answer(409, "", "Retry-After", "20", "Retry-After-Ms", "1.5"), 4, 4500 * time.Microsecond, "409"},
		"a pause until a date":     {openAI, answer(408, "", "Retry-After", "Sat, 01 Jan 2000 00:01:00 GMT"), 4, time.Minute, "408"},
		"a long pause, OpenAI":     {openAI, answer(429, "", "Retry-After", "180"), 1, 0, "429"},
		"a long pause, Anthropic":  {anthropic, answer(429, "", "Retry-After", "180"), 4, 9 * time.Minute, "429"},
		"told not to retry":        {anthropic, answer(500, "", "X-Should-Retry", "false"), 1, 0, "500"},
		"told to retry":            {anthropic, answer(400, "", "X-Should-Retry", "true"), 4, backOff, "400"},
		"broken off, OpenAI":       {openAI, brokenOff, 1, 0, "unexpected EOF"},
		"broken off, Anthropic":    {anthropic, brokenOff, 4, backOff, "unexpected EOF"},
		"silence":                  {openAI, silent, 1, time.Hour, "deadline"},
		"a redirect":               {openAI, answer(307, "", "Location", "http://127.0.0.1/"), 1, 0, "holds no reply"},
		"the other protocol":       {anthropic, answer(200, `{"choices":[]}`), 1, 0, "holds no reply"},
		"an answer without choice": {openAI, answer(200, `null`), 1, 0, "holds no reply"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				calls, began := 0, time.Now()
				serve(t, func(r *http.Request) (*http.Response, error) {
					calls++
					return test.server(r)
				})
				_, err := Complete(t.Context(), test.model, "", Prompt{Turns: []string{"a"}})
				assert.ErrorContains(t, err, test.want)
				assert.Equal(t, test.calls, calls)
				assert.WithinRange(t, time.Now(), began.Add(test.took*3/4), began.Add(test.took))
			})
		})
	}
}

func TestAPauseEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		serve(t, answer(429, "", "Retry-After", "60"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		_, err := Complete(ctx, openAI, "", Prompt{Turns: []string{"a"}})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(began))
	})
}

package llm

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/version"
	"godel.dev/godel/pkg/api"
)

const (
	maxRetries = 3
	firstPause = 500 * time.Millisecond
	// attemptTimeout is long because replies are not streamed.
	attemptTimeout = time.Hour
)

var httpClient = func() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, api.DefaultMaxParallel
	// A redirect would send the prompt where the operator has not said.
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}()

// endpoint is one call of a provider's API. It retries as that provider's SDK does.
type endpoint struct {
	defaultURL, path string
	header           map[string]string
	// A server that asks for a longer pause than maxRetryAfter is not asked again.
	maxRetryAfter time.Duration
	// retryLostReplies repeats a call that timed out or whose reply broke off, though it may have been charged for.
	retryLostReplies bool
}

// attempt is the outcome of one request. Its status is 0 if the server did not answer.
type attempt struct {
	status int
	header http.Header
	body   []byte
	err    error
	// lost says that it timed out, or that the body broke off.
	lost bool
}

// post sends request as JSON and decodes the answer into response. An error status is a *Refusal.
func (e endpoint) post(ctx context.Context, baseURL, key string, request, response any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	address := strings.TrimSuffix(cmp.Or(baseURL, e.defaultURL), "/") + "/" + e.path
	for retries := 0; ; retries++ {
		last := e.send(ctx, address, key, body)
		pause := last.pause(retries)
		if retries == maxRetries || pause > e.maxRetryAfter || !e.shouldRetry(last) {
			return last.decode(response)
		}
		if err := backoff.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

func (e endpoint) send(ctx context.Context, address, key string, body []byte) attempt {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return attempt{err: err}
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Accept", "application/json")
	request.Header.Set("User-Agent", "godel/"+version.String())
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	for name, value := range e.header {
		request.Header.Set(name, value)
	}
	response, err := httpClient.Do(request)
	if err != nil {
		return attempt{err: err, lost: ctx.Err() != nil}
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		err = fmt.Errorf("reading the server's answer: %w", err)
	}
	return attempt{status: response.StatusCode, header: response.Header, body: answer, err: err, lost: err != nil}
}

func (e endpoint) shouldRetry(a attempt) bool {
	switch advice := a.header.Get("X-Should-Retry"); {
	case advice == "true" || advice == "false":
		return advice == "true"
	case a.status == http.StatusRequestTimeout, a.status == http.StatusConflict, a.status == http.StatusTooManyRequests,
		a.status >= http.StatusInternalServerError:
		return true
	case a.lost:
		return e.retryLostReplies
	}
	return a.err != nil
}

// pause is as long as the server asks, or else doubles with each retry.
func (a attempt) pause(retries int) time.Duration {
	if pause, err := time.ParseDuration(a.header.Get("Retry-After-Ms") + "ms"); err == nil {
		return pause
	}
	if pause, err := time.ParseDuration(a.header.Get("Retry-After") + "s"); err == nil {
		return pause
	}
	if date, err := time.Parse(time.RFC1123, a.header.Get("Retry-After")); err == nil {
		return time.Until(date)
	}
	pause := firstPause << retries
	return pause - rand.N(pause/4)
}

func (a attempt) decode(response any) error {
	if a.err != nil {
		return a.err
	}
	if a.status >= http.StatusBadRequest {
		var refusal struct{ Error struct{ Message string } }
		_ = json.Unmarshal(a.body, &refusal) // a body of another shape is shown whole
		return &Refusal{Status: a.status, Message: cmp.Or(refusal.Error.Message, string(a.body))}
	}
	err := json.NewDecoder(bytes.NewReader(a.body)).Decode(response)
	// Servers that imitate these APIs differ in small ways, so a field of another type counts as absent.
	if _, mistyped := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !mistyped {
		return fmt.Errorf("%w: status %d, and no JSON", errNoReply, a.status)
	}
	return nil
}

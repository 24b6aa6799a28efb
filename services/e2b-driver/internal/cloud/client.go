// Package cloud calls E2B's API, and nothing that only Godel's server of it offers.
//
// Every call is safe to repeat, and is repeated through a short outage. Its error is an *api.Error
// that is retryable only if E2B is down or busy. Back-pressure: creates keep to the plan's pace, and a
// Retry-After holds up every call of the control plane.
package cloud

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

const (
	attempts   = 6
	firstPause = 100 * time.Millisecond
	// longestWait is the most of a Retry-After that a call sits out. Another backend may serve sooner.
	longestWait = 30 * time.Second
	// attemptTimeout leaves time to pause a sandbox with much memory.
	attemptTimeout = 3 * time.Minute
	maxAnswer      = 16 << 20
)

// Account is where E2B is, and who calls.
type Account struct {
	Key, Domain string
	// APIURL and SandboxURL default to names below Domain.
	APIURL, SandboxURL string
	CreatesPerSecond   float64
}

// Client is safe for concurrent use.
type Client struct {
	account Account
	http    *http.Client
	creates *rate.Limiter
	// notBefore is in Unix nanoseconds.
	notBefore atomic.Int64
}

// New makes no call.
func New(account Account) *Client {
	account.APIURL = strings.TrimSuffix(cmp.Or(account.APIURL, "https://api."+account.Domain), "/")
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second, MaxIdleConnsPerHost: 16, IdleConnTimeout: 30 * time.Second,
	}
	// A redirect would take the key along.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{account: account, http: &http.Client{Transport: transport, CheckRedirect: stay}, creates: rate.NewLimiter(rate.Limit(account.CreatesPerSecond), 1)}
}

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// refusal is an answer with a status of 300 or more.
type refusal struct {
	wire e2bwire.Error
	// wait is its Retry-After, and retry its Should-Retry, if it has them.
	wait  time.Duration
	retry string
}

func (r *refusal) Error() string { return r.Unwrap().Error() }

// Unwrap classes it for the scheduler, to which only an outage counts against the backend.
func (r *refusal) Unwrap() error {
	code, advice := api.CodeInvalid, ""
	switch status := r.wire.Code; {
	case status == http.StatusUnauthorized:
		code, advice = api.CodeUnauthenticated, "; check godeld's --e2b-api-key"
	case status == http.StatusForbidden, status == http.StatusPaymentRequired:
		code = api.CodeForbidden
	case status == http.StatusNotFound:
		code = api.CodeNotFound
	case status == http.StatusConflict:
		code = api.CodeConflict
	case status == http.StatusTooManyRequests:
		code = api.CodeRateLimited
	case status == http.StatusInsufficientStorage:
		code = api.CodeExhausted
	case status >= http.StatusInternalServerError, r.wire.ErrorCode == "idempotency_outcome_unknown":
		code = api.CodeUnavailable
	}
	return api.Errorf(code, "E2B answered %d: %.500s%s", r.wire.Code, r.wire.Message, advice)
}

func readRefusal(response *http.Response) *refusal {
	refused := &refusal{retry: response.Header.Get("Should-Retry")}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	// A Connect error's code is a word, and the rest is read all the same.
	if _ = json.Unmarshal(body, &refused.wire); refused.wire.Message == "" {
		refused.wire.Message = strings.ToValidUTF8(string(body), "")
	}
	refused.wire.Code = response.StatusCode
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16); err == nil {
		refused.wait = time.Duration(seconds) * time.Second
	}
	return refused
}

func worthRepeating(err error) bool {
	refused, answered := errors.AsType[*refusal](err)
	switch {
	case !answered:
		return api.HasCode(err, api.CodeUnavailable)
	case refused.retry != "":
		return refused.retry == "true"
	}
	return refused.wire.Code == http.StatusTooManyRequests || refused.wire.ErrorCode == "idempotency_in_progress" ||
		(refused.wire.Code >= http.StatusInternalServerError && refused.wire.Code <= http.StatusGatewayTimeout)
}

func unreachable(err error) error {
	return api.Errorf(api.CodeUnavailable, "E2B cannot be reached: %v", err)
}

// repeat makes attempts until one succeeds, or fails in a way that waiting will not mend.
func repeat(ctx context.Context, attempt func(context.Context) error) error {
	for made, pause := 1, backoff.New(firstPause, longestWait); ; made++ {
		bounded, cancel := context.WithTimeout(ctx, attemptTimeout)
		err := attempt(bounded)
		cancel()
		wait := pause.Next()
		if refused, answered := errors.AsType[*refusal](err); answered {
			wait = max(wait, refused.wait)
		}
		if err == nil || made == attempts || wait > longestWait || !worthRepeating(err) || backoff.Sleep(ctx, wait) != nil {
			return err
		}
	}
}

// send makes one attempt, and hands read the body of an answer that is no refusal.
func (c *Client) send(ctx context.Context, method, url string, header http.Header, body []byte, read func(*http.Response) error) error {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return api.Errorf(api.CodeInvalid, "E2B's URL is wrong: %v", err)
	}
	request.Header = header
	response, err := c.http.Do(request)
	if err != nil {
		return unreachable(err)
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return readRefusal(response)
	}
	return read(response)
}

// call is one of the control plane.
type call struct {
	method, path string
	header       http.Header
	body, result any
	// paced says that it starts a sandbox.
	paced bool
}

type answer struct {
	status int
	next   string
}

func (c *Client) do(ctx context.Context, call call) (got answer, err error) {
	header := http.Header{e2bwire.KeyHeader: {c.account.Key}, "Content-Type": {"application/json"}}
	maps.Copy(header, call.header)
	var body []byte
	if call.body != nil {
		if body, err = json.Marshal(call.body); err != nil {
			return got, err
		}
	}
	err = repeat(ctx, func(attempt context.Context) error {
		if err := c.awaitTurn(ctx, call.paced); err != nil {
			return err
		}
		err := c.send(attempt, call.method, c.account.APIURL+call.path, header, body, func(response *http.Response) error {
			got = answer{response.StatusCode, response.Header.Get(e2bwire.NextTokenHeader)}
			content, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer))
			if err == nil && call.result != nil {
				err = json.Unmarshal(content, call.result)
			}
			if err != nil {
				return unreachable(fmt.Errorf("its answer cannot be read: %w", err))
			}
			return nil
		})
		if refused, answered := errors.AsType[*refusal](err); answered && refused.wait > 0 {
			c.notBefore.Store(time.Now().Add(refused.wait).UnixNano())
		}
		return err
	})
	return got, err
}

func (c *Client) awaitTurn(ctx context.Context, paced bool) error {
	wait := time.Until(time.Unix(0, c.notBefore.Load()))
	if wait > longestWait {
		// Unlike a refusal this is not repeated.
		return api.Errorf(api.CodeRateLimited, "E2B has asked for no calls in the next %s", wait.Round(time.Second))
	}
	if err := backoff.Sleep(ctx, wait); err != nil || !paced {
		return err
	}
	if err := c.creates.Wait(ctx); err != nil {
		return api.Errorf(api.CodeRateLimited, "too many sandboxes wait for their turn at E2B: %v", err)
	}
	return nil
}

package billing

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/ledger"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const (
	webhookWorkers = 32
	webhookTimeout = 15 * time.Second
	webhookSource  = "/godel/billing"
)

// webhooks posts notices, signed as https://www.standardwebhooks.com has it.
type webhooks struct {
	view   *ledgerView
	secret func(api.Scope) string
	client *http.Client
}

func newWebhooks(view *ledgerView, secret func(api.Scope) string) *webhooks {
	return &webhooks{view, secret, &http.Client{
		Timeout:   webhookTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		// Only the address that the operator named is to get a signed notice.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (w *webhooks) deliver(ctx context.Context, entry events.Entry) error {
	for _, observation := range entry.Events {
		// A repeat is for the scheduler. The notice itself is earlier in the log.
		if strings.Contains(observation.ID, resendMark) {
			continue
		}
		notice, err := control.ObservedBudget.Data(observation)
		if err != nil {
			return err
		}
		kind := events.BudgetAlerted
		if notice.Exhausted {
			kind = events.BudgetExhausted
		}
		meta := events.Meta{ID: observation.ID, Source: webhookSource, Subject: notice.String(), Team: notice.Team, Time: observation.Time}
		scope := recipient(notice.Scope)
		if err := w.notify(ctx, scope, kind.New(meta, notice)); err != nil {
			return fmt.Errorf("the webhook of %s: %w", scope, err)
		}
	}
	return nil
}

// notify looks the address up at each try, so that correcting it saves a notice that is waiting.
func (w *webhooks) notify(ctx context.Context, scope api.Scope, event events.Event) error {
	var address string
	err := w.view.readCurrent(ctx, func(l *ledger.Ledger, _ time.Time) {
		if address = l.Directory.Teams[scope.Team].Webhook; scope.Team == "" {
			address = l.Directory.Organisations[scope.Organisation].Webhook
		}
	})
	if err != nil || address == "" {
		return err
	}
	key, err := w.key(scope)
	if err != nil {
		return err
	}
	err = w.post(ctx, address, key, event)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		// Addresses often have a secret in them, and errors are logged.
		return failure.Err
	}
	return err
}

func (w *webhooks) key(scope api.Scope) ([]byte, error) {
	if w.secret != nil {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(w.secret(scope), "whsec_"))
		if err == nil && len(key) > 0 {
			return key, nil
		}
	}
	return nil, errors.New("there is no whsec_ secret to sign with")
}

func (w *webhooks) post(ctx context.Context, address string, key []byte, event events.Event) error {
	body, err := api.Marshal(event)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	request.Header.Set("Content-Type", "application/cloudevents+json")
	request.Header.Set("Webhook-Id", event.ID)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", sign(key, event.ID, timestamp, body))
	response, err := w.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}

func sign(key []byte, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

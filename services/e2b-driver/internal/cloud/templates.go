package cloud

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

// Build returns the template's id once it is ready.
func (c *Client) Build(ctx context.Context, wanted e2bwire.NewTemplate, build e2bwire.Build) (string, error) {
	var opened e2bwire.Template
	if _, err := c.do(ctx, call{method: http.MethodPost, path: "/v3/templates", body: wanted, result: &opened}); err != nil {
		return "", err
	}
	path := "/templates/" + url.PathEscape(opened.TemplateID) + "/builds/" + url.PathEscape(opened.BuildID)
	// If the first answer was lost, a repeat is refused although the build is under way.
	_, startErr := c.do(ctx, call{method: http.MethodPost, path: "/v2" + path, body: build})
	for offset, pause := 0, backoff.New(20*time.Millisecond, 2*time.Second); ; {
		var status e2bwire.BuildStatus
		_, err := c.do(ctx, call{method: http.MethodGet, path: path + "/status?logsOffset=" + strconv.Itoa(offset), result: &status})
		switch offset += len(status.LogEntries); {
		case err != nil:
			return "", err
		case status.Status == e2bwire.BuildReady:
			return opened.TemplateID, nil
		case status.Status == e2bwire.BuildFailed && status.Reason != nil:
			return "", api.Invalidf("template", "E2B could not build it: %.1000s", status.Reason.Message)
		case status.Status == e2bwire.BuildFailed:
			return "", api.Invalidf("template", "E2B could not build it, and gave no reason")
		case status.Status == e2bwire.BuildWaiting && startErr != nil:
			return "", startErr
		}
		if err := pause.Wait(ctx); err != nil {
			return "", err
		}
	}
}

// RemoveTemplate removes snapshots too. It is no error if there is none.
func (c *Client) RemoveTemplate(ctx context.Context, id string) error {
	_, err := c.do(ctx, call{method: http.MethodDelete, path: "/templates/" + url.PathEscape(id)})
	return unless(api.CodeNotFound, err)
}

package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"

	"godel.dev/godel/pkg/api"
)

// BuildTemplate returns as soon as the build is admitted, or with the latest version if that has the
// same recipe. The team "" is the caller's.
func (c *Client) BuildTemplate(ctx context.Context, team string, request api.NewTemplate) (api.Template, error) {
	if err := request.Validate(); err != nil {
		return api.Template{}, err
	}
	return change[api.Template](ctx, c, call{method: http.MethodPost, path: "/v1/templates", query: url.Values{"team": {team}}, json: request})
}

// FollowImage calls show with each line about the fetching of a build's image, until that build runs or has ended.
func (c *Client) FollowImage(ctx context.Context, build string, show func(line string)) {
	started := errors.New("started")
	_ = c.Events(ctx, EventOptions{Sandbox: build, Since: "2h", Follow: true}, func(fact api.Event) error {
		var data struct {
			api.BuildProgress
			State api.State `json:"state"`
		}
		_ = json.Unmarshal(fact.Data, &data)
		if data.Message != "" {
			show(data.Message)
		}
		if data.State == api.Running || data.State.Ended() {
			return started
		}
		return nil
	})
}

// WaitTemplate returns a template once its build has ended, with the error if that failed.
func (c *Client) WaitTemplate(ctx context.Context, template api.Template) (api.Template, error) {
	if template.State == api.Pending {
		_, err := c.Wait(ctx, template.Build)
		if err == nil {
			template, err = c.Template(ctx, template.Team, template.Ref())
		}
		if err != nil {
			return template, err
		}
	}
	if template.Error != nil {
		return template, template.Error
	}
	return template, nil
}

// Template returns NAME:VERSION, or the latest version of NAME that is ready.
func (c *Client) Template(ctx context.Context, team, ref string) (api.Template, error) {
	return fetch[api.Template](ctx, c, inTeam(http.MethodGet, "templates", team, ref))
}

// Templates lists every version of one team's templates, or with "" of all that the caller sees.
func (c *Client) Templates(ctx context.Context, team string) ([]api.Template, error) {
	return fetch[[]api.Template](ctx, c, call{method: http.MethodGet, path: "/v1/templates", query: url.Values{"team": {team}}})
}

// CachedTemplates lists those that Templates leaves out: the base images and steps of Dockerfiles.
func (c *Client) CachedTemplates(ctx context.Context, team string) ([]api.Template, error) {
	return fetch[[]api.Template](ctx, c, call{method: http.MethodGet, path: "/v1/templates", query: url.Values{"team": {team}, "cache": {"true"}}})
}

// ImageConfig returns how the image of a template that is ready wants its commands run.
func (c *Client) ImageConfig(ctx context.Context, team, ref string) (api.ImageConfig, error) {
	get := inTeam(http.MethodGet, "templates", team, ref)
	get.query.Set("config", "true")
	answer, err := fetch[struct {
		Config api.ImageConfig `json:"config"`
	}](ctx, c, get)
	return answer.Config, err
}

// SendBuildInput streams all the input of a build that runs and has Stdin. It cannot be repeated.
func (c *Client) SendBuildInput(ctx context.Context, template api.Template, input io.Reader) error {
	return c.once(ctx, call{
		method: http.MethodPost, path: sandboxPath(template.Build, "processes", api.JobProcess, "stdin"),
		query: url.Values{"close": {"true"}}, body: io.NopCloser(input),
	}, nil)
}

// RemoveTemplate removes NAME:VERSION, or all versions of NAME. Their sandboxes and snapshots stay whole.
func (c *Client) RemoveTemplate(ctx context.Context, team, ref string) error {
	_, err := change[api.Named](ctx, c, inTeam(http.MethodDelete, "templates", team, ref))
	return err
}

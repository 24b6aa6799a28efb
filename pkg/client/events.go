package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"godel.dev/godel/pkg/api"
)

// EventOptions select facts.
type EventOptions struct {
	Team, Sandbox string
	// Types are kinds of fact, such as exec or token.created. One that does not exist is an error.
	Types []string
	// Since is a duration before now or an RFC 3339 time. Without it the log is read from its start.
	Since string
	// After is a cursor, and comes before Since. Reached, if set, gets the cursor of each fact just before it is handled.
	After   string
	Reached *string
	// Follow waits for new facts until the context ends.
	Follow bool
}

// Events calls handle with each selected fact, once and in the log's order.
func (c *Client) Events(ctx context.Context, options EventOptions, handle func(api.Event) error) error {
	if options.Sandbox != "" && options.Team == "" {
		// The subject may also be a run, or a sandbox that only the log still has.
		if id, err := c.Resolve(ctx, options.Sandbox); err == nil {
			options.Sandbox = id
		}
	}
	query := url.Values{
		"team": {options.Team}, "sandbox": {options.Sandbox}, "since": {options.Since}, "after": {options.After},
		"follow": {strconv.FormatBool(options.Follow)}, "type": options.Types,
	}
	// An error of handle's own is final, whatever its code.
	var handleErr error
	err := c.repeat(ctx, isUnavailable, func() error {
		response, err := c.send(ctx, call{method: http.MethodGet, path: "/v1/events", query: query})
		if err != nil {
			return err
		}
		defer response.Body.Close()
		query.Set("after", response.Header.Get("Godel-After"))
		for lines := json.NewDecoder(response.Body); handleErr == nil; {
			var line struct {
				api.Event
				Sequence string `json:"sequence"`
			}
			if err := lines.Decode(&line); errors.Is(err, io.EOF) {
				break
			} else if err != nil {
				return c.broken(ctx, err)
			}
			if query.Set("after", line.Sequence); options.Reached != nil {
				*options.Reached = line.Sequence
			}
			handleErr = handle(line.Event)
		}
		return nil
	})
	if handleErr != nil {
		return handleErr
	}
	return err
}

package guestclient

import (
	"context"
	"io"
	"strings"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

const maxStderr = 2000

// Sync runs filesync.Tool in the sandbox on one request.
func (c *Client) Sync(ctx context.Context, request io.Reader, answer io.Writer) error {
	output := &Output{call: c.start(ctx, guestwire.Request{Operation: guestwire.OpFedTool, Command: rawList([]string{"sync"})}, request)}
	defer output.Close()
	var complaint []byte
	for {
		kind, data, err := output.Next()
		switch {
		case err == io.EOF: //nolint:errorlint // A wrapped one is from the request, and is no exit.
			return syncFailure(output.Exit(), string(complaint))
		case err != nil:
			return err
		case kind == frame.Stderr:
			complaint = append(complaint, data[:min(len(data), maxStderr-len(complaint))]...)
		default:
			if _, err := answer.Write(data); err != nil {
				return err
			}
		}
	}
}

func syncFailure(exit api.Exit, complaint string) error {
	switch complaint = strings.TrimSpace(strings.TrimPrefix(complaint, "godel-guest:")); {
	case exit.Code == 0:
		return nil
	case exit.Signal != "":
		return api.Errorf(api.CodeExhausted, "in the sandbox: the sync was ended by %s; see to its memory and disk limits", exit.Signal)
	}
	return api.Errorf(api.CodeInvalid, "in the sandbox: %s", complaint)
}

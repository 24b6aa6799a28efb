package eventlog

import (
	"context"
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/pkg/api"
)

// Opener undoes what a control.Intake did to a team's requests.
type Opener struct {
	Bus    *Bus
	Sealer *vault.Sealer
	Team   string
}

// Command returns the whole of a command.
func (o Opener) Command(ctx context.Context, command []string) ([]string, error) {
	if _, entry := control.SplitCommand(command); entry != 0 {
		payload, err := o.Bus.Payload(ctx, o.Team, entry)
		return payload.Command, err
	}
	return command, nil
}

// Env returns the variables with their values. Those that it inherited may come from several requests.
func (o Opener) Env(ctx context.Context, env map[string]string) (opened map[string]string, err error) {
	opened, stored := make(map[string]string, len(env)), map[uint64]control.Payload{}
	for name, value := range env {
		if entry := control.StoredIn(value); entry != 0 {
			if _, read := stored[entry]; !read {
				if stored[entry], err = o.Bus.Payload(ctx, o.Team, entry); err != nil {
					return nil, err
				}
			}
			value = stored[entry].Variable(name, value)
		}
		if opened[name], err = o.value(name, value); err != nil {
			return nil, err
		}
	}
	return opened, nil
}

// Headers returns the headers with their values.
func (o Opener) Headers(headers []api.Header) (opened []api.Header, err error) {
	opened = slices.Clone(headers)
	for index, header := range headers {
		if opened[index].Value, err = o.value(header.Name, header.Value); err != nil {
			return nil, err
		}
	}
	return opened, nil
}

func (o Opener) value(name, logged string) (string, error) {
	if ciphertext, sealed := control.Sealed(logged); sealed {
		return o.Sealer.Open(o.Team, name, ciphertext)
	}
	return logged, nil
}

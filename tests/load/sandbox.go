package main

import (
	"context"
	"fmt"
	"runtime"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// sandbox is a live one, with the client of its team.
type sandbox struct {
	owner *client.Client
	id    string
}

// spawn takes the teams in turn.
func (r *rig) spawn(ctx context.Context, turn int) (sandbox, error) {
	return spawnAs(ctx, r.members[turn%r.teams], api.Spawn{Repo: r.repo, Backend: r.backend})
}

func spawnAs(ctx context.Context, owner *client.Client, request api.Spawn) (sandbox, error) {
	started, err := owner.Spawn(ctx, request, client.SpawnOptions{})
	return sandbox{owner, started.ID}, err
}

func (r *rig) spawnToFirstCommand(ctx context.Context, turn int) (sandbox, error) {
	started, err := r.spawn(ctx, turn)
	if err == nil {
		err = started.runTrue(ctx)
	}
	return started, err
}

func (s sandbox) get(ctx context.Context) error {
	found, err := s.owner.Get(ctx, s.id)
	if err == nil && found.State != api.Running {
		err = fmt.Errorf("%s is %s: %s", s.id, found.State, found.Reason)
	}
	return err
}

func (s sandbox) runTrue(ctx context.Context) error {
	exit, err := s.owner.Exec(ctx, s.id, api.Exec{Command: []string{"true"}}, client.Streams{})
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("true exited with %d in %s", exit.Code, s.id)
	}
	return err
}

func (s sandbox) run(ctx context.Context, command ...string) (stdout string, err error) {
	result, err := s.owner.Output(ctx, s.id, api.Exec{Command: command})
	if err == nil && result.Code != 0 {
		err = fmt.Errorf("a command exited with %d in %s: %s", result.Code, s.id, result.Stderr)
	}
	return string(result.Stdout), err
}

func (s sandbox) stop(ctx context.Context, options client.StopOptions) error {
	ended, err := s.owner.Stop(ctx, s.id, options)
	if err == nil && ended.State != api.Stopped {
		err = fmt.Errorf("%s ended as %s: %s", s.id, ended.State, ended.Reason)
	}
	return err
}

// discard gives no grace.
func (s sandbox) discard(ctx context.Context) error {
	return s.stop(ctx, client.StopOptions{Grace: new(api.Duration)})
}

func discardAll(ctx context.Context, sandboxes []sandbox) error {
	return each(ctx, len(sandboxes), 8*runtime.NumCPU(), func(ctx context.Context, index int) error { return sandboxes[index].discard(ctx) })
}

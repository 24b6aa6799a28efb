package mcp

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const (
	maxListed      = 500
	defaultTimeout = 2 * time.Minute
	// defaultTTL keeps a sandbox that a model forgets from costing for ever.
	defaultTTL = 24 * time.Hour
)

type tools struct{ server *client.Client }

type target struct {
	Sandbox string `json:"sandbox" jsonschema:"the sandbox's id or name"`
}

type summary struct {
	ID     string `json:"id"`
	Name   string `json:"name,omitempty"`
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
	Branch string `json:"branch,omitempty"`
	Parent string `json:"fork_of,omitempty"`
}

func summarise(sandbox api.Sandbox) summary {
	return summary{sandbox.ID, sandbox.Name, string(sandbox.State), string(sandbox.Reason), sandbox.Branch, sandbox.Parent}
}

type summaries struct {
	Sandboxes []summary `json:"sandboxes"`
}

func summariseAll(sandboxes []api.Sandbox) summaries {
	all := summaries{[]summary{}}
	for _, sandbox := range sandboxes[:min(len(sandboxes), maxListed)] {
		all.Sandboxes = append(all.Sandboxes, summarise(sandbox))
	}
	return all
}

func secondsOr(seconds int, otherwise time.Duration) api.Duration {
	const year = 365 * 24 * 3600
	return api.Duration(cmp.Or(time.Duration(min(max(seconds, 0), year))*time.Second, otherwise))
}

type spawnInput struct {
	Name     string            `json:"name,omitempty" jsonschema:"lower-case letters, digits and dashes that then stand for its id"`
	Repo     string            `json:"repo,omitempty" jsonschema:"a git URL or an absolute path to check out as /workspace"`
	Ref      string            `json:"ref,omitempty" jsonschema:"the branch, tag or commit to start from"`
	Template string            `json:"template,omitempty" jsonschema:"one of the team's templates"`
	From     string            `json:"from,omitempty" jsonschema:"a snapshot or an ended sandbox to start from, in place of repo and template"`
	Allow    []string          `json:"allow,omitempty" jsonschema:"hosts that it may reach, or presets such as npm and pypi; it has no network otherwise"`
	Env      map[string]string `json:"env,omitempty"`
	TTL      int               `json:"ttl_seconds,omitempty" jsonschema:"when it ends by itself, a day by default"`
}

func (t tools) spawn(ctx context.Context, in spawnInput) (summary, error) {
	sandbox, err := t.server.Spawn(ctx, api.Spawn{
		Name: in.Name, Repo: in.Repo, Ref: in.Ref, Template: in.Template, From: in.From, Allow: in.Allow, Env: in.Env, TTL: secondsOr(in.TTL, defaultTTL), NoQueue: true,
	}, client.SpawnOptions{})
	return summarise(sandbox), err
}

func (t tools) list(ctx context.Context, _ struct{}) (summaries, error) {
	sandboxes, err := t.server.List(ctx, api.Selector{})
	return summariseAll(sandboxes), err
}

type execInput struct {
	target
	Command string `json:"command" jsonschema:"a command line for sh"`
	Workdir string `json:"workdir,omitempty"`
	Stdin   string `json:"stdin,omitempty"`
	Timeout int    `json:"timeout_seconds,omitempty" jsonschema:"120 by default"`
}

type execOutput struct {
	ExitCode int    `json:"exit_code"`
	Reason   string `json:"reason,omitempty" jsonschema:"what ended it, if not its own choice"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
}

func (t tools) exec(ctx context.Context, in execInput) (execOutput, error) {
	var stdout, stderr ends
	streams := client.Streams{Stdout: &stdout, Stderr: &stderr}
	if in.Stdin != "" {
		streams.Stdin = strings.NewReader(in.Stdin)
	}
	command := api.Exec{Command: []string{"sh", "-c", in.Command}, Workdir: in.Workdir, Timeout: secondsOr(in.Timeout, defaultTimeout)}
	exit, err := t.server.Exec(ctx, in.Sandbox, command, streams)
	return execOutput{exit.Code, string(exit.Reason), stdout.String(), stderr.String()}, err
}

type pathInput struct {
	target
	Path string `json:"path" jsonschema:"absolute, or from /workspace"`
}

type readInput struct {
	pathInput
	Offset int64 `json:"offset,omitempty" jsonschema:"the next_offset of an earlier answer"`
}

func (t tools) readFile(ctx context.Context, in readInput) (page, error) {
	return pageOf(in.Offset, func(to *window) error { return t.server.ReadFile(ctx, in.Sandbox, in.Path, to) })
}

type diffInput struct {
	target
	Offset int64 `json:"offset,omitempty" jsonschema:"the next_offset of an earlier answer"`
}

func (t tools) diff(ctx context.Context, in diffInput) (page, error) {
	return pageOf(in.Offset, func(to *window) error { return t.server.Diff(ctx, in.Sandbox, to) })
}

type writeInput struct {
	pathInput
	Content string `json:"content"`
}

type written struct {
	Bytes int `json:"bytes"`
}

func (t tools) writeFile(ctx context.Context, in writeInput) (written, error) {
	if _, err := t.server.MakeFolder(ctx, in.Sandbox, path.Dir(in.Path)); err != nil && !api.HasCode(err, api.CodeConflict) {
		return written{}, err
	}
	return written{len(in.Content)}, t.server.WriteFile(ctx, in.Sandbox, in.Path, 0, strings.NewReader(in.Content))
}

type file struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
	Size int64  `json:"size"`
}

type listing struct {
	Files   []file `json:"files"`
	LeftOut int    `json:"left_out,omitempty"`
}

func (t tools) listFiles(ctx context.Context, in pathInput) (listing, error) {
	entries, err := t.server.ListFolder(ctx, in.Sandbox, cmp.Or(in.Path, "."), 1)
	found := listing{[]file{}, max(len(entries)-maxListed, 0)}
	for _, entry := range entries[:len(entries)-found.LeftOut] {
		found.Files = append(found.Files, file{entry.Path, string(entry.Kind), entry.Size})
	}
	return found, err
}

type saved struct {
	Snapshot string `json:"snapshot"`
}

func (t tools) snapshot(ctx context.Context, in target) (saved, error) {
	snapshot, err := t.server.CreateSnapshot(ctx, in.Sandbox, "")
	return saved{snapshot.ID}, err
}

type restoreInput struct {
	target
	saved
}

func (t tools) restore(ctx context.Context, in restoreInput) (summary, error) {
	sandbox, err := t.server.Restore(ctx, in.Sandbox, in.Snapshot)
	return summarise(sandbox), err
}

type forkInput struct {
	target
	Count int `json:"count,omitempty" jsonschema:"1 by default; those over your quota are queued until others end"`
}

func (t tools) fork(ctx context.Context, in forkInput) (summaries, error) {
	children, err := t.server.Fork(ctx, in.Sandbox, api.Fork{Count: in.Count}, client.ForkOptions{NoWait: true})
	return summariseAll(children), err
}

func (t tools) remove(ctx context.Context, in target) (summary, error) {
	sandbox, err := t.server.Stop(ctx, in.Sandbox, client.StopOptions{Grace: new(api.Duration(2 * time.Second))})
	if err == nil && sandbox.Unsaved() {
		err = errors.New(sandbox.Error.Message)
	}
	return summarise(sandbox), err
}

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func benchSpawns(ctx context.Context, r *rig, options options, results *results) error {
	var wasWarm int
	runc := &subject{name: "runc run", run: r.runc}
	bwrap := &subject{name: "bwrap", run: r.bwrap}
	worktree := &subject{name: "git worktree add", run: r.worktree}
	cold := &subject{name: "spawn and exec, no pool", run: firstCommand(r.poolless, api.Spawn{Repo: r.repo}, new(int))}
	warm := &subject{name: "spawn and exec, warm pool", run: firstCommand(r.pooled, api.Spawn{Repo: r.repo}, &wasWarm)}
	exec := &subject{name: "exec in a live sandbox", run: r.exec}
	cli := &subject{name: "godel run, whole process", run: r.wholeRun}
	// The worktrees come last, because the disk stays busy long after each one.
	if err := errors.Join(
		sample(ctx, []*subject{runc, cold, bwrap, warm, exec, cli}, options.runs, options.pause),
		sample(ctx, []*subject{worktree}, options.slowRuns, options.pause),
	); err != nil {
		return err
	}
	results.notes = append(results.notes, fmt.Sprintf("%d of the pool's %d spawns were warm.", wasWarm, options.runs))
	results.subjects = append(results.subjects, runc, bwrap, worktree, cold, warm, exec, cli)
	results.compare(cold, runc, 0.75)
	results.compare(cold, worktree, 1.0/25)
	results.compare(warm, runc, 0.35)
	results.compare(exec, bwrap, 1)
	results.compare(cli, runc, 1)
	return nil
}

var atOnce = client.StopOptions{Grace: new(api.Duration)}

func timeProcess(command *exec.Cmd) (time.Duration, error) {
	command.Stderr = os.Stderr
	began := time.Now()
	err := command.Run()
	return time.Since(began), err
}

func (r *rig) runc(ctx context.Context) (time.Duration, error) {
	return timeProcess(exec.CommandContext(ctx, "runc", "--root", filepath.Join(r.dir, "runc"),
		"run", "--bundle", filepath.Join(r.dir, "bundle"), filepath.Base(r.dir)))
}

func (r *rig) bwrap(ctx context.Context) (time.Duration, error) {
	return timeProcess(exec.CommandContext(ctx, "bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"))
}

func (r *rig) worktree(ctx context.Context) (time.Duration, error) {
	// Each is kept until the end: a file system is slow to reuse inodes that were just freed.
	dir, err := os.MkdirTemp(r.dir, "worktree-")
	if err != nil {
		return 0, err
	}
	defer syscall.Sync()
	return timeProcess(exec.CommandContext(ctx, "git", "-C", r.repo, "worktree", "add", "--quiet", "--detach", dir))
}

func (r *rig) wholeRun(ctx context.Context) (time.Duration, error) {
	return timeProcess(r.command(ctx, r.pooled, "run", "--repo", r.repo, "--ref", "main", "--", "true"))
}

// firstCommand times from the spawn request to the exit of a command that is sent after its answer.
func firstCommand(s *stack, request api.Spawn, warm *int) func(context.Context) (time.Duration, error) {
	return func(ctx context.Context) (time.Duration, error) {
		began := time.Now()
		sandbox, err := s.Spawn(ctx, request, client.SpawnOptions{})
		if err != nil {
			return 0, err
		}
		err = runTrue(ctx, s, sandbox.ID)
		took := time.Since(began)
		if sandbox.Warm {
			*warm++
		}
		_, stopErr := s.Stop(ctx, sandbox.ID, atOnce)
		return took, errors.Join(err, stopErr)
	}
}

func (r *rig) exec(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	err := runTrue(ctx, r.pooled, r.live)
	return time.Since(began), err
}

func runTrue(ctx context.Context, s *stack, id string) error {
	exit, err := s.Exec(ctx, id, api.Exec{Command: []string{"true"}}, client.Streams{})
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("true exited with %d", exit.Code)
	}
	return err
}

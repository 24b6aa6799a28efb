package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/tests/setup"
)

// edited is a sandbox in which the same 100 files, spread over the repository, change before each sample.
type edited struct {
	*stack
	id string
	// first is the snapshot that stored the checkout, and how long that took.
	first     api.Snapshot
	firstTook time.Duration
}

func (r *rig) edit(ctx context.Context, repo string) (*edited, error) {
	sandbox, err := r.pooled.Spawn(ctx, api.Spawn{Repo: repo}, client.SpawnOptions{})
	if err != nil {
		return nil, err
	}
	e := &edited{stack: r.pooled, id: sandbox.ID}
	if _, err := e.sh(ctx, e.id, `git ls-files | grep '\.go$' | awk 'NR % 60 == 0' | head -100 > /tmp/edited`); err != nil {
		return nil, err
	}
	began := time.Now()
	e.first, err = e.CreateSnapshot(ctx, e.id, "")
	e.firstTook = time.Since(began)
	return e, err
}

func (s *stack) sh(ctx context.Context, id, script string) (string, error) {
	result, err := s.Output(ctx, id, api.Exec{Command: []string{"sh", "-ec", script}})
	if err == nil && result.Code != 0 {
		err = fmt.Errorf("%s: exit code %d: %s", script, result.Code, result.Stderr)
	}
	return string(result.Stdout), err
}

func (e *edited) change(ctx context.Context) error {
	_, err := e.sh(ctx, e.id, `while read -r file; do echo "// $$" >> "$file"; done < /tmp/edited`)
	return err
}

func (e *edited) snapshot(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	_, err := e.CreateSnapshot(ctx, e.id, "")
	return time.Since(began), err
}

// fork includes the parent's snapshot.
func (e *edited) fork(ctx context.Context) (time.Duration, error) {
	began := time.Now()
	children, err := e.Fork(ctx, e.id, api.Fork{}, client.ForkOptions{})
	if err != nil {
		return 0, err
	}
	err = runTrue(ctx, e.stack, children[0].ID)
	took := time.Since(began)
	_, stopErr := e.Stop(ctx, children[0].ID, atOnce)
	return took, errors.Join(err, stopErr)
}

// tarAndZstd leaves out .git, whose objects a sandbox only borrows.
func (r *rig) tarAndZstd(ctx context.Context) (time.Duration, error) {
	defer syscall.Sync()
	return timeProcess(setup.Shell(ctx, `tar -C "$1" --exclude=./.git -cf - . | zstd -qf -o "$2"`, r.repo, filepath.Join(r.dir, "workspace.tar.zst")))
}

// makeLargerRepo holds the repository's files that many times.
func (r *rig) makeLargerRepo(ctx context.Context, times int) (string, error) {
	const script = `git clone -q --bare "$1" "$2" && cd "$2" && tree=$(git rev-parse 'HEAD^{tree}') &&
		all=$(for copy in $(seq "$3"); do printf '040000 tree %s\tcopy%s\n' "$tree" "$copy"; done | git mktree) &&
		git update-ref HEAD "$(git -c user.name=bench -c user.email=bench@godel.invalid commit-tree -m larger "$all")"`
	larger := filepath.Join(r.dir, "larger")
	if _, err := os.Stat(larger); err == nil {
		return larger, nil
	}
	_, err := setup.Output(setup.Shell(ctx, script, r.repo, larger, strconv.Itoa(times)))
	return larger, err
}

// diskOfForks is how much the stack's whole folder grows with 100 live forks, each of which has run a command.
func (r *rig) diskOfForks(ctx context.Context, e *edited) (grown api.Size, err error) {
	before := diskUse(e.home)
	if err := e.change(ctx); err != nil {
		return 0, err
	}
	children, err := e.Fork(ctx, e.id, api.Fork{Count: 100}, client.ForkOptions{})
	for _, child := range children {
		err = errors.Join(err, runTrue(ctx, e.stack, child.ID))
	}
	// A jail removes its overlays' spare folders a moment after its start.
	time.Sleep(time.Second)
	grown = diskUse(e.home) - before
	for _, child := range children {
		_, stopErr := e.Stop(ctx, child.ID, atOnce)
		err = errors.Join(err, stopErr)
	}
	return grown, err
}

// diskUse counts allocated blocks, as du does.
func diskUse(dir string) (used api.Size) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			used += api.Size(stat.Blocks) * 512
		}
		return nil
	})
	return used
}

func benchSnapshots(ctx context.Context, r *rig, options options, results *results) error {
	larger, err := r.makeLargerRepo(ctx, options.scale)
	if err != nil {
		return err
	}
	small, smallErr := r.edit(ctx, r.repo)
	large, largeErr := r.edit(ctx, larger)
	if err := errors.Join(smallErr, largeErr); err != nil {
		return err
	}
	syscall.Sync()
	snapshot := &subject{name: "snapshot", prepare: small.change, run: small.snapshot}
	scaled := &subject{name: fmt.Sprintf("snapshot, %d× the repository", options.scale), prepare: large.change, run: large.snapshot}
	fork := &subject{name: "fork and exec", prepare: small.change, run: small.fork}
	cold := &subject{name: "spawn and exec, no pool, beside those", run: firstCommand(r.poolless, api.Spawn{Repo: r.repo}, new(int))}
	tar := &subject{name: "tar | zstd", run: r.tarAndZstd}
	if err := errors.Join(
		sample(ctx, []*subject{snapshot, cold, scaled, fork}, max(options.runs/4, 1), options.pause),
		sample(ctx, []*subject{tar}, options.slowRuns, options.pause),
	); err != nil {
		return err
	}
	results.subjects = append(results.subjects, tar, snapshot, scaled, cold, fork)
	results.compare(snapshot, tar, 0.1)
	results.compare(scaled, snapshot, 1.5)
	results.compare(fork, cold, 2)
	for _, e := range []*edited{small, large} {
		results.notes = append(results.notes, fmt.Sprintf("The first snapshot of a checkout took %.1f s and stored %s.", e.firstTook.Seconds(), api.Size(e.first.AddedBytes).Rough()))
	}

	grown, err := r.diskOfForks(ctx, small)
	workspace := diskUse(r.repo) - diskUse(filepath.Join(r.repo, ".git"))
	results.targets = append(results.targets, target{"100 forks, " + grown.Rough(), "the workspace, " + workspace.Rough(), float64(grown) / float64(workspace), 0.05})
	return err
}

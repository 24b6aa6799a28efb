package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/tests/setup"
)

// The jobs get a file and a word, which is new each time, so that nothing is stored already.
const (
	changeScript = `echo "// $2" >> "$1"`
	commitScript = changeScript + ` && git commit -qam change`
	changedFile  = "fmt/print.go"
	ownFiles     = 30_000
)

func benchJobs(ctx context.Context, r *rig, options options, results *results) error {
	larger, err := r.makeLargerRepo(ctx, options.scale)
	if err != nil {
		return err
	}
	moving := filepath.Join(r.dir, "moving")
	if _, err := setup.Output(exec.CommandContext(ctx, "git", "clone", "--quiet", r.repo, moving)); err != nil {
		return err
	}
	if err := r.buildImageTemplate(ctx, "image"); err != nil {
		return err
	}
	onMain := func(repo string, more ...string) []string {
		return append([]string{"--repo", repo, "--ref", "main"}, more...)
	}
	runc := &subject{name: "runc run, beside the jobs", run: r.runc}
	status := &subject{name: "git status", run: r.gitStatus}
	changed := &subject{name: "godel run, a file changed", run: r.job(onMain(r.repo), changeScript, changedFile, nil)}
	committed := &subject{name: "godel run, a file committed", run: r.job(onMain(r.repo), commitScript, changedFile, nil)}
	image := &subject{name: "godel run on an image, a file changed", run: r.job(onMain(r.repo, "--template", "image"), changeScript, changedFile, nil)}
	imageCommitted := &subject{name: "godel run on an image, a file committed", run: r.job(onMain(r.repo, "--template", "image"), commitScript, changedFile, nil)}
	workTree := &subject{name: "godel run from the work tree", run: r.job([]string{"--repo", r.repo}, changeScript, changedFile, nil)}
	scaled := &subject{name: fmt.Sprintf("godel run, %d× the repository", options.scale), run: r.job(onMain(larger), changeScript, "copy1/"+changedFile, nil)}
	newCommit := &subject{name: "godel run on a new commit", prepare: commitIn(moving), run: r.job(onMain(moving), changeScript, changedFile, nil)}
	finished := &subject{name: "godel run and godel wait", run: r.job(onMain(r.repo), changeScript, changedFile, []string{"wait"})}
	pulled := &subject{name: "godel run and godel pull", run: r.job(onMain(r.repo), changeScript, changedFile, []string{"pull", "--repo", moving})}
	worktree := &subject{name: "git worktree add, commit and remove", run: r.worktreeJob}
	snapshot := &subject{name: fmt.Sprintf("godel snapshot create, %d files", ownFiles), run: r.withOwnFiles("snapshot", "create")}
	remove := &subject{name: fmt.Sprintf("godel rm, %d files", ownFiles), run: r.withOwnFiles("rm")}

	quick := []*subject{runc, status, changed, committed, image, imageCommitted, workTree, scaled, newCommit, finished, pulled}
	// A team's first job on a repository also stores the checkout.
	if err := sample(ctx, quick, 1, options.pause); err != nil {
		return err
	}
	results.notes = append(results.notes, fmt.Sprintf("The first job on the larger repository took %.1f s.", scaled.samples[0].Seconds()))
	for _, warmed := range quick {
		warmed.samples = nil
	}
	syscall.Sync()
	if err := errors.Join(
		sample(ctx, quick, max(options.runs/4, 1), options.pause),
		sample(ctx, []*subject{worktree}, options.slowRuns, options.pause),
		sample(ctx, []*subject{snapshot, remove}, max(options.slowRuns/4, 1), options.pause),
	); err != nil {
		return err
	}
	results.subjects = append(append(results.subjects, quick...), worktree, snapshot, remove)
	for _, job := range []*subject{changed, committed, image, imageCommitted} {
		results.compare(job, runc, 1.5)
	}
	results.compare(workTree, &subject{name: "runc run plus git status", samples: []time.Duration{runc.percentile(95) + status.percentile(95)}}, 1)
	results.compare(pulled, worktree, 0.25)
	results.compare(scaled, changed, 1.5)
	results.compare(newCommit, changed, 3)
	results.compare(remove, snapshot, 1.5)
	return nil
}

var sandboxID = regexp.MustCompile(api.SandboxPrefix + `\w+`)

// job times `godel run`, and after it the command then, if there is one, on that sandbox.
func (r *rig) job(flags []string, script, file string, then []string) func(context.Context) (time.Duration, error) {
	return func(ctx context.Context) (time.Duration, error) {
		args := append(append([]string{"run"}, flags...), "--", "sh", "-c", script, "sh", file, rand.Text())
		began := time.Now()
		said, err := r.command(ctx, r.pooled, args...).CombinedOutput()
		id := string(sandboxID.Find(said))
		if err == nil && then != nil {
			_, err = setup.Output(r.command(ctx, r.pooled, append(then[:len(then):len(then)], id)...))
		}
		took := time.Since(began)
		if err != nil {
			return 0, fmt.Errorf("%w: %s", err, said)
		}
		return took, r.awaitWork(ctx, id)
	}
}

// awaitWork keeps git's reading out of the next sample, and checks that it found the change.
func (r *rig) awaitWork(ctx context.Context, id string) error {
	ended, err := r.pooled.Wait(ctx, id)
	if err == nil && (ended.Snapshot == "" || !ended.Work.Changed || ended.Work.Commit == "") {
		err = fmt.Errorf("the work of %s was not saved: %+v", id, ended.Work)
	}
	return err
}

func (r *rig) gitStatus(ctx context.Context) (time.Duration, error) {
	return timeProcess(exec.CommandContext(ctx, "git", "-C", r.repo, "status"))
}

const identity = "export GIT_AUTHOR_NAME=bench GIT_AUTHOR_EMAIL=bench@godel.invalid GIT_COMMITTER_NAME=bench GIT_COMMITTER_EMAIL=bench@godel.invalid; "

func commitIn(repo string) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := setup.Output(setup.Shell(ctx, identity+`cd "$3" && `+commitScript, changedFile, rand.Text(), repo))
		return err
	}
}

func (r *rig) worktreeJob(ctx context.Context) (time.Duration, error) {
	defer syscall.Sync()
	const script = identity + `git -C "$3" worktree add --quiet --detach "$4" && (cd "$4" && ` + commitScript + `) && git -C "$3" worktree remove "$4"`
	return timeProcess(setup.Shell(ctx, script, changedFile, rand.Text(), r.repo, filepath.Join(r.dir, "job")))
}

// withOwnFiles times a command on a new sandbox that has written many files.
func (r *rig) withOwnFiles(command ...string) func(context.Context) (time.Duration, error) {
	return func(ctx context.Context) (time.Duration, error) {
		sandbox, err := r.pooled.Spawn(ctx, api.Spawn{Repo: r.repo}, client.SpawnOptions{})
		if err != nil {
			return 0, err
		}
		script := fmt.Sprintf(`mkdir own; cd own; head -c %d /dev/urandom | base64 | split -l 20 -a 4`, ownFiles*20*57)
		if _, err := r.pooled.sh(ctx, sandbox.ID, script); err != nil {
			return 0, err
		}
		syscall.Sync()
		took, err := timeProcess(r.command(ctx, r.pooled, append(command[:len(command):len(command)], sandbox.ID)...))
		_, stopErr := r.pooled.Stop(ctx, sandbox.ID, atOnce)
		return took, errors.Join(err, stopErr, r.awaitWork(ctx, sandbox.ID))
	}
}

// buildImageTemplate makes an image of the host's shell and git.
func (r *rig) buildImageTemplate(ctx context.Context, name string) error {
	err := errors.New("the image was not made")
	layout := filepath.Join(r.dir, "image")
	// The helpers want a test, whose folders go when it ends.
	testing.Init()
	testing.Benchmark(func(b *testing.B) {
		made := imagetest.Layout(b, map[string]v1.Image{"latest": imagetest.New(b, imagetest.Config{}, imagetest.Base(b, "git"))})
		err = os.CopyFS(layout, os.DirFS(made))
		b.SkipNow()
	})
	if err != nil {
		return err
	}
	said, err := r.command(ctx, r.pooled, "template", "build", name, "--image", layout, "--warm-pool", "2").CombinedOutput()
	if err != nil {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(string(said)))
	}
	return nil
}

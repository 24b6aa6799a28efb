package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"godel.dev/godel/tests/setup"
)

// projectFile leaves 30,000 files in 1,000 folders, as a large node_modules does. Its lock file has 500 kB.
const (
	projectFile = `setup:
  - mkdir node_modules && cd node_modules && for n in $(seq 1000); do mkdir p$n; head -c 34200 /dev/urandom | base64 | split -l 20 - p$n/; done
rebuild_on: [package-lock.json]
path: [node_modules/.bin]
`
	// Git would read the files that are as new as the index at each start, which hides the difference.
	makeProject = `cd "$1" && echo node_modules >> .gitignore && head -c 370000 /dev/urandom | base64 > package-lock.json && git add -A && git commit -qm project &&
		git ls-files -z | xargs -0 touch -h -d yesterday && git update-index -q --refresh`
)

// benchEnvironment times a job in a project beside the same job without its godel.yaml. The jobs on new commits
// have a repository each, so that neither finds what the other has cached.
func benchEnvironment(ctx context.Context, r *rig, options options, results *results) error {
	var repos []string
	for _, name := range []string{"project", "project-moving", "plain-moving"} {
		repo := filepath.Join(r.dir, name)
		repos = append(repos, repo)
		if _, err := setup.Output(exec.CommandContext(ctx, "git", "clone", "--quiet", r.repo, repo)); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(repo, "godel.yaml"), []byte(projectFile), 0o644); err != nil {
			return err
		}
		if _, err := setup.Output(setup.Shell(ctx, identity+makeProject, repo)); err != nil {
			return err
		}
	}
	const built, bare = "test -e node_modules/p1000/bd && echo", "test ! -e node_modules && echo"
	pairs := [][2]*subject{{
		{name: "first command on an environment", run: r.firstOutput(built, "--repo", repos[0])},
		{name: "first command on the default template", run: r.firstOutput(bare, "--repo", repos[0], "--no-project")},
	}, {
		{name: "first command on an environment, --ref", run: r.firstOutput(built, "--repo", repos[0], "--ref", "main")},
		{name: "first command on the default template, --ref", run: r.firstOutput(bare, "--repo", repos[0], "--ref", "main", "--no-project")},
	}, {
		{name: "first command on an environment, new commit", prepare: commitIn(repos[1]), run: r.firstOutput(built, "--repo", repos[1])},
		{name: "first command on the default template, new commit", prepare: commitIn(repos[2]), run: r.firstOutput(bare, "--repo", repos[2], "--no-project")},
	}}
	var subjects []*subject
	for _, pair := range pairs {
		subjects = append(subjects, pair[:]...)
	}
	if err := sample(ctx, subjects, 1, options.pause); err != nil {
		return err
	}
	results.notes = append(results.notes, fmt.Sprintf("The first job in the project, which built its environment, took %.1f s.", subjects[0].samples[0].Seconds()))
	for _, warmed := range subjects {
		warmed.samples = nil
	}
	syscall.Sync()
	if err := sample(ctx, subjects, max(options.runs/4, 1), options.pause); err != nil {
		return err
	}
	results.subjects = append(results.subjects, subjects...)
	for _, pair := range pairs {
		results.compare(pair[0], pair[1], 1.5)
	}
	return nil
}

// firstOutput times from the start of `godel run` to its job's first line.
func (r *rig) firstOutput(script string, flags ...string) func(context.Context) (time.Duration, error) {
	return func(ctx context.Context) (time.Duration, error) {
		command := r.command(ctx, r.pooled, append(append([]string{"run"}, flags...), "--", "sh", "-c", script)...)
		output, err := command.StdoutPipe()
		began := time.Now()
		if err := errors.Join(err, command.Start()); err != nil {
			return 0, err
		}
		_, err = bufio.NewReader(output).ReadString('\n')
		took := time.Since(began)
		return took, errors.Join(err, command.Wait())
	}
}

package dockerfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// job is a cached template to be found or built.
type job struct {
	recipe  api.Recipe
	rebuild bool
	inputs  [][]source
	// title is "" for one that is no line of the Dockerfile. Its output is then shown only as its error.
	title string
}

// errAbandoned is about a build that its caller gave up, or whose input broke off.
var errAbandoned = api.Errorf(api.CodeNotRunning, "the build was stopped")

// ensure returns the job's template once it is ready. If another caller is building it, that one's output is shown.
func (b *builder) ensure(ctx context.Context, job job) (template api.Template, err error) {
	defer b.closeSpooled()
	job.recipe.Cache, job.recipe.Resources, job.recipe.Stdin = true, b.request.Resources, len(job.inputs) > 0
	const attempts = 5
	for range attempts {
		if template, err = b.attempt(ctx, job); !errors.Is(err, errAbandoned) {
			break
		}
		job.rebuild = false
	}
	return template, err
}

func (b *builder) attempt(ctx context.Context, job job) (_ api.Template, err error) {
	var input func(io.Writer) error
	announced := job.title == ""
	if job.recipe.Stdin {
		if known, err := b.server.Template(ctx, b.team, job.recipe.Name); err != nil || known.State == api.Broken {
			if !announced {
				b.say("%s", job.title)
			}
			if input, err = b.openInputs(ctx, job.inputs); err != nil {
				return known, err
			}
			announced = true
		}
	}
	template, err := b.server.BuildTemplate(ctx, b.team, api.NewTemplate{Recipe: job.recipe, Rebuild: job.rebuild, Backend: b.request.Backend, Isolation: b.request.Isolation})
	switch {
	case err != nil:
		return template, err
	case announced:
	case template.Reused && template.State == api.Ready:
		b.say("%s (cached)", job.title)
	default:
		b.say("%s", job.title)
	}
	if template.State == api.Ready {
		return template, nil
	}
	if !template.Reused {
		defer func() {
			if err != nil {
				b.stop(ctx, template.Build)
			}
		}()
	}
	if !template.Reused && job.recipe.Stdin {
		// Without input, the template was removed or failed a moment ago.
		if input == nil {
			return template, b.withdraw(ctx, template)
		}
		if err := b.send(ctx, template, input); err != nil {
			return template, err
		}
	}
	return b.await(ctx, template, job)
}

func (b *builder) withdraw(ctx context.Context, template api.Template) error {
	b.stop(ctx, template.Build)
	_, err := b.server.Wait(ctx, template.Build)
	return cmp.Or(err, error(errAbandoned))
}

// send returns only the errors of this side. The outcome of the build tells the rest.
func (b *builder) send(ctx context.Context, template api.Template, input func(io.Writer) error) error {
	if sandbox, err := b.server.WaitRunning(ctx, template.Build); err != nil || sandbox.State.Ended() {
		return err
	}
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := input(writer)
		writer.CloseWithError(err)
		written <- err
	}()
	sendErr := b.server.SendBuildInput(ctx, template, reader)
	_ = reader.Close()
	if err := <-written; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	if api.HasCode(sendErr, api.CodeNotRunning) || api.HasCode(sendErr, api.CodeUnavailable) {
		return nil
	}
	return sendErr
}

func (b *builder) follow(ctx context.Context, template api.Template) {
	_, _ = b.server.Logs(ctx, template.Build, client.LogOptions{Follow: true}, client.Streams{Stdout: b.progress, Stderr: b.progress})
}

func (b *builder) await(ctx context.Context, template api.Template, job job) (api.Template, error) {
	switch {
	case job.title == "":
	case job.recipe.Image != "":
		b.server.FollowImage(ctx, template.Build, func(line string) { b.say("%s", line) })
	default:
		b.follow(ctx, template)
	}
	ready, err := b.server.WaitTemplate(ctx, template)
	if err == nil || ready.State != api.Broken {
		return ready, err
	}
	sandbox, getErr := b.server.Get(ctx, template.Build)
	switch {
	case getErr != nil || sandbox.Error != nil || sandbox.JobResult == nil:
	case slices.Contains([]api.Reason{api.ReasonOutOfMemory, api.ReasonProcessLimit, api.ReasonDiskLimit}, sandbox.Reason):
		err = fmt.Errorf("%w; --memory, --pids and --disk raise a build's limits", err)
	case template.Reused && api.HasCode(err, api.CodeNotRunning), job.recipe.Stdin && sandbox.ExitCode == buildstep.ExitAbandoned:
		err = errAbandoned
	case sandbox.ExitCode == 0 || sandbox.Reason != api.ReasonFinished:
	case job.title == "":
		err = api.Errorf(api.CodeInvalid, "%.1000s", oneLine(sandbox.Stderr))
	default:
		err = api.Errorf(api.CodeInvalid, "this step exited with %d; `godel spawn --template %s` has the files as they were before it", sandbox.ExitCode, job.recipe.From)
	}
	return ready, err
}

// spool returns a file without a name, which lasts until the step is over.
func (b *builder) spool() (*os.File, error) {
	file, err := os.CreateTemp("", "godel-build")
	if err != nil {
		return nil, err
	}
	b.spooled = append(b.spooled, file)
	return file, os.Remove(file.Name())
}

func (b *builder) closeSpooled() {
	for _, file := range b.spooled {
		_ = file.Close()
	}
	b.spooled = nil
}

package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func logsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "logs ID", Short: "Print a job's output",
		Long: "Print a job's output, while it runs or after it has ended, or follow one of a sandbox's other processes to its end.\n" +
			"With --label instead of an id, print that of each selected job, with its index or name before each line.",
		Example: "  godel logs -f fix\n  godel logs --label batch=4f2a9c1e --failed",
		Args:    argCount(0, 1), ValidArgsFunction: completeSandboxes(1, true),
	}
	var options client.LogOptions
	command.Flags().BoolVarP(&options.Follow, "follow", "f", false, "wait for more until the job ends")
	command.Flags().Int64Var(&options.Offset, "offset", 0, "skip this many bytes, of stdout and stderr together")
	process := command.Flags().String("process", api.JobProcess, "the id that 'godel exec --detach' printed")
	selector := selectorFlags(command)
	selector.All = true
	command.Flags().BoolVar(&selector.Failed, "failed", false, "of the selected jobs, only those that have failed")
	command.MarkFlagsMutuallyExclusive("label", "offset")
	command.MarkFlagsMutuallyExclusive("label", "process")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) (err error) {
		switch {
		case len(args) == 0 && len(selector.Labels) > 0:
			return logsOfSelected(ctx, server, *selector, options.Follow)
		case len(args) == 0 || selects(*selector) || selector.Failed:
			return errors.New("usage: godel logs ID, or godel logs --label KEY[=VALUE]")
		}
		if args[0], err = server.Resolve(ctx, args[0]); err != nil {
			return err
		}
		streams := client.Streams{Stdout: os.Stdout, Stderr: os.Stderr}
		switch {
		case options.Offset < 0:
			err = errors.New("--offset must not be negative")
		case *process == api.JobProcess:
			_, err = server.Logs(ctx, args[0], options, streams)
		case command.Flags().Changed("offset"):
			_, err = server.Attach(ctx, args[0], *process, options.Offset, streams)
		default:
			_, err = server.Attach(ctx, args[0], *process, client.OldestKept, streams)
		}
		return err
	})
	return command
}

// maxFollowed bounds the connections of one command. Jobs start in the order in which they are listed, so
// a later one's output is only late.
const maxFollowed = 64

// logsOfSelected prints the selected jobs' output, each line after the name of its job.
func logsOfSelected(ctx context.Context, server *client.Client, selector api.Selector, follow bool) error {
	jobs, err := chooseSandboxes(ctx, server, nil, selector)
	if err != nil {
		return err
	}
	if jobs = slices.DeleteFunc(jobs, func(sandbox api.Sandbox) bool { return !sandbox.IsJob() }); len(jobs) == 0 && !selector.Failed {
		return fmt.Errorf("no job matches %s, and only a job has output of its own", selectorWords(selector))
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var printing sync.Mutex
	errs, byIndex, most := make([]error, len(jobs)), shortNamesDiffer(jobs), 1
	if follow {
		most = maxFollowed
	}
	inParallelUpTo(most, jobs, func(index int, job api.Sandbox) {
		prefix := "[" + job.ID + "] "
		if byIndex {
			prefix = "[" + shortName(job) + "] "
		}
		for id := job.ID; id != "" && errs[index] == nil && (follow || job.State != api.Queued); {
			stdout := &linePrefixer{to: os.Stdout, prefix: prefix, printing: &printing}
			stderr := &linePrefixer{to: os.Stderr, prefix: prefix, printing: &printing}
			_, err := server.Logs(ctx, id, client.LogOptions{Follow: follow}, client.Streams{Stdout: stdout, Stderr: stderr})
			ending := errors.Join(stdout.endLine(), stderr.endLine())
			if err = cmp.Or(err, ending); errors.Is(err, syscall.EPIPE) {
				cancel(err)
			}
			var ended api.Sandbox
			if err == nil && follow && job.RetriesLeft > 0 {
				ended, err = server.WaitSaved(ctx, id)
			}
			if id = ended.RetriedAs; err != nil {
				errs[index] = fmt.Errorf("%s: %w", title(job), err)
			}
		}
	})
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return joinDistinct(errs)
}

// linePrefixer writes whole lines, so that those of several jobs do not run into each other.
type linePrefixer struct {
	to       io.Writer
	prefix   string
	printing *sync.Mutex
	// partial is a line that has not ended yet.
	partial []byte
}

// maxLine is where a line that never ends is broken.
const maxLine = 1 << 20

func (p *linePrefixer) Write(data []byte) (int, error) {
	var whole []byte
	for line := range bytes.Lines(data) {
		if p.partial = append(p.partial, line...); line[len(line)-1] != '\n' && len(p.partial) >= maxLine {
			p.partial = append(p.partial, '\n')
		}
		if p.partial[len(p.partial)-1] == '\n' {
			whole, p.partial = append(append(whole, p.prefix...), p.partial...), p.partial[:0]
		}
	}
	p.printing.Lock()
	defer p.printing.Unlock()
	_, err := p.to.Write(whole)
	return len(data), err
}

func (p *linePrefixer) endLine() (err error) {
	if len(p.partial) > 0 {
		_, err = p.Write([]byte{'\n'})
	}
	return err
}

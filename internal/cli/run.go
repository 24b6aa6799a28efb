package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/cli/project"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// interruptGrace is how long the commands of an interrupted run get to end by themselves.
const interruptGrace = api.Duration(2 * time.Second)

func runCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "run [flags] -- CMD…",
		Short: "Run a command in a new sandbox",
		Long: `Run a command in a new sandbox, stream its output, save its files and remove the sandbox.
The local stack is started if there is none. A local repository is taken as it is on disk, unless
--ref names a commit. With -it the command is a shell by default, and closing the terminal or pressing
the detach keys leaves it running for 'godel attach'.

The exit code is the command's, 124 after --timeout or --ttl, or 125 if Godel itself failed.`,
		Example:     "  godel run --repo . -- make test\n  godel run --repo . --ref main -it -- bash",
		Annotations: passesExitCode,
	}
	flags := addSpawnFlags(command)
	console := addConsoleFlags(command)
	quiet := command.Flags().BoolP("quiet", "q", false, "do not say where the work went")
	flags.defaultCommand = func() ([]string, error) {
		if words := console.defaultCommand(); words != nil {
			return words, nil
		}
		return nil, usage(command)
	}
	// A mistake in the usage starts no stack.
	command.Args = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 || console.interactive || console.terminal {
			return nil
		}
		found, err := project.Find(cmp.Or(flags.request.Repo, "."))
		if err == nil && (found == nil || len(found.Command) == 0) {
			return usage(command)
		}
		return err
	}
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		flags.request.Stdin, flags.request.TTY = console.interactive, console.size()
		flags.options.NoWait = true
		sandbox, err := flags.spawn(ctx, server, args)
		if err != nil {
			return err
		}
		sayIfQueued(sandbox)
		finishWarnings := watchWarnings(ctx, server, sandbox.ID, flags.request.TTY != nil)
		if err = console.followJob(ctx, server, sandbox); console.takesOver() && hasLeft(ctx, err) {
			return leave(ctx, nameOrID(sandbox), api.JobProcess)
		}
		sandbox, err = endRun(ctx, server, sandbox, err)
		if finishWarnings(sandbox); !*quiet {
			sayIfSaved(settled(ctx, server, sandbox))
		}
		if err != nil {
			return err
		}
		return jobOutcome(sandbox)
	})
	return command
}

// settled asks whether git has found work in what a job wrote, which after tests is often only ignored files.
// It waits for a tenth of the job's time at most, so that a quick job stays quick.
func settled(ctx context.Context, server *client.Client, job api.Sandbox) api.Sandbox {
	patience := min(job.EndedAt.Sub(job.StartedAt)/10, time.Second)
	if job.Work == nil || !job.Work.Pending || patience < 20*time.Millisecond {
		return job
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if finished, err := server.Wait(ctx, job.ID); err == nil {
		return finished
	}
	return job
}

func sayIfSaved(sandbox api.Sandbox) {
	if sandbox.Work != nil && sandbox.Work.Changed {
		warn("the work is saved; get it with `godel pull %s`", sandbox.ID)
	}
}

// followJob connects a job that has just been spawned to this process's streams.
func (c *console) followJob(ctx context.Context, server *client.Client, sandbox api.Sandbox) error {
	if c.takesOver() {
		return c.attachJob(ctx, server, sandbox, true)
	}
	return c.attached(ctx, server, sandbox.ID, func(streams client.Streams) error { return copyRuns(ctx, server, sandbox, streams) })
}

func copyRuns(ctx context.Context, server *client.Client, sandbox api.Sandbox, streams client.Streams) error {
	return followRuns(ctx, server, sandbox, func(generation int) error {
		_, err := server.Logs(ctx, sandbox.ID, client.LogOptions{Follow: true, Generation: generation}, streams)
		return err
	})
}

// followRuns calls follow for a job's run, and for each restart. The generation is 0 for a job that never restarts.
func followRuns(ctx context.Context, server *client.Client, sandbox api.Sandbox, follow func(generation int) error) (err error) {
	if !sandbox.Restart.Restarts() {
		return follow(0)
	}
	for {
		followed := sandbox
		logsErr := follow(followed.Generation)
		if logsErr != nil && !api.HasCode(logsErr, api.CodeOutputGone) {
			return logsErr
		}
		for ; sandbox.Generation == followed.Generation; time.Sleep(watchInterval / 10) {
			if sandbox, err = server.Get(ctx, sandbox.ID); err != nil || (sandbox.State.Ended() && sandbox.Generation == followed.Generation) {
				return err
			}
		}
		// A generation that failed to start is no restart, and had no output.
		if sandbox.Restarts > followed.Restarts {
			if logsErr != nil {
				warn("%v", logsErr)
			}
			warn("the job is being run again (restart %d)", sandbox.Restarts)
		}
	}
}

// endRun waits for the sandbox's end, and brings that about if its output was broken off here.
func endRun(ctx context.Context, server *client.Client, sandbox api.Sandbox, streamErr error) (api.Sandbox, error) {
	if streamErr == nil {
		return server.WaitSaved(ctx, sandbox.ID)
	}
	if api.HasCode(streamErr, api.CodeUnavailable) {
		return sandbox, errors.Join(streamErr, errors.New("the job goes on; follow it with `godel logs -f "+sandbox.ID+"`"))
	}
	stopped, err := server.Stop(context.WithoutCancel(ctx), sandbox.ID, client.StopOptions{Grace: new(interruptGrace)})
	return stopped, errors.Join(streamErr, err)
}

// jobOutcome is the error that gives an ended job's exit code.
func jobOutcome(sandbox api.Sandbox) error {
	if err := sandbox.StartError(); err != nil {
		return err
	}
	if sandbox.Error != nil {
		return sandbox.Error
	}
	exit := api.Exit{Code: jobExitCode(sandbox), Reason: sandbox.Reason}
	if sandbox.Work != nil && sandbox.Work.PushError != "" {
		warn("the work is saved but was not pushed: %s", sandbox.Work.PushError)
	}
	explainJobNotFound(sandbox)
	return outcome(exit)
}

// jobExitCode is what run and wait exit with for an ended sandbox.
func jobExitCode(sandbox api.Sandbox) int {
	switch {
	case sandbox.State == api.Failed:
		return api.ExitGodelFailed
	case sandbox.JobResult != nil && sandbox.Reason == api.ReasonExpired:
		return api.ExitTimeout
	case sandbox.JobResult != nil && sandbox.ExitCode != 0:
		return sandbox.ExitCode
	case sandbox.Work != nil && sandbox.Work.PushError != "":
		return api.ExitGodelFailed
	case sandbox.Failed:
		// A limit has ended it, although it exited with 0.
		return api.ExitGodelFailed
	}
	return 0
}

var explanations = map[api.Reason]string{
	api.ReasonTimeout:      "the command timed out",
	api.ReasonCanceled:     "the command was cancelled",
	api.ReasonRequested:    "the sandbox was removed",
	api.ReasonExpired:      "the sandbox's --ttl has passed",
	api.ReasonNoBudget:     "the budget is spent; `godel usage` shows on what",
	api.ReasonOutOfMemory:  "the sandbox ran out of memory; raise --memory",
	api.ReasonProcessLimit: "the sandbox reached its limit on processes; raise --pids",
	api.ReasonDiskLimit:    "the sandbox ran out of disk; raise --disk, the size of its volume, or for output the team's max_storage",
	api.ReasonDiskFull:     "the node's disk is nearly full; delete files, or remove the sandbox and then `godel rm --discard` it",
}

// outcome says why a command ended, if that was not its own doing, and passes on its code.
func outcome(exit api.Exit) error {
	if explanation := explanations[exit.Reason]; explanation != "" {
		warn("%s (%s)", explanation, exit.Reason)
	}
	if exit.Code == 0 {
		return nil
	}
	return exitCode(exit.Code)
}

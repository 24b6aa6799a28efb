package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func diffCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "diff ID [OTHER]", Short: "Print the agent's changes as a patch, or compare two forks",
		Long: `Print all that differs from what the sandbox started with, committed or not, while it runs or after it has ended.
With --label instead of an id, print that for each selected sandbox that has run, under a line that names it.

With two sandboxes or snapshots, print the patch that turns the first's workspace into the second's.
That includes the files that git ignores.`,
		Example: "  godel diff fix\n  godel diff --stat --label batch=4f2a9c1e",
		Args:    argCount(0, 2), ValidArgsFunction: completeSandboxes(2, true),
	}
	selector := selectorFlags(command)
	selector.All = true
	command.Flags().Lookup("team").Usage = "the team of the selected sandboxes, or of snapshots that are given by name"
	stat := command.Flags().Bool("stat", false, "print only the changed files, and how many of their lines")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		switch {
		case (len(args) == 0) == (len(selector.Labels) == 0):
			return errors.New("usage: godel diff ID [OTHER], or godel diff --label KEY[=VALUE]")
		case len(args) == 0:
			return diffSelected(ctx, server, *selector, *stat)
		case len(args) == 1:
			return diffOne(ctx, server, args[0], *stat, os.Stdout)
		}
		return writePatch(ctx, *stat, os.Stdout, func(to io.Writer) error { return server.Compare(ctx, selector.Team, args[0], args[1], to) })
	})
	return command
}

func diffOne(ctx context.Context, server *client.Client, id string, stat bool, out io.Writer) error {
	return writePatch(ctx, stat, out, func(to io.Writer) error {
		omissions, err := server.DiffWithOmissions(ctx, id, to)
		if warnOfLeftOut(id, omissions); len(omissions.WorkTrees) > 0 {
			warn("%s: the linked work trees %s have changes too, which `godel pull` brings", id, someOf(omissions.WorkTrees))
		}
		return err
	})
}

func diffSelected(ctx context.Context, server *client.Client, selector api.Selector, stat bool) error {
	sandboxes, err := chooseSandboxes(ctx, server, nil, selector)
	if err != nil {
		return err
	}
	all := len(sandboxes)
	if sandboxes = slices.DeleteFunc(sandboxes, func(sandbox api.Sandbox) bool { return sandbox.StartedAt.IsZero() }); len(sandboxes) < all {
		warn("%d of the %d selected sandboxes have not run", all-len(sandboxes), all)
	}
	// Summaries are short, so they are made side by side. Patches are streamed.
	errs, stats := make([]error, len(sandboxes)), make([]bytes.Buffer, len(sandboxes))
	if stat {
		inParallel(sandboxes, func(index int, sandbox api.Sandbox) {
			errs[index] = diffOne(ctx, server, sandbox.ID, true, &stats[index])
		})
	}
	for index, sandbox := range sandboxes {
		if stat && errs[index] == nil && stats[index].Len() == 0 {
			stats[index].WriteString(" no changes\n")
		}
		if _, err := fmt.Printf("# %s\n%s", title(sandbox), &stats[index]); err != nil || ctx.Err() != nil {
			return cmp.Or(err, ctx.Err())
		}
		if !stat {
			errs[index] = diffOne(ctx, server, sandbox.ID, false, os.Stdout)
		}
		if errs[index] != nil {
			errs[index] = fmt.Errorf("%s: %w", title(sandbox), errs[index])
		}
	}
	return joinDistinct(errs)
}

// writePatch passes on what write makes, or with stat git's summary of it.
func writePatch(ctx context.Context, stat bool, out io.Writer, write func(io.Writer) error) error {
	if !stat {
		return write(out)
	}
	reader, writer := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(writer)
		writer.CloseWithError(err)
		written <- err
	}()
	var summary bytes.Buffer
	var gitErr error
	// Git takes an empty patch for a mistake. In a repository's subfolder it would skip the paths outside that.
	if patch := bufio.NewReader(reader); hasMore(patch) {
		gitErr = git.Runner{Dir: "/", Isolated: true}.Pipe(ctx, patch, &summary, "apply", "--stat", "--whitespace=nowarn")
	}
	_ = reader.Close()
	if err := <-written; gitErr != nil && errors.Is(err, io.ErrClosedPipe) {
		return gitErr
	} else if err = cmp.Or(err, gitErr); err != nil {
		return err
	}
	_, err := summary.WriteTo(out)
	return err
}

func hasMore(reader *bufio.Reader) bool {
	_, err := reader.Peek(1)
	return err == nil
}

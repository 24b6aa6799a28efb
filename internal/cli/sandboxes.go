package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func lsCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List sandboxes", Args: argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions}
	selector, asJSON := selectorFlags(command), jsonFlag(command)
	command.Flags().BoolVarP(&selector.All, "all", "a", false, "include those that have ended")
	command.Flags().BoolVar(&selector.Failed, "failed", false, "list only those that have failed, and have not been retried")
	quiet := command.Flags().BoolP("quiet", "q", false, "print only ids")
	command.RunE = connected(func(ctx context.Context, server *client.Client, _ []string) error {
		sandboxes, err := server.List(ctx, *selector)
		if err != nil {
			return err
		}
		if len(sandboxes) == 0 && len(selector.Labels) > 0 {
			if err = checkMatches(ctx, server, *selector); err == nil && !selector.Failed {
				hint("all that match have ended; -a lists them")
			}
		}
		switch {
		case *asJSON:
			return errors.Join(err, printJSON(sandboxes))
		case err != nil:
			return err
		case !*quiet:
			return printSandboxes(sandboxes)
		}
		for _, sandbox := range sandboxes {
			fmt.Println(sandbox.ID)
		}
		return nil
	})
	return command
}

type column struct {
	title string
	cell  func(api.Sandbox) string
}

// optionalColumns follow the id, each only if a row has something in it.
var optionalColumns = []column{
	{"NAME", func(sandbox api.Sandbox) string { return sandbox.Name }},
	{"TASK", func(sandbox api.Sandbox) string {
		if sandbox.TaskCount == 0 {
			return ""
		}
		return indexText(sandbox)
	}},
	{"ATTEMPT", attemptText},
}

func attemptText(sandbox api.Sandbox) string {
	switch {
	case sandbox.RetriedAs != "":
		return fmt.Sprint(sandbox.Attempt, ",retried")
	case sandbox.Attempt > 1:
		return strconv.Itoa(sandbox.Attempt)
	}
	return ""
}

// title names a sandbox in a line about it.
func title(sandbox api.Sandbox) string {
	switch {
	case sandbox.TaskCount > 0:
		return sandbox.ID + " (task " + indexText(sandbox) + ")"
	case sandbox.ForkIndex != nil:
		return sandbox.ID + " (fork " + indexText(sandbox) + ")"
	case sandbox.Name != "":
		return sandbox.ID + " (" + sandbox.Name + ")"
	}
	return sandbox.ID
}

func printSandboxes(sandboxes []api.Sandbox) error {
	header := []string{"ID", "TEAM", "STATE", "REASON", "EXIT", "AGE", "BRANCH", "WORK", "LABELS", "COMMAND"}
	extra := slices.DeleteFunc(slices.Clone(optionalColumns), func(column column) bool {
		return !slices.ContainsFunc(sandboxes, func(sandbox api.Sandbox) bool { return column.cell(sandbox) != "" })
	})
	for index, column := range extra {
		header = slices.Insert(header, 1+index, column.title)
	}
	return printList(sandboxes, false, header, func(sandbox api.Sandbox) []string {
		state := string(sandbox.State)
		if sandbox.Health == api.Unhealthy && sandbox.State == api.Running {
			sandbox.Reason = api.ReasonUnhealthy
		}
		if sandbox.Queue != nil {
			state += "#" + strconv.Itoa(sandbox.Queue.Position)
		}
		row := []string{
			sandbox.ID, sandbox.Team, state, string(sandbox.Reason), exitText(sandbox), age(sandbox.CreatedAt),
			sandbox.Branch, workText(sandbox), shorten(labelList(sandbox.Labels), 30), shorten(shellWords(sandbox.Command...), 40),
		}
		for index, column := range extra {
			row = slices.Insert(row, 1+index, column.cell(sandbox))
		}
		return row
	})
}

// workText marks what is kept until its owner acts.
func workText(sandbox api.Sandbox) string {
	switch {
	case sandbox.Unsaved():
		return "unsaved"
	case sandbox.Unpulled() && (sandbox.Work.Changed || !sandbox.Work.Pending):
		return "unpulled"
	}
	return ""
}

func exitText(sandbox api.Sandbox) string {
	if sandbox.JobResult == nil {
		return ""
	}
	return strconv.Itoa(sandbox.ExitCode)
}

func getCommand() *cobra.Command {
	command := &cobra.Command{Use: "get ID", Short: "Show a sandbox", Args: argCount(1, 1), ValidArgsFunction: completeSandboxes(1, true)}
	asJSON := jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		sandbox, err := server.Get(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(sandbox)
		}
		return printFields(describe(sandbox))
	})
	return command
}

func describe(sandbox api.Sandbox) [][]string {
	limit := func(amount any, how api.Enforcement) string {
		if how == "" {
			return fmt.Sprint(amount)
		}
		return fmt.Sprintf("%v (%s)", amount, how)
	}
	var priority string
	if sandbox.Priority != 0 {
		priority = strconv.Itoa(sandbox.Priority)
	}
	resources, limits := sandbox.Resources, sandbox.Limits
	return append([][]string{
		{"id", sandbox.ID}, {"name", sandbox.Name}, {"organisation", sandbox.Organisation}, {"team", sandbox.Team}, {"member", sandbox.Member},
		{"state", string(sandbox.State)}, {"reason", string(sandbox.Reason)}, {"failed", map[bool]string{true: "yes"}[sandbox.Failed]}, {"error", errorText(sandbox.Error)},
		{"nested", map[bool]string{true: "yes"}[sandbox.Nested]}, {"warnings", strings.Join(sandbox.Warnings, ". ")},
		{"queue", describeQueue(sandbox.Queue)}, {"priority", priority}, {"next", nextStep(sandbox)},
		{"backend", sandbox.Backend}, {"monitor", sandbox.Monitor}, {"node", sandbox.Node}, {"isolation", string(sandbox.Isolation)},
		{"generation", strconv.Itoa(sandbox.Generation)}, {"labels", labelList(sandbox.Labels)},
		{"command", shellWords(sandbox.Command...)}, {"exit code", exitText(sandbox)},
		{"repo", sandbox.Repo}, {"branch", sandbox.Branch}, {"commit", sandbox.Commit}, {"work", describeWork(sandbox.Work)},
		{"template", sandbox.Template}, {"volumes", shellWords(sandbox.Volumes...)},
		{"allow", shellWords(sandbox.Allow...)}, {"secrets", shellWords(sandbox.Secrets...)},
		{"index", indexText(sandbox)}, {"attempt", attemptText(sandbox)}, {"retry of", sandbox.RetryOf}, {"retried as", sandbox.RetriedAs},
		{"fork of", sandbox.Parent}, {"started from", sandbox.From}, {"snapshot", sandbox.Snapshot},
		{"cpu", limit(resources.CPU, limits.CPU)}, {"memory", limit(resources.Memory, limits.Memory)},
		{"disk", limit(resources.Disk, limits.Disk)}, {"pids", limit(resources.Pids, limits.Pids)},
		{"created", localTime(sandbox.CreatedAt)}, {"expires", localTime(sandbox.ExpiresAt)}, {"ended", localTime(sandbox.EndedAt)},
	}, describeUpkeep(sandbox)...)
}

func describeQueue(place *api.QueuePlace) string {
	if place == nil {
		return ""
	}
	return fmt.Sprintf("position %d, waiting for %s", place.Position, place.Waiting)
}

// nextStep says what lets a paused sandbox go on.
func nextStep(sandbox api.Sandbox) string {
	switch {
	case sandbox.State != api.Paused:
		return ""
	case sandbox.Reason == api.ReasonIdle:
		return "the next request resumes it"
	case sandbox.Reason == api.ReasonNoBudget:
		return "raise the budget, then `godel resume " + sandbox.ID + "`"
	}
	return "`godel resume " + sandbox.ID + "`"
}

func describeWork(work *api.Work) string {
	if work == nil {
		return ""
	}
	var text string
	switch until := localTime(work.KeptUntil); {
	case work.Removed:
		return "expired or discarded"
	case work.Pending:
		return "saved; git is reading it"
	case work.Error != "":
		text = "saved, but git could not read it: " + work.Error
	case !work.IsWorthKeeping():
		text = "no changes for git; its files are saved until " + until
	case until == "":
		text = "saved until it is pulled or discarded"
	default:
		text = "saved until " + until
	}
	if count := len(work.LeftOut) + work.MoreLeftOut; count > 0 {
		text += fmt.Sprintf(", %d left out by git", count)
	}
	if work.Pushed {
		text += ", pushed"
	} else if work.PushError != "" {
		text += ", not pushed: " + work.PushError
	}
	return text
}

func warnOfTrouble(sandbox api.Sandbox) {
	if sandbox.Error != nil {
		warn("%s: %s", sandbox.ID, sandbox.Error.Message)
	} else if sandbox.Work != nil && sandbox.Work.PushError != "" {
		warn("%s: the work is saved but was not pushed: %s", sandbox.ID, sandbox.Work.PushError)
	}
}

func rmCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "rm [ID…]", Short: "Stop sandboxes, keeping their work",
		Long:              "Stop sandboxes and wait until their files are saved. Their commands get SIGTERM, and SIGKILL after the grace.\nChanged work is kept until it is pulled or discarded, and other files for 7 days.",
		ValidArgsFunction: completeSandboxes(-1, false),
	}
	selector, grace := selectorFlags(command), api.DefaultGrace
	command.Flags().Var(durationValue(&grace), "grace", "how long commands get to end by themselves")
	force := command.Flags().BoolP("force", "f", false, "the same as --grace 0; the files are still saved")
	discard := command.Flags().Bool("discard", false, "delete the files and the work of the named sandboxes, which must have ended")
	command.MarkFlagsMutuallyExclusive("discard", "label")
	command.MarkFlagsMutuallyExclusive("discard", "team")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		if *force {
			grace = 0
		}
		sandboxes, err := chooseSandboxes(ctx, server, args, *selector)
		if err == nil && len(sandboxes) == 0 {
			hint("all that match have ended already")
		}
		for err == nil && len(sandboxes) > 0 {
			// The queue goes first, from its end, so that none of it starts in the room that the others leave.
			slices.Reverse(sandboxes)
			err = stopAll(ctx, server, idsOf(sandboxes), client.StopOptions{Grace: &grace, Discard: *discard})
			if err != nil || !slices.ContainsFunc(sandboxes, func(sandbox api.Sandbox) bool { return sandbox.RetriesLeft > 0 }) {
				break
			}
			// A task that failed meanwhile has a new attempt.
			sandboxes, err = server.List(ctx, *selector)
		}
		return err
	})
	return command
}

// stopAll asks for every stop before it waits for any, so that their graces run together.
func stopAll(ctx context.Context, server *client.Client, ids []string, options client.StopOptions) error {
	options.NoWait = true
	errs, retried := make([]error, len(ids)), make([]bool, len(ids))
	inParallel(ids, func(index int, id string) {
		sandbox, err := server.Stop(ctx, id, options)
		ids[index], errs[index], retried[index] = cmp.Or(sandbox.ID, id), err, sandbox.Unsaved()
	})
	inParallel(ids, func(index int, id string) {
		if errs[index] != nil {
			return
		}
		switch sandbox, err := server.WaitSaved(ctx, id); {
		case err != nil:
			errs[index] = err
		case retried[index] && sandbox.Unsaved():
			warn("%s: saving its work is being tried again; `godel get %[1]s` shows the outcome", id)
		case sandbox.Unsaved():
			errs[index] = fmt.Errorf("%s: %w", id, sandbox.Error)
		case sandbox.Error == nil:
			warnOfTrouble(sandbox)
		}
	})
	return errors.Join(errs...)
}

// Package cli is the godel command. It reaches a server only through package client.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/base/version"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// exitCode ends the program with that code and no further message.
type exitCode int

func (e exitCode) Error() string { return fmt.Sprint("exit code ", int(e)) }

// passesExitCode marks the commands whose exit code is that of a command in a sandbox.
var passesExitCode = map[string]string{"passes-exit-code": "yes"}

// Main runs a command line and returns its exit code.
func Main(args []string) int {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	// With SIGPIPE caught, a closed pipe is an error from Write, and the remote command can be ended.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	for _, ending := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		// Catching one that the caller ignores would undo nohup.
		if !signal.Ignored(ending) {
			signal.Notify(signals, ending)
		}
	}
	if !signal.Ignored(syscall.SIGHUP) {
		// A closed terminal can send two, its own and that of a shell or of ssh. The second is nobody's impatience.
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	go func() {
		received := <-signals
		// A second interrupt ends the program without cleaning up.
		signal.Stop(signals)
		cancel(exitCode(128 + received.(syscall.Signal)))
	}()

	root := rootCommand()
	root.SetArgs(args)
	ran, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	if errors.Is(err, syscall.EPIPE) {
		return 128 + int(syscall.SIGPIPE)
	}
	warn("%v", err)
	if len(ran.Annotations) > 0 {
		return api.ExitGodelFailed
	}
	return 1
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "godel",
		Short: "Run AI agents in isolated sandboxes",
		Long: `Godel runs commands and AI agents in isolated sandboxes, each on its own checkout of a git repository.

State is kept in $GODEL_HOME. GODEL_URL and GODEL_TOKEN point to another server.`,
		Example: `  godel init
  godel run -- npm test
  godel spawn -it --name fix --preset claude
  godel pull fix`,
		Version: version.String(), SilenceUsage: true, SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"A project:", []*cobra.Command{initCommand(), approveCommand(), buildCommand(), presetCommand()}},
		{"Sandboxes:", []*cobra.Command{runCommand(), spawnCommand(), adoptCommand(), waitCommand(), lsCommand(), getCommand(), topCommand(), pauseCommand(), resumeCommand(), ttlCommand(), retryCommand(), rmCommand()}},
		{"Inside a sandbox:", []*cobra.Command{execCommand(), shellCommand(), attachCommand(), psCommand(), killCommand(), sshCommand(), sshConfigCommand(), logsCommand(), cpCommand(), syncCommand(), diffCommand(), pullCommand()}},
		{"Snapshots and templates:", []*cobra.Command{snapshotCommand(), forkCommand(), restoreCommand(), templateCommand(), volumeCommand()}},
		{"Recursive agents:", []*cobra.Command{rlmCommand(), modelCommand()}},
		{"Network and secrets:", []*cobra.Command{allowCommand(), portCommand(), secretCommand()}},
		{"Teams and costs:", []*cobra.Command{teamCommand(), orgCommand(), applyCommand(), tokenCommand(), whoamiCommand(), priceCommand(), usageCommand(), auditCommand()}},
		{"Backends and nodes:", []*cobra.Command{migrateCommand(), rolloutCommand(), nodeCommand()}},
		{"The stack:", []*cobra.Command{upCommand(), restartCommand(), downCommand(), doctorCommand(), dfCommand(), pruneCommand(), webConsoleCommand(), envCommand(), eventsCommand(), mcpCommand(), versionCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	return root
}

// action is the body of a command that talks to a server.
type action func(ctx context.Context, server *client.Client, args []string) error

func connected(act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		server, err := client.FromEnvironment()
		if err != nil {
			return err
		}
		return act(cmd.Context(), server, args)
	}
}

// connectedOrUp starts the local stack if there is no server.
func connectedOrUp(act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := connected(act)(cmd, args)
		if !errors.Is(err, client.ErrNoStack) {
			return err
		}
		if err := ensureStack(cmd.Context()); err != nil {
			return err
		}
		hint("started the local stack; `godel down` stops it")
		return connected(act)(cmd, args)
	}
}

// argCount checks the number of arguments, with a message that shows the usage. A most of -1 is no limit.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || (most >= 0 && len(args) > most) {
			return usage(cmd)
		}
		return nil
	}
}

func usage(cmd *cobra.Command) error {
	return fmt.Errorf("usage: %s %s", cmd.Parent().CommandPath(), cmd.Use)
}

// commandGroup makes parent a mere name for its commands. Left alone, cobra answers a wrong one with success.
func commandGroup(parent *cobra.Command, commands ...*cobra.Command) *cobra.Command {
	parent.AddCommand(commands...)
	parent.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("unknown command %q; see `%s --help`", args[0], cmd.CommandPath())
		}
		return cmd.Help()
	}
	return parent
}

// flagsAfterFirst makes a command take flags on both sides of its first argument, and none from the
// name of the program on: in `exec ID grep -i x` the -i is grep's. Call it once RunE is set.
func flagsAfterFirst(command *cobra.Command, least int) {
	command.Flags().SetInterspersed(false)
	command.Args = argCount(1, -1)
	run := command.RunE
	command.RunE = func(cmd *cobra.Command, args []string) error {
		flags, first := cmd.Flags(), args[0]
		if err := flags.Parse(args[1:]); err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		if help, _ := flags.GetBool("help"); help {
			return cmd.Help()
		}
		args = append([]string{first}, flags.Args()...)
		if err := argCount(least, -1)(cmd, args); err != nil {
			return err
		}
		return run(cmd, args)
	}
}

// completeSandboxes completes the first most arguments, or all for -1, with names and ids.
func completeSandboxes(most int, ended bool) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		var ids []cobra.Completion
		if server, err := client.FromEnvironment(); err == nil && (most < 0 || len(args) < most) {
			sandboxes, _ := server.List(cmd.Context(), api.Selector{All: ended})
			for _, sandbox := range sandboxes {
				for _, word := range []string{sandbox.Name, sandbox.ID} {
					if word != "" && strings.HasPrefix(word, typed) {
						ids = append(ids, cobra.CompletionWithDesc(word, plain(string(sandbox.State)+" "+sandbox.Branch)))
					}
				}
			}
		}
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
}

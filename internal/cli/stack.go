package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func upCommand() *cobra.Command {
	return startingCommand(&cobra.Command{
		Use: "up [-- GODELD_FLAGS…]", Short: "Start the local stack in the background",
		Long: `Start godeld in the background and return when it serves. 'godeld --help' lists its flags.

A setting, whether a flag or a variable, is kept until it is given anew or reset.`,
		Example: "  godel up\n  godel up -- --warm-pool 32 --listen 127.0.0.1:7070\n  godel up --reset listen",
	}, up)
}

func restartCommand() *cobra.Command {
	return startingCommand(&cobra.Command{
		Use: "restart [-- GODELD_FLAGS…]", Short: "Restart the local stack, while its sandboxes run on",
		Long: `Start godeld anew: after an upgrade, for a new certificate, or to change a setting. Sandboxes and their
commands run on. If it does not start with the new settings, it is started with the old ones.`,
		Example: "  godel restart\n  godel restart -- --warm-pool 32\n  godel restart --reset warm-pool",
	}, restart)
}

// change is how a start differs from the last: the settings to forget, and flags for godeld.
type change struct{ reset, flags []string }

func startingCommand(command *cobra.Command, begin func(context.Context, home.Home, change) (home.Stack, error)) *cobra.Command {
	reset := command.Flags().StringSlice("reset", nil, "give the settings with these `names` their defaults again, or all")
	command.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
			return usage(cmd)
		}
		local, unlock, err := lockHome(cmd.Context())
		if err != nil {
			return err
		}
		defer unlock()
		stack, err := begin(cmd.Context(), local, change{*reset, args})
		if err != nil {
			return err
		}
		warn("up at %s", stack.URL)
		if settings, _ := local.Settings(); len(settings) > 0 {
			hint("settings that are kept: %s", strings.Join(settingNames(settings), ", "))
		}
		health, err := clientOf(stack).Health(cmd.Context())
		for _, node := range health.Nodes {
			if why := node.Capabilities.Missing[api.IsolationProcess]; why != "" {
				warn("sandboxes cannot be confined here: %s", why)
			}
		}
		return err
	}
	return command
}

// clientOf reaches the local stack whatever GODEL_URL says.
func clientOf(stack home.Stack) *client.Client {
	server := client.New(stack.URL, stack.Token)
	server.Trust(stack.Certificate)
	return server
}

// up returns the local stack, after starting it if need be.
func up(ctx context.Context, local home.Home, wanted change) (home.Stack, error) {
	if stack, running := local.Stack(); running {
		if len(wanted.reset)+len(wanted.flags) > 0 {
			return stack, errors.New("the stack is up already, so the flags were not used; give them to `godel restart`")
		}
		return stack, nil
	}
	settings, err := keptSettings(local, wanted.reset)
	if err != nil {
		return home.Stack{}, err
	}
	return start(ctx, local, append(settings, os.Environ()...), wanted.flags)
}

func restart(ctx context.Context, local home.Home, wanted change) (home.Stack, error) {
	settings, err := keptSettings(local, wanted.reset)
	if err != nil {
		return home.Stack{}, err
	}
	before, running := local.Stack()
	if running && !before.Whole {
		return before, errors.New("the services were started one by one; restart them the same way")
	}
	if running {
		if err := endDaemon(ctx, before); err != nil {
			return before, err
		}
	}
	stack, err := start(ctx, local, append(settings, os.Environ()...), wanted.flags)
	if err == nil || !running || ctx.Err() != nil {
		return stack, err
	}
	settings, again := local.Settings()
	if again == nil {
		others := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "GODEL_") })
		_, again = start(ctx, local, append(settings, others...), nil)
	}
	if again != nil {
		return stack, errors.Join(err, again)
	}
	return stack, fmt.Errorf("%wThe stack runs again, with the settings that it had", err)
}

// keptSettings are the last ones, without those that are reset.
func keptSettings(local home.Home, reset []string) ([]string, error) {
	if slices.Contains(reset, "all") {
		return nil, nil
	}
	settings, err := local.Settings()
	if err != nil {
		return nil, err
	}
	names := settingNames(settings)
	for _, name := range reset {
		place := slices.Index(names, strings.TrimLeft(name, "-"))
		if place < 0 {
			return nil, fmt.Errorf("--reset: %q is not one of the settings that are kept: %q", name, names)
		}
		settings[place] = ""
	}
	return slices.DeleteFunc(settings, func(setting string) bool { return setting == "" }), nil
}

// settingNames has warm-pool for GODEL_WARM_POOL=8. It leaves out the values, since some are passwords.
func settingNames(settings []string) (names []string) {
	for _, setting := range settings {
		variable, _, _ := strings.Cut(strings.TrimPrefix(setting, "GODEL_"), "=")
		names = append(names, strings.ReplaceAll(strings.ToLower(variable), "_", "-"))
	}
	return names
}

// startAsBefore is up, but where the services last ran one by one it goes on with their NATS.
func startAsBefore(ctx context.Context, local home.Home) (home.Stack, error) {
	if last, running := local.Stack(); !running && last.URL != "" && !last.Whole {
		return start(ctx, local, append(last.Settings, os.Environ()...), nil)
	}
	return up(ctx, local, change{})
}

// ensureStack starts the local stack if need be.
func ensureStack(ctx context.Context) error {
	local, unlock, err := lockHome(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	_, err = startAsBefore(ctx, local)
	return err
}

func lockHome(ctx context.Context) (local home.Home, unlock func(), err error) {
	local, err = home.Find()
	if err != nil {
		return local, nil, err
	}
	if err := local.Create(); err != nil {
		return local, nil, err
	}
	unlock, err = local.Lock(ctx, "launcher")
	return local, unlock, err
}

// Command godeld runs Godel's services.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/base/version"
	_ "godel.dev/godel/internal/daemon/cloudblob" // for --snapshot-store
	"godel.dev/godel/internal/daemon/stack"
	kata "godel.dev/godel/services/kata-driver"
	worktree "godel.dev/godel/services/worktree-driver"
)

func main() {
	ctx, _ := stack.NotifyContext()
	if err := command().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "godeld:", err)
		os.Exit(1)
	}
}

// onTheStack are the commands that work on the home's stack, and so have its settings unless they are given others.
var onTheStack = []string{"log-backup", "log-restore", "log-rebuild", "take-over", "halt"}

func command() *cobra.Command {
	var cloud e2bAccount
	var config stack.Config
	var pods kata.Config
	var fresh bool
	drivers := func() []stack.Service {
		drivers := append([]stack.Service{stack.Driver(worktree.Open)}, cloud.drivers()...)
		if wantsVMs(config) {
			drivers = append(drivers, stack.VMDriver(vmConfig(config).Open))
		}
		if wantsPods(pods) {
			drivers = append(drivers, kataDriver(pods))
		}
		return drivers
	}
	root := &cobra.Command{
		Use:   "godeld",
		Short: "Run Godel's services",
		Long: `Run all of Godel's services in one process, with NATS embedded, or one of them by name.

State is kept in $GODEL_HOME. Each flag can also be a variable: --warm-pool is GODEL_WARM_POOL.
The whole stack keeps its settings until they are given anew, or --fresh is.
Sandboxes outlive godeld and are adopted when it starts again; 'godel down' stops them too.`,
		Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := stack.ReadVariables(cmd.Root().LocalNonPersistentFlags()); err != nil {
				return err
			}
			if slices.Contains(onTheStack, cmd.Name()) || (!cmd.HasParent() && !fresh) {
				if err := stack.UseSavedSettings(!cmd.HasParent()); err != nil {
					return err
				}
			}
			if err := config.Complete(cmd.Root().PersistentFlags()); err != nil {
				return err
			}
			if cmd.Name() == kernelCommandName {
				return nil
			}
			// Relative paths are resolved by now, and the starter's folder must not stay busy.
			return os.Chdir("/")
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return stack.RunAll(cmd.Context(), config, drivers()...) },
	}
	root.Flags().BoolVar(&fresh, "fresh", false, "forget the settings that are kept, and have only those that are given now")
	cloud.Flags(root.PersistentFlags())
	config.Flags(root.PersistentFlags())
	pods.Flags(root.PersistentFlags())
	add := func(name, short string, run func(context.Context) error) *cobra.Command {
		command := &cobra.Command{
			Use: name, Short: short, Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error { return run(cmd.Context()) },
		}
		root.AddCommand(command)
		return command
	}
	alone := func(name, short string, service stack.Service) {
		add(name, short, func(ctx context.Context) error { return stack.RunOne(ctx, config, stack.Role(name), service) })
	}
	addDriver := func(name, short string, service func() stack.Service) {
		add(name, short, func(ctx context.Context) error { return stack.RunOne(ctx, config, stack.DriverRole, service()) })
	}
	alone("scheduler", "Run only the scheduler", stack.Scheduler)
	alone("billing", "Run only the billing service", stack.Billing)
	alone("snapshot", "Run only the snapshot service", stack.Snapshot)
	alone("health", "Run only the health service", stack.Health)
	alone("rollout", "Run only the rollout service", stack.Rollout)
	alone("audit", "Run only the audit service", stack.Audit)
	alone("rlm", "Run only the service of recursive agents", stack.RLM)
	root.AddCommand(rebuildCommand(&config))
	alone("gateway", "Run only the gateway", stack.Gateway)
	addDriver("worktree-driver", "Run only the worktree driver", func() stack.Service { return stack.Driver(worktree.Open) })
	addDriver("e2b-driver", "Run only the driver for E2B's cloud", cloud.driver)
	addDriver("microvm-driver", "Run only the microVM driver", func() stack.Service { return stack.VMDriver(vmConfig(config).Open) })
	addDriver("kata-driver", "Run only the driver for Kata Containers on Kubernetes", func() stack.Service { return kataDriver(pods) })
	root.AddCommand(kernelCommand(&config))
	root.AddCommand(backupCommands(&config)...)
	add("take-over", "Make this installation the owner of its blob folder and snapshot store", func(ctx context.Context) error {
		stores, err := stack.TakeOver(ctx, config)
		for _, store := range stores {
			fmt.Fprintf(os.Stderr, "%s is this installation's\n", store)
		}
		return err
	})
	add("halt", "End the sandboxes' processes and keep their files, while the stack is down", func(ctx context.Context) error {
		return stack.Halt(ctx, config, drivers()...)
	})
	var teams, logins []string
	natsConfig := add("nats-config", "Print the accounts for an external NATS server, passwords included", func(ctx context.Context) error {
		text, err := stack.NATSConfig(ctx, config, teams, logins)
		if err == nil {
			fmt.Print(text)
		}
		return err
	})
	natsConfig.Flags().StringSliceVar(&teams, "team", nil, "add an account for the team of this `name` ahead of its creation (repeatable)")
	natsConfig.Flags().Func("login", "a `file` for a service's --nats-login; with any, there is no shared login (repeatable)", func(path string) error {
		path, err := filepath.Abs(path)
		logins = append(logins, path)
		return err
	})
	add("probe", "Print as JSON what the drivers can do on this host", func(ctx context.Context) error { return probe(ctx, config) })
	return root
}

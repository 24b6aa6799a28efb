// Command godeld runs Godel's services.
package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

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

func command() *cobra.Command {
	var cloud e2bAccount
	var config stack.Config
	var pods kata.Config
	root := &cobra.Command{
		Use:   "godeld",
		Short: "Run Godel's services",
		Long: `Run all of Godel's services in one process, with NATS embedded, or one of them by name.

State is kept in $GODEL_HOME. Each flag can also be a variable: --warm-pool is GODEL_WARM_POOL.
Sandboxes outlive godeld and are adopted when it starts again; 'godel down' stops them too.`,
		Version: version.String(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := config.Complete(cmd.Root().PersistentFlags()); err != nil {
				return err
			}
			if cmd.Name() == kernelCommandName {
				return nil
			}
			// Relative paths are resolved by now, and the starter's folder must not stay busy.
			return os.Chdir("/")
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			drivers := append([]stack.Service{stack.Driver(worktree.Open)}, cloud.drivers()...)
			if wantsVMs(config) {
				drivers = append(drivers, stack.VMDriver(vmConfig(config).Open))
			}
			if wantsPods(pods) {
				drivers = append(drivers, kataDriver(pods))
			}
			return stack.RunAll(cmd.Context(), config, drivers...)
		},
	}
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
	alone := func(service stack.Service) func(context.Context) error {
		return func(ctx context.Context) error { return stack.RunOne(ctx, config, service) }
	}
	add("scheduler", "Run only the scheduler", alone(stack.Scheduler))
	add("billing", "Run only the billing service", alone(stack.Billing))
	add("snapshot", "Run only the snapshot service", alone(stack.Snapshot))
	add("health", "Run only the health service", alone(stack.Health))
	add("rollout", "Run only the rollout service", alone(stack.Rollout))
	add("audit", "Run only the audit service", alone(stack.Audit))
	add("rlm", "Run only the service of recursive agents", alone(stack.RLM))
	root.AddCommand(rebuildCommand(&config))
	add("gateway", "Run only the gateway", alone(stack.Gateway))
	add("worktree-driver", "Run only the worktree driver", alone(stack.Driver(worktree.Open)))
	add("e2b-driver", "Run only the driver for E2B's cloud", func(ctx context.Context) error { return stack.RunOne(ctx, config, cloud.driver()) })
	add("microvm-driver", "Run only the microVM driver", func(ctx context.Context) error {
		return stack.RunOne(ctx, config, stack.VMDriver(vmConfig(config).Open))
	})
	add("kata-driver", "Run only the driver for Kata Containers on Kubernetes", func(ctx context.Context) error {
		return stack.RunOne(ctx, config, kataDriver(pods))
	})
	root.AddCommand(kernelCommand(&config))
	root.AddCommand(backupCommands(&config)...)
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

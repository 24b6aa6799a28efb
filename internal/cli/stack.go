package cli

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func upCommand() *cobra.Command {
	return &cobra.Command{
		Use: "up [-- GODELD_FLAGS…]", Short: "Start the local stack in the background",
		Long: `Start godeld in the background and return when it serves. 'godeld --help' lists its flags.

Commands that start the stack by themselves, such as run, pull and down, use the settings that it
last had. Only 'godel up' sets them anew.`,
		Example: "  godel up\n  godel up -- --warm-pool 32 --listen 127.0.0.1:7070",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
				return usage(cmd)
			}
			stack, err := up(cmd.Context(), args)
			if err != nil {
				return err
			}
			warn("up at %s", stack.URL)
			health, err := clientOf(stack).Health(cmd.Context())
			for _, node := range health.Nodes {
				if why := node.Capabilities.Missing[api.IsolationProcess]; why != "" {
					warn("sandboxes cannot be confined here: %s", why)
				}
			}
			return err
		},
	}
}

// clientOf reaches the local stack whatever GODEL_URL says.
func clientOf(stack home.Stack) *client.Client {
	server := client.New(stack.URL, stack.Token)
	server.Trust(stack.Certificate)
	return server
}

// up returns the local stack, after starting it if need be.
func up(ctx context.Context, flags []string) (home.Stack, error) {
	local, unlock, err := lockHome(ctx)
	if err != nil {
		return home.Stack{}, err
	}
	defer unlock()
	if stack, running := local.Stack(); running {
		if len(flags) > 0 {
			return stack, errors.New("the stack is up already, so the flags were not used; run `godel down` first")
		}
		return stack, nil
	}
	return start(ctx, local, nil, flags)
}

// restartStack starts the local stack, if need be, with the settings that it last had. With another node
// name, bus or blob folder it would find neither its sandboxes nor their work.
func restartStack(ctx context.Context) error {
	local, unlock, err := lockHome(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if last, running := local.Stack(); !running {
		_, err = start(ctx, local, last.Settings, nil)
	}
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

func downCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "down", Short: "Stop the local stack and its sandboxes, keeping their work", Args: argCount(0, 0),
	}
	grace := api.DefaultGrace
	command.Flags().Var(durationValue(&grace), "grace", "how long commands get to end by themselves")
	command.RunE = func(cmd *cobra.Command, _ []string) error { return down(cmd.Context(), grace) }
	return command
}

func down(ctx context.Context, grace api.Duration) error {
	local, unlock, err := lockHome(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	stack, running := local.Stack()
	if !running {
		// Sandboxes outlive a godeld that was killed, and only a godeld can save their work.
		if left, _ := filepath.Glob(filepath.Join(local.NodeDir("*"), "driver", "instances", "*")); len(left) == 0 {
			return nil
		}
		if stack, err = start(ctx, local, stack.Settings, nil); err != nil {
			return err
		}
	}
	server := clientOf(stack)
	var stopErr error
	for {
		sandboxes, err := server.List(ctx, api.Selector{})
		if err != nil {
			return err
		}
		if len(sandboxes) == 0 {
			break
		}
		// The queue goes first, or it would start in the room that the others leave.
		var queued, others []string
		for _, sandbox := range sandboxes {
			if sandbox.State == api.Queued {
				queued = append(queued, sandbox.ID)
			} else {
				others = append(others, sandbox.ID)
			}
		}
		options := client.StopOptions{Grace: &grace}
		stopErr = errors.Join(stopErr, stopAll(ctx, server, queued, options), stopAll(ctx, server, others, options))
	}
	stopErr = errors.Join(stopErr, awaitPendingWork(ctx, server))
	if !stack.Whole {
		warn("the sandboxes are stopped; the services were started one by one, and still run")
		return stopErr
	}
	return errors.Join(stopErr, stack.Process.End(ctx, syscall.SIGTERM))
}

// awaitPendingWork returns when git has read the files of all sandboxes that have ended.
func awaitPendingWork(ctx context.Context, server *client.Client) error {
	sandboxes, err := server.List(ctx, api.Selector{All: true})
	for _, sandbox := range sandboxes {
		if err == nil && sandbox.Work != nil && sandbox.Work.Pending {
			_, err = server.Wait(ctx, sandbox.ID)
		}
	}
	return err
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// watchInterval is how often a command that shows progress asks for it.
const watchInterval = 250 * time.Millisecond

func nodeCommand() *cobra.Command {
	return commandGroup(&cobra.Command{Use: "node", Short: "List driver nodes, and empty them"}, nodeListCommand(), drainCommand(), undrainCommand())
}

func nodeListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List the nodes, with what keeps each from taking sandboxes", Args: argCount(0, 0)}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		health, err := server.Health(ctx)
		if err != nil {
			return err
		}
		sandboxes, err := server.List(ctx, api.Selector{})
		if err != nil {
			return err
		}
		return printList(health.Nodes, *asJSON, []string{"NAME", "BACKEND", "STATE", "SANDBOXES", "BREAKER", "PRESSURE"}, func(node api.Node) []string {
			return []string{node.Name, node.Backend, nodeState(node), strconv.Itoa(len(onNode(sandboxes, node.Name))), describeBreakers(health.Breakers, node.Backend), node.Pressure}
		})
	})
	return command
}

func nodeState(node api.Node) string {
	state := "up"
	if node.Lost {
		state = "lost"
	} else if node.Silent {
		state = "silent"
	}
	if node.Draining {
		state += ",draining"
	}
	return state
}

func describeBreakers(breakers []api.Breaker, backend string) string {
	var texts []string
	for _, breaker := range breakers {
		if breaker.Backend == backend {
			texts = append(texts, fmt.Sprintf("%s for %s", breaker.State, cmp.Or(breaker.Team, "all")))
		}
	}
	return cmp.Or(strings.Join(texts, ", "), string(api.BreakerClosed))
}

func onNode(sandboxes []api.Sandbox, node string) []api.Sandbox {
	return slices.DeleteFunc(slices.Clone(sandboxes), func(sandbox api.Sandbox) bool { return sandbox.Node != node })
}

func drainCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "drain NAME", Short: "Move a node's sandboxes to others, and give it no more",
		Long: `Give a node no more sandboxes, move its own to other nodes, and wait until it is empty. Jobs finish first.
The drain goes on if this command is interrupted, and holds over restarts of the node until 'godel node undrain'.`,
		Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	force := command.Flags().BoolP("force", "f", false, "end running commands; on a silent node, give up the sandboxes that cannot start elsewhere")
	noWait := command.Flags().Bool("no-wait", false, "return at once")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		before, err := server.List(ctx, api.Selector{})
		if err != nil {
			return err
		}
		if _, err := server.Drain(ctx, api.Drain{Node: args[0], Force: *force}); err != nil || *noWait {
			return err
		}
		return awaitEmpty(ctx, server, args[0], onNode(before, args[0]))
	})
	return command
}

// awaitEmpty fails when all that are left have been refused for good since they were as before.
func awaitEmpty(ctx context.Context, server *client.Client, node string, before []api.Sandbox) error {
	said := map[string]string{}
	say := func(key, text string) {
		if said[key] != text {
			said[key] = text
			warn("%s", text)
		}
	}
	tried := map[string]int{}
	for _, sandbox := range before {
		tried[sandbox.ID] = cmp.Or(sandbox.Migration, &api.Migration{}).Generation
	}
	for {
		sandboxes, err := server.List(ctx, api.Selector{})
		left := onNode(sandboxes, node)
		if err != nil || len(left) == 0 {
			return err
		}
		var jobs, stuck int
		for _, sandbox := range left {
			if sandbox.IsJob() {
				jobs++
			}
			if migration := sandbox.Migration; migration != nil && migration.Error != nil && migration.Generation > tried[sandbox.ID] {
				if say(sandbox.ID, sandbox.ID+": "+migration.Error.Message); !migration.Error.Retryable {
					stuck++
				}
			}
		}
		if stuck == len(left) {
			return errors.New("the node takes no more sandboxes, but those cannot leave it")
		}
		say("", fmt.Sprintf("%d left on %s, of which %d are jobs", len(left), node, jobs))
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(watchInterval):
		}
	}
}

func undrainCommand() *cobra.Command {
	return &cobra.Command{
		Use: "undrain NAME", Short: "Let a node take sandboxes again", Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connected(func(ctx context.Context, server *client.Client, args []string) error {
			_, err := server.Drain(ctx, api.Drain{Node: args[0], Undo: true})
			return err
		}),
	}
}

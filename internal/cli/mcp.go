package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/cli/mcp"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func mcpCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "mcp", Short: "Serve sandboxes as tools, by the Model Context Protocol on stdin and stdout", Args: argCount(0, 0),
		Long: `Serve sandboxes as tools to an MCP client, which starts this command.

It acts with an agent's token that it makes, and revokes at its end, unless GODEL_TOKEN is one already.
An agent sees only its own sandboxes, and reads only the repositories that its team was granted.`,
	}
	caps := client.Changes{}
	scope := api.NewToken{TTL: api.Duration(api.Retention)}
	capFlags(command.Flags(), caps)
	command.Flags().Lookup("max-sandboxes").Usage += " (default 20)"
	command.Flags().StringVar(&scope.Agent, "agent", "mcp", "the agent's `name`, under which it finds its sandboxes again")
	command.Flags().StringVar(&scope.Team, "team", "", "the team (default: your own)")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) (err error) {
		caller, err := server.Caller(ctx)
		if err = errors.Join(err, overlay(&scope, caps)); err != nil {
			return err
		}
		if caller.Agent && command.Flags().NFlag() == 0 {
			return mcp.Serve(ctx, server)
		}
		if scope.Team == "" && caller.Team == "" {
			scope.Team = api.DefaultTeam
		}
		token, err := createMCPToken(ctx, server, scope, caps["max_sandboxes"] == nil)
		if err != nil {
			return err
		}
		defer func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			_, revokeErr := server.RevokeToken(ctx, token.Token)
			err = errors.Join(err, revokeErr)
		}()
		agent := client.New(server.URL, token.Secret)
		agent.HTTP, agent.TraceParent = server.HTTP, server.TraceParent
		return mcp.Serve(ctx, agent)
	})
	return command
}

// createMCPToken lets the default cap give way to a lower one that was set above the caller.
func createMCPToken(ctx context.Context, server *client.Client, scope api.NewToken, useDefault bool) (api.Token, error) {
	if useDefault {
		capped := scope
		capped.MaxSandboxes = 20
		if token, err := server.CreateToken(ctx, capped); !api.HasCode(err, api.CodeForbidden) {
			return token, err
		}
	}
	return server.CreateToken(ctx, scope)
}

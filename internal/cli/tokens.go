package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func tokenCommand() *cobra.Command {
	return commandGroup(&cobra.Command{Use: "token", Short: "Create, list and revoke tokens"},
		tokenCreateCommand(), tokenLsCommand(), tokenRevokeCommand())
}

func tokenCreateCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "create [flags]", Short: "Create a token and print it",
		Long: `Create a token that is no wider than your own, and print it. It cannot be shown again, and ends
when yours does. The caps that are given become those of its user or agent, whose other caps stay.
'unlimited' lifts a cap, but not one that was set above you.`,
		Example: `  godel token create --team research --user lead --role admin
  GODEL_TOKEN=$(godel token create --agent reviewer --ttl 8h --max-sandboxes 5 --budget 20)`,
		Args: argCount(0, 0),
	}
	var request api.NewToken
	flags, changes := command.Flags(), client.Changes{}
	flags.StringVar(&request.Team, "team", "", "the team (default: your own)")
	organisationFlag(flags, field(changes, "organisation", "name", parseText), "span all the teams of this organisation")
	flags.StringVar(&request.User, "user", "", "the `name` of the user that it is for (default \"user\")")
	flags.StringVar(&request.Agent, "agent", "", "the `name` of the agent that it is for, which sees only its own sandboxes")
	flags.StringVar((*string)(&request.Role), "role", "", "the `role`: admin, member or viewer (default member)")
	flags.Var(durationValue(&request.TTL), "ttl", "end it after this long")
	flags.BoolVar(&request.Host, "host", false, "give a user of the team default the host grant: any --repo, --mount, --tool and --isolation none")
	capFlags(flags, changes)
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		if request.Agent == "" {
			request.User = cmp.Or(request.User, "user")
		}
		if err := overlay(&request, changes); err != nil {
			return err
		}
		token, err := server.CreateToken(ctx, request)
		if err != nil {
			return err
		}
		if request.Budget != 0 {
			// The token is made, so a failure here must not lose it.
			if team, _ := server.Team(ctx, token.Team); team.BudgetWarning != "" {
				warn("%s", team.BudgetWarning)
			}
		}
		if *asJSON {
			return printJSON(token)
		}
		warn("its id is %s", token.Token)
		_, err = fmt.Println(token.Secret)
		return err
	})
	return command
}

func tokenLsCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List tokens", Args: argCount(0, 0)}
	team, asJSON := command.Flags().String("team", "", "only this team's"), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		tokens, err := server.Tokens(ctx, *team)
		if err != nil {
			return err
		}
		header := []string{"ID", "ORGANISATION", "TEAM", "MEMBER", "ROLE", "STATE", "AGE", "EXPIRES", "PARENT", "HOST"}
		return printList(tokens, *asJSON, header, func(token api.Token) []string {
			return []string{
				token.Token, token.Organisation, token.Team, token.Member, string(token.Role), tokenState(token),
				age(token.CreatedAt), localTime(token.ExpiresAt), token.Parent, describeHost(token.Caller),
			}
		})
	})
	return command
}

func describeHost(caller api.Caller) string {
	if caller.Host {
		return "granted"
	}
	return ""
}

func tokenState(token api.Token) string {
	switch {
	case !token.RevokedAt.IsZero():
		return "revoked"
	case !token.ExpiresAt.IsZero() && time.Now().After(token.ExpiresAt):
		return "expired"
	}
	return "active"
}

func tokenRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke ID|TOKEN…", Aliases: []string{"rm"}, Short: "End tokens, and all that were made with them",
		Args: argCount(1, -1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: connectedOrUp(func(ctx context.Context, server *client.Client, args []string) (errs error) {
			for _, named := range args {
				id, err := tokenID(ctx, server, named)
				if err == nil {
					_, err = server.RevokeToken(ctx, id)
				}
				errs = errors.Join(errs, err)
			}
			return errs
		}),
	}
}

// tokenID keeps a token itself out of URLs and messages, by asking the server whose it is.
func tokenID(ctx context.Context, server *client.Client, named string) (string, error) {
	const shortestToken = 26
	if len(named) < shortestToken {
		return named, nil
	}
	bearer := &client.Client{URL: server.URL, Token: plain(named), HTTP: server.HTTP, Patience: server.Patience}
	caller, err := bearer.Caller(ctx)
	switch {
	case api.HasCode(err, api.CodeUnauthenticated):
		return "", errors.New("that token is unknown or has ended already; `godel token ls` lists the ids")
	case err == nil && caller.Token == "":
		return "", errors.New("that token cannot be revoked; `godel team set --rotate-credentials` replaces a team's service token")
	}
	return caller.Token, err
}

func whoamiCommand() *cobra.Command {
	command := &cobra.Command{Use: "whoami", Short: "Show who your token stands for", Args: argCount(0, 0)}
	asJSON := jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, _ []string) error {
		caller, err := server.Caller(ctx)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(caller)
		}
		kind := "user"
		if caller.Agent {
			kind = "agent"
		}
		return printFields([][]string{
			{kind, caller.Member}, {"role", string(caller.Role)}, {"team", cmp.Or(caller.Team, "(all)")},
			{"organisation", caller.Organisation}, {"host", describeHost(caller)}, {"token", caller.Token}, {"server", server.URL},
		})
	})
	return command
}

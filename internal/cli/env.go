package cli

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func envCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "env", Short: "Print the variables that clients need",
		Long: `Print export lines with the gateway's URL and a token, and for an admin the team's NATS credentials.
The E2B_ variables make E2B's SDKs and CLI use this server.
With --team the token is that team's service token, so the lines can be handed to the team.`,
		Example: `  eval "$(godel env)"`,
		Args:    argCount(0, 0),
	}
	team := command.Flags().String("team", "", "the team (default: your own)")
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		values, err := clientVariables(ctx, server, *team)
		if err != nil {
			return err
		}
		addE2B(values)
		if *asJSON {
			return printJSON(values)
		}
		for _, name := range []string{
			"GODEL_URL", "GODEL_TOKEN", "GODEL_TEAM", "GODEL_CA_FILE", "NATS_URL", "NATS_CA",
			"E2B_API_KEY", "E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL", "E2B_DOMAIN",
		} {
			if value, set := values[name]; set {
				fmt.Printf("export %s=%s\n", name, shellWords(value))
			}
		}
		return nil
	})
	return command
}

// addE2B points E2B's SDKs at the gateway. Any variable that is left out would lead them to E2B's cloud.
func addE2B(values map[string]string) {
	gateway := values["GODEL_URL"]
	values["E2B_API_KEY"] = "e2b_" + hex.EncodeToString([]byte(values["GODEL_TOKEN"]))
	values["E2B_API_URL"], values["E2B_VOLUME_API_URL"], values["E2B_SANDBOX_URL"] = gateway+"/e2b", gateway+"/e2b", gateway
	// The gateway names the real one with each sandbox.
	values["E2B_DOMAIN"] = "localhost"
}

func clientVariables(ctx context.Context, server *client.Client, team string) (map[string]string, error) {
	values := map[string]string{"GODEL_URL": server.URL, "GODEL_TOKEN": server.Token}
	if server.CAFile != "" {
		values["GODEL_CA_FILE"] = server.CAFile
	}
	access, err := server.BusAccess(ctx, team)
	if err == nil {
		if values["GODEL_TEAM"] = access.Team; access.NATSURL != "" {
			values["NATS_URL"] = access.NATSURL
		}
		if server.CAFile != "" && strings.HasPrefix(access.NATSURL, "tls://") {
			values["NATS_CA"] = server.CAFile
		}
		if team != "" && team != api.DefaultTeam {
			values["GODEL_TOKEN"] = access.Token
		}
		return values, nil
	}
	if !api.HasCode(err, api.CodeForbidden) {
		return nil, err
	}
	// Lines for one team must not carry a token that reaches others.
	caller, callerErr := server.Caller(ctx)
	if callerErr != nil || (team != "" && team != caller.Team) {
		return nil, cmp.Or(callerErr, err)
	}
	if caller.Team != "" {
		values["GODEL_TEAM"] = caller.Team
	}
	return values, nil
}

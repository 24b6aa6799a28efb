package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func secretCommand() *cobra.Command {
	return commandGroup(&cobra.Command{Use: "secret", Short: "Set, list and remove a team's secrets"},
		secretSetCommand(), secretListCommand(),
		removeCommand("secret", "NAME…", "Remove every version of secrets", (*client.Client).RemoveSecret), rotateKeyCommand())
}

func secretSetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set NAME", Short: "Store a secret's next version, from standard input",
		Long: `Store a secret's next version, from standard input. A value of one line loses its line ending.

With --host the value never enters a sandbox: --secret NAME gives it a placeholder in $NAME, which is
replaced in requests to those hosts. Without, --secret NAME is the file $NAME_FILE, and NAME:env a variable.`,
		Example: `  godel secret set ANTHROPIC_API_KEY --host api.anthropic.com < key.txt
  godel run --allow anthropic --secret ANTHROPIC_API_KEY -- my-agent`,
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 {
				return errors.New("give the value on standard input, since other users can see a program's arguments")
			}
			return argCount(1, 1)(cmd, args)
		},
	}
	var wanted api.SecretBinding
	command.Flags().StringSliceVar(&wanted.Hosts, "host", nil, "bind it to this `HOST[:PORT]` (repeatable; default: as the last version)")
	command.Flags().BoolVar(&wanted.PlainHTTP, "plain-http", false, "let it go to those hosts without TLS too")
	unbound := command.Flags().Bool("unbound", false, "bind it to no host, although the last version was")
	command.MarkFlagsMutuallyExclusive("host", "unbound")
	team, asJSON := teamFlag(command), jsonFlag(command)
	command.RunE = func(cmd *cobra.Command, args []string) error {
		if err := api.ValidateSecretName("name", args[0]); err != nil {
			return err
		}
		value, err := readSecret(args[0])
		if err != nil {
			return err
		}
		var binding *api.SecretBinding
		if len(wanted.Hosts) > 0 || wanted.PlainHTTP || *unbound {
			binding = &wanted
		}
		return connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
			secret, err := server.SetSecret(ctx, *team, args[0], value, binding)
			if err != nil {
				return err
			}
			return printCreated(secret, secret.Name, *asJSON)
		})(cmd, args)
	}
	return command
}

func readSecret(name string) ([]byte, error) {
	if isTerminal(os.Stdin) {
		fmt.Fprintf(os.Stderr, "The value of %s: ", name)
		defer fmt.Fprintln(os.Stderr)
		return term.ReadPassword(int(os.Stdin.Fd()))
	}
	value, err := io.ReadAll(io.LimitReader(os.Stdin, int64(api.MaxSecretSize)+8))
	// This is how echo and editors leave a key.
	line := bytes.TrimSuffix(bytes.TrimSuffix(bytes.TrimPrefix(value, []byte("\xef\xbb\xbf")), []byte("\n")), []byte("\r"))
	if !bytes.ContainsAny(line, "\n\x00") && utf8.Valid(line) {
		value = line
	}
	return value, err
}

func secretListCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List secrets, without their values", Args: argCount(0, 0)}
	team, asJSON := teamFlag(command), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		secrets, err := server.Secrets(ctx, *team)
		if err != nil {
			return err
		}
		return printList(secrets, *asJSON, []string{"NAME", "VERSION", "HOSTS", "AGE"}, func(secret api.Secret) []string {
			return []string{secret.Name, strconv.Itoa(secret.Version), strings.Join(secret.Hosts, ","), age(secret.CreatedAt)}
		})
	})
	return command
}

func rotateKeyCommand() *cobra.Command {
	command := &cobra.Command{Use: "rotate-key", Short: "Encrypt every team's secrets with a new key", Args: argCount(0, 0)}
	stage := command.Flags().Bool("stage", false, "only add the key to the keyring, so that it can first be copied to other hosts")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		rotation, err := server.RotateKey(ctx, *stage)
		switch {
		case err != nil:
		case *stage:
			fmt.Println("the keyring has a new key; copy it to the other hosts, and then rotate")
		default:
			fmt.Println(rotation.Secrets, "secrets have the new key")
		}
		return err
	})
	return command
}

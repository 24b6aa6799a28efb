package cli

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"unicode"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/cli/sshd"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const defaultSSHDomain = "godel"

// sshSettings are OpenSSH's for a host that is a `godel ssh --stdio`. That is a child of ssh itself, so a
// host key would prove nothing, and it has the gateway's token, so the user needs no key either.
var sshSettings = []string{
	"User " + sshd.DefaultUser, "StrictHostKeyChecking no", "UserKnownHostsFile /dev/null", "GlobalKnownHostsFile /dev/null",
	"CheckHostIP no", "UpdateHostKeys no", "LogLevel ERROR",
	// The fastest of the ciphers that both sides have.
	"Ciphers aes128-gcm@openssh.com,aes128-ctr",
}

func sshCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "ssh ID [SSH_FLAGS…] [CMD…]", Short: "Run OpenSSH's ssh on a sandbox",
		Long: `Run ssh on a sandbox, through the gateway. The sandbox needs no sshd, and you need no keys.
A shell or a command starts in /workspace. 'godel ssh-config' sets up ssh, scp, rsync and editors.`,
		Example: "  godel ssh fix\n  godel ssh root@fix apt-get update\n  godel ssh fix -N -L 3000:localhost:3000",
		Args:    argCount(1, -1), Annotations: passesExitCode, ValidArgsFunction: completeSandboxes(1, false),
	}
	flags := command.Flags()
	flags.SetInterspersed(false)
	stdio := flags.Bool("stdio", false, "be the sandbox's SSH server on the standard streams, as a ProxyCommand")
	tokenFile := tokenFileFlag(command)
	command.RunE = func(cmd *cobra.Command, args []string) error {
		if *tokenFile != "" {
			token, err := os.ReadFile(*tokenFile)
			if err != nil {
				return fmt.Errorf("--token-file: %w", err)
			}
			_ = os.Setenv("GODEL_TOKEN", strings.TrimSpace(strings.TrimPrefix(string(token), "\uFEFF")))
		}
		if *stdio {
			return connected(serveSSH)(cmd, args)
		}
		return connected(runSSH)(cmd, args)
	}
	return command
}

func tokenFileFlag(command *cobra.Command) *string {
	return command.Flags().String("token-file", "", "read the token from this `file`, for programs that do not have GODEL_TOKEN")
}

// sshTarget finds the sandbox before ssh hears of it, which would say only that the connection was closed.
func sshTarget(ctx context.Context, server *client.Client, id string) (api.Sandbox, error) {
	sandbox, err := awaitUsable(ctx, server, id)
	if err == nil && sandbox.State.Ended() {
		err = fmt.Errorf("sandbox %s has ended (%s); `godel spawn --from %s` starts another with its files", id, sandbox.Reason, sandbox.ID)
	}
	return sandbox, err
}

func serveSSH(ctx context.Context, server *client.Client, args []string) error {
	id, domain, _ := strings.Cut(args[0], ".")
	sandbox, err := sshTarget(ctx, server, id)
	if err != nil {
		return err
	}
	// Only `godel ssh` names a host without a domain.
	return sshd.Serve(ctx, os.Stdin, os.Stdout, sshd.Config{Client: server, Sandbox: sandbox.ID, InWorkspace: domain == ""})
}

// runSSH returns only if ssh cannot be started.
func runSSH(ctx context.Context, server *client.Client, args []string) error {
	program, err := exec.LookPath("ssh")
	if err != nil {
		return fmt.Errorf("ssh is not on the PATH; install OpenSSH's client, or use `godel shell %s`", args[0])
	}
	user, id := sshd.DefaultUser, args[0]
	if before, after, found := strings.Cut(id, "@"); found {
		user, id = before, after
	}
	sandbox, err := sshTarget(ctx, server, id)
	if err != nil {
		return err
	}
	proxy, err := proxyCommand(nil, nil)
	if err != nil {
		return err
	}
	// The user's own settings for every host, such as a jump host or a RemoteCommand, are not meant for this one.
	words := []string{"ssh", "-F", os.DevNull, "-l", user}
	for _, setting := range append(sshSettings, proxy) {
		words = append(words, "-o", setting)
	}
	return syscall.Exec(program, slices.Concat(words, []string{sandbox.ID}, args[1:]), os.Environ())
}

// proxyCommand is the setting that starts this program with further variables and flags.
func proxyCommand(variables, flags []string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	// A link on the PATH stays when an upgrade moves what it leads to.
	if found, err := exec.LookPath(os.Args[0]); err == nil && filepath.IsAbs(found) {
		if target, _ := filepath.EvalSymlinks(found); target == self {
			self = found
		}
	}
	if len(variables) > 0 {
		variables = append([]string{"env"}, variables...)
	}
	line := shellWords(slices.Concat(variables, []string{self, "ssh", "--stdio"}, flags)...)
	if strings.ContainsFunc(line, unicode.IsControl) {
		return "", fmt.Errorf("ssh's settings cannot hold a line break or another control character, as in %q", line)
	}
	return "ProxyCommand " + strings.ReplaceAll(line, "%", "%%") + " '%h'", nil
}

func sshConfigCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "ssh-config", Short: "Print the settings with which ssh, scp, rsync and editors reach sandboxes",
		Long: `Print a block for ~/.ssh/config, after which NAME.godel or ID.godel is a host for every sandbox.
It keeps GODEL_HOME, or GODEL_URL and GODEL_CA_FILE, as they are now. It never holds a token.`,
		Example: "  godel ssh-config >> ~/.ssh/config\n  scp notes.md fix.godel:/workspace/\n  code --remote ssh-remote+fix.godel /workspace",
		Args:    argCount(0, 0),
	}
	domain := command.Flags().String("domain", defaultSSHDomain, "the end of the hosts' `name`s; give each server its own")
	tokenFile := tokenFileFlag(command)
	command.RunE = func(*cobra.Command, []string) error {
		if slices.ContainsFunc(strings.Split(*domain, "."), func(label string) bool { return !api.IsName(label) }) {
			return fmt.Errorf("--domain: %q must be lower-case letters, digits, dashes and dots", *domain)
		}
		var flags []string
		if *tokenFile != "" {
			flags = []string{"--token-file", absolute(*tokenFile)}
		} else if os.Getenv("GODEL_URL") != "" {
			hint("ssh will take the token from GODEL_TOKEN; for an editor that does not have it, add --token-file")
		}
		proxy, err := proxyCommand(serverVariables(), flags)
		if err != nil {
			return err
		}
		// The file that this is added to may not end in a line break.
		_, err = fmt.Printf("\nHost *.%s\n  %s\n", *domain, strings.Join(append([]string{proxy}, sshSettings...), "\n  "))
		return err
	}
	return command
}

// serverVariables choose the present server for a program that is started from a desktop, without them.
func serverVariables() []string {
	switch url, authority, home := os.Getenv("GODEL_URL"), os.Getenv("GODEL_CA_FILE"), os.Getenv("GODEL_HOME"); {
	case url != "" && authority != "":
		return []string{"GODEL_URL=" + url, "GODEL_CA_FILE=" + absolute(authority)}
	case url != "":
		return []string{"GODEL_URL=" + url}
	case home != "":
		return []string{"GODEL_URL=", "GODEL_HOME=" + absolute(home)}
	}
	return nil
}

// absolute returns the path as it is if there is no working folder.
func absolute(path string) string {
	if resolved, err := filepath.Abs(path); err == nil {
		return resolved
	}
	return path
}

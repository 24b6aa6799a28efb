package gitauth

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// sshDefaults follow the server's own settings, because for ssh the first value wins.
const sshDefaults = `Match all
User git
BatchMode yes
PreferredAuthentications publickey
IdentityAgent none
IdentityFile none
StrictHostKeyChecking accept-new
UpdateHostKeys no
CheckHostIP no
LogLevel ERROR
ConnectTimeout 30
ServerAliveInterval 30
`

var sshEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "%", "%%")

// withSSH replaces the user's ssh configuration, which could add keys or lead to another host.
func (l Login) withSSH(ctx context.Context, runner git.Runner, dir string) (git.Runner, error) {
	var config strings.Builder
	var usersHosts string
	if home, err := os.UserHomeDir(); err == nil {
		usersHosts = filepath.Join(home, ".ssh", "known_hosts")
	}
	if l.Server.Scheme == "ssh" {
		// The agent's socket is named after the port, so ssh finds none for any other.
		fmt.Fprintf(&config, "Match host %s\nIdentityAgent \"%s/%%p\"\n", l.Server.Host, sshEscaper.Replace(dir))
		// What the user knows overrules what was once accepted.
		if l.Server.isListedIn(ctx, usersHosts) {
			fmt.Fprintf(&config, "StrictHostKeyChecking yes\nUserKnownHostsFile \"%s\"\n", sshEscaper.Replace(usersHosts))
		}
	}
	// New keys go to the first file.
	fmt.Fprintf(&config, "%sUserKnownHostsFile \"%s\"", sshDefaults, sshEscaper.Replace(l.KnownHosts))
	if usersHosts != "" {
		fmt.Fprintf(&config, " \"%s\"", sshEscaper.Replace(usersHosts))
	}
	path := filepath.Join(dir, "config")
	runner = runner.WithEnv(`GIT_SSH_COMMAND=ssh -F "$GODEL_SSH_CONFIG" -o ControlPath=none`, "GIT_SSH_VARIANT=ssh", "GODEL_SSH_CONFIG="+path)
	// git-lfs leaves a folder for a shared connection behind, even if it has none.
	runner = runner.WithEnv("TMPDIR="+dir, "XDG_RUNTIME_DIR="+dir)
	return runner, os.WriteFile(path, []byte(config.String()+"\n"), 0o600)
}

func (s Server) isListedIn(ctx context.Context, knownHosts string) bool {
	name := s.Host
	if s.port() != defaultPorts["ssh"] {
		name = "[" + s.Host + "]:" + s.port()
	}
	return git.Exists(knownHosts) && exec.CommandContext(ctx, "ssh-keygen", "-F", name, "-f", knownHosts).Run() == nil
}

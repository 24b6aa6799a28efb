package gitauth

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// Login says how git may identify itself.
type Login struct {
	Server Server
	// Secret must suit Server. With nil, git is anonymous.
	Secret *Secret
	// KnownHosts is a file that takes the first key seen of an SSH host that the user's own
	// known_hosts does not list.
	KnownHosts string
}

// withheld are variables that hold the user's credentials, or that would have a token logged.
var withheld = []string{
	"GIT_ASKPASS", "SSH_ASKPASS", "SSH_AUTH_SOCK", "GIT_SSH", "GIT_SSL_CERT", "GIT_SSL_KEY", "NETRC",
	"GIT_CURL_VERBOSE", "GIT_TRACE_CURL", "GIT_TRACE_REDACT", "GIT_TRACE2_ENV_VARS", "LFS_DEBUG_HTTP",
}

// networkSettings matches the user's settings that still apply: how to reach and trust a server.
const networkSettings = `^(http\.(.*\.)?(proxy.*|sslca(info|path)|ssl(verify|backend|version|cipherlist)|pinnedpubkey|version|postbuffer|lowspeed.*)|protocol\.(.*\.)?allow)$`

// tokenHelper falls silent once the token is refused, because git-lfs would ask again for ever.
// The variables' names avoid "GIT_", as git-lfs writes those that have it into its crash logs.
const tokenHelper = `!f() { case $1 in ` +
	`get) test -e "$GODEL_REPO_REFUSED" || printf 'username=%s\npassword=%s\n' "$GODEL_REPO_USER" "$GODEL_REPO_TOKEN";; ` +
	`erase) : >"$GODEL_REPO_REFUSED";; esac; }; f`

// Run calls use with a copy of runner that is logged in until use returns. With a token, the URL
// that git gets must name no user, or git would log in before the server asks.
func (l Login) Run(ctx context.Context, runner git.Runner, use func(git.Runner) error) error {
	runner, err := anonymous(ctx, runner)
	if err != nil {
		return err
	}
	dir, err := privateDir()
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// Any repository's .lfsconfig can name an SSH server, so ssh is always set up.
	if runner, err = l.withSSH(ctx, runner, dir); err != nil {
		return err
	}
	switch {
	case l.Secret == nil:
	case l.Secret.key != nil:
		stop, err := serveKey(filepath.Join(dir, l.Server.port()), l.Secret.key)
		if err != nil {
			return err
		}
		defer stop()
	default:
		scope := l.Server.Scheme + "://" + net.JoinHostPort(l.Server.Host, l.Server.port())
		// Git moves to another address only on its first request, before it has the token, and then
		// asks the helpers of that address.
		runner = runner.WithConfig("credential."+scope+".helper="+tokenHelper, "http.followRedirects=initial").WithEnv(
			"GODEL_REPO_USER="+l.Secret.userAt(l.Server), "GODEL_REPO_TOKEN="+l.Secret.token, "GODEL_REPO_REFUSED="+filepath.Join(dir, "refused"))
	}
	return use(runner)
}

// anonymous hides the user's home and configuration, with their helpers, headers, cookies,
// .netrc and rewritten URLs.
func anonymous(ctx context.Context, runner git.Runner) (git.Runner, error) {
	listing, err := runner.Output(ctx, "config", "--null", "--get-regexp", networkSettings)
	if err != nil && !git.ExitedWith(err, 1) {
		return runner, err
	}
	home, _ := os.UserHomeDir()
	for setting := range strings.FieldsFuncSeq(listing, func(r rune) bool { return r == 0 }) {
		key, value, hasValue := strings.Cut(setting, "\n")
		if !hasValue {
			value = "true"
		} else if path, ok := strings.CutPrefix(value, "~/"); ok {
			value = filepath.Join(home, path)
		}
		// A proxy's URL may hold a password.
		runner = runner.WithSecretConfig([2]string{key, value})
	}
	runner.Isolated, runner.Unset = true, slices.Concat(runner.Unset, withheld)
	return runner.WithConfig("http.emptyAuth=false"), nil
}

// privateDir makes a folder whose path leaves room for a socket's name.
func privateDir() (string, error) {
	const longestParent = 64
	parent := os.TempDir()
	if len(parent) > longestParent || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, "godel-login-")
}

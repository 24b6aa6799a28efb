package gitcache

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// remoteName is unusual, so that the user's configuration has nothing to add to it.
const remoteName = "godel-source"

// refused is what git, git-lfs and ssh say when they are not let in.
var refused = regexp.MustCompile(`Authentication failed|could not read (Username|Password)|returned error: 40[13]|Permission denied \(|Git credentials for .* not found`)

// connect calls use with a runner that talks to from as remoteName, through the user's proxies.
// It logs in with from's credential, or if there is none with the user's own.
func (r *repository) connect(ctx context.Context, s scratch, from origin, use func(git.Runner) error) error {
	runner := s.Runner().WithConfig("protocol.version=2", "protocol.ext.allow=never", "gc.auto=0", "maintenance.auto=false")
	runner.Tethered = !api.IsLocalRepo(from.address)
	if from.indirect {
		runner = runner.WithEnv("GIT_PROTOCOL_FROM_USER=0")
	}
	at := func(runner git.Runner, address string) error {
		return use(runner.WithConfig("remote." + remoteName + ".url=" + address))
	}
	if from.credential == nil {
		err := at(runner, from.address)
		if wasRefused(err) {
			return fmt.Errorf("%w; a private repository needs --repo-secret", err)
		}
		return err
	}
	if api.IsLocalRepo(from.address) {
		return at(runner.WithConfig("credential.helper="), from.address)
	}
	login := from.login
	login.KnownHosts = r.cache.knownHosts
	return from.explain(login.Run(ctx, runner, func(runner git.Runner) error {
		if login.Secret == nil {
			return at(runner, from.address)
		}
		return at(runner, from.public)
	}))
}

func wasRefused(err error) bool {
	failure, failed := errors.AsType[*git.Error](err)
	return failed && refused.MatchString(failure.Stderr)
}

// explain adds what part o's credential had in a failure.
func (o origin) explain(err error) error {
	switch {
	case !wasRefused(err):
		return err
	case o.withheld != nil:
		return fmt.Errorf("%s: %w", api.AsError(o.withheld).Message, err)
	}
	return fmt.Errorf("access was refused, with the secret %s for %s: %w", o.credential.name, o.login.Server, err)
}

package guest

import (
	"fmt"
	"os"
	"syscall"

	"godel.dev/godel/internal/base/account"
	"godel.dev/godel/pkg/api"
)

// runAs works out who a command is to run as, which for "" is the guest's own user with the groups that it has
// been added to. It returns the variables that name another.
func (g *guest) runAs(cmd *command, setting string) (map[string]string, error) {
	if setting == "" {
		if g.users && !cmd.tool {
			if own, _ := account.Local().Resolve(fmt.Sprint(os.Getuid(), ":", os.Getgid())); own.Groups != nil {
				cmd.credential = credentialOf(own)
			}
		}
		return nil, nil
	}
	// Until then /etc has only a few users.
	if g.users {
		if err := g.network.openSystem(); err != nil {
			return nil, err
		}
	}
	user, err := account.Local().Resolve(setting)
	switch {
	case err != nil:
		return nil, api.Invalidf("user", "the sandbox's %v", err)
	case !g.users && (user.UID != os.Getuid() || user.GID != os.Getgid()):
		return nil, api.FieldErrorf(api.CodeUnsupported, "user", "this sandbox has no user but %d:%d; `godel doctor` says which nodes have more", os.Getuid(), os.Getgid())
	case !g.users:
		return nil, nil
	}
	cmd.credential, cmd.foreign = credentialOf(user), user.UID != os.Getuid()
	if !cmd.foreign {
		return nil, nil
	}
	return user.Variables(), nil
}

func credentialOf(user account.User) *syscall.Credential {
	return &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID), Groups: user.Groups}
}

// giveTo lets another user open the streams again by name, as /dev/stdout or the terminal's.
func (s *stdio) giveTo(user *syscall.Credential) (err error) {
	for _, file := range s.theirs[1:] {
		if err = file.Chown(int(user.Uid), -1); err != nil {
			return api.Invalidf("user", "a sandbox has the ids from 0 to 65535, and not %d", user.Uid)
		}
	}
	// This fails for /dev/null, which is everybody's.
	_ = s.theirs[0].Chown(int(user.Uid), -1)
	return nil
}

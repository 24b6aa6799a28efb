package e2b

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

const defaultUser = "user"

// account is one of E2B's users. A sandbox has one real account, so they differ in name and home only.
type account struct{ name, home, workdir string }

func homeOf(user string) string {
	if user == "root" {
		return "/root"
	}
	return "/home/" + defaultUser
}

func (s *sandbox) accountOf(user string) (account, error) {
	own := cmp.Or(s.note.User, defaultUser)
	if user = cmp.Or(user, own); !slices.Contains([]string{own, defaultUser, "root"}, user) {
		return account{}, api.Errorf(api.CodeUnauthenticated, "there is no user %.80q; the users are user and root", user)
	}
	if !s.ours {
		return account{home: api.Workspace, workdir: api.Workspace}, nil
	}
	return account{name: user, home: homeOf(user), workdir: cmp.Or(s.note.Workdir, homeOf(user))}, nil
}

func (a account) resolve(name string) string {
	switch {
	case name == "":
		return a.workdir
	case name == "~" || strings.HasPrefix(name, "~/"):
		return path.Join(a.home, name[1:])
	case path.IsAbs(name):
		return path.Clean(name)
	}
	return path.Join(a.home, name)
}

// variables are those that envd adds to every command's.
func (a account) variables(s *sandbox) map[string]string {
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": s.publicID, "E2B_TEMPLATE_ID": s.template()}
	if a.name != "" {
		env["HOME"], env["USER"], env["LOGNAME"] = a.home, a.name, a.name
	}
	maps.Copy(env, s.note.Identity)
	return env
}

func (a account) command(s *sandbox, config e2bwire.ProcessConfig) api.Exec {
	command := api.Exec{Command: append([]string{config.Cmd}, config.Args...), Env: a.variables(s), Workdir: a.resolve(config.Cwd)}
	// With this a shell keeps the name by which it came to a folder.
	command.Env["PWD"] = command.Workdir
	maps.Copy(command.Env, config.Envs)
	return command
}

package cli

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// spawnFlags are the flags that run, spawn and adopt share.
type spawnFlags struct {
	request  api.Spawn
	options  client.SpawnOptions
	preset   string
	envFiles []string
	// defaultCommand, if set, is asked when nothing else names a command.
	defaultCommand func() ([]string, error)
}

func addSpawnFlags(command *cobra.Command) *spawnFlags {
	var f spawnFlags
	flags, request := command.Flags(), &f.request
	flags.SortFlags = false
	// What follows the program's name is the program's.
	flags.SetInterspersed(false)
	flags.StringVar(&request.Name, "name", "", "a `name` that works wherever its id does")
	flags.StringVar(&f.preset, "preset", "", "set it up for the coding agent with this `name`; see 'godel preset ls'")
	flags.StringVar(&request.Repo, "repo", "", "check out this `path or URL` as /workspace")
	flags.StringVar(&request.Ref, "ref", "", "the branch, tag or commit to start from (default: the files on disk, or HEAD of a URL)")
	flags.StringVar(&request.Branch, "branch", "", "the sandbox's own branch (default godel/ID)")
	flags.BoolVar(&request.Dirty, "dirty", false, "count your uncommitted changes as the sandbox's work")
	flags.BoolVar(&request.Push, "push", false, "push the branch to the repository at the end")
	flags.StringVar(&request.RepoSecret, "repo-secret", "", "fetch and push with the token or SSH key in this `secret`, which the sandbox never has")
	flags.StringSliceVar(&request.Allow, "allow", nil, "a network `rule`: "+ruleHelp)
	flags.StringSliceVar(&request.Secret, "secret", nil, "give it the team's secret `NAME[:file|:env]`")
	flags.StringArrayVar(&request.Mount, "mount", nil, "show a host `PATH[:INSIDE]`, read-only")
	flags.StringArrayVar(&request.Tool, "tool", nil, "show the host's program with this `name`, and its interpreter")
	flags.StringArrayVar(&request.Copy, "copy", nil, "copy in a host `PATH[:INSIDE]`, such as a file that git ignores")
	flags.StringArrayVarP(&request.Volume, "volume", "v", nil, "show the team's volume `NAME:INSIDE[:ro]`")
	envFlag(flags, &request.Env)
	flags.StringArrayVar(&f.envFiles, "env-file", nil, "set the variables in this .env `file`; -e wins")
	labelFlag(flags, &request.Label)
	resourceFlags(flags, &request.Resources)
	flags.Var(durationValue(&request.TTL), "ttl", "stop the sandbox after this long")
	flags.StringVar((*string)(&request.OnExpiry), "on-expiry", "", "what the end of the TTL does: stop or pause (default stop)")
	flags.Var(durationValue(&request.IdleTimeout), "idle-timeout", "pause it after this long unused; the next request resumes it")
	flags.Var(durationValue(&request.Timeout), "timeout", "end the command after this long: SIGTERM, and SIGKILL 30 s later")
	flags.StringVarP(&request.Workdir, "workdir", "w", "", "run the command in this `folder`")
	flags.StringVar((*string)(&request.Isolation), "isolation", "", "the lowest `level` that will do: none, process or vm (default process)")
	flags.StringVar(&request.Backend, "backend", "", "use only this backend (default: the first of the team's chain that works)")
	upkeepFlags(flags, &request.Upkeep)
	flags.StringVar(&request.Template, "template", "", "the template's `NAME[:VERSION]` (default: the host's system folders)")
	flags.StringVar(&request.From, "from", "", "start from this `snapshot`, or from the files of an ended sandbox")
	flags.BoolVar(&request.FilesOnly, "files-only", false, "leave out that snapshot's memory")
	flags.BoolVar(&request.Ephemeral, "ephemeral", false, "save none of its files at its end")
	flags.StringVar(&f.options.Team, "team", "", "the team (default: your own)")
	flags.IntVar(&request.Priority, "priority", 0, "its rank in the team's queue, highest first")
	flags.BoolVar(&request.NoQueue, "no-queue", false, "fail instead of waiting for room in a quota")
	flags.StringVar(&request.User, "user", "", "another `name` for the sandbox's account, whose home is then /home/NAME too")
	flags.BoolVar(&request.Nested, "nested", false, "let commands make sandboxes of their own, as bubblewrap, Chromium and podman do")
	flags.StringVar(&f.options.Key, "key", "", "an idempotency key: a repeat within 24 hours gets the first sandbox")
	levels := []string{string(api.IsolationNone), string(api.IsolationProcess), string(api.IsolationVM)}
	_ = command.RegisterFlagCompletionFunc("isolation", cobra.FixedCompletions(levels, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("preset", completePresets)
	return &f
}

// spawn completes the request with what only the caller's machine knows, and sends it.
func (f *spawnFlags) spawn(ctx context.Context, server *client.Client, command []string) (api.Sandbox, error) {
	request := f.request
	if len(command) > 0 {
		request.Command = command
	}
	var err error
	if request.Repo, err = absoluteRepo(request.Repo); err != nil {
		return api.Sandbox{}, err
	}
	if err := checkVolumes(request.Volume, request.Repo); err != nil {
		return api.Sandbox{}, err
	}
	fromFiles, err := readEnvFiles(f.envFiles)
	if err != nil {
		return api.Sandbox{}, err
	}
	request.Env = withDefaults(request.Env, fromFiles)
	if request.Copy, err = absoluteCopies(request.Copy, request.Repo); err != nil {
		return api.Sandbox{}, err
	}
	if f.preset != "" {
		if err := applyPreset(ctx, server, f.options.Team, f.preset, &request); err != nil {
			return api.Sandbox{}, err
		}
	}
	if len(request.Command) == 0 && f.defaultCommand != nil {
		if request.Command, err = f.defaultCommand(); err != nil {
			return api.Sandbox{}, err
		}
	}
	if filepath.IsAbs(request.Repo) {
		request.WorkTree = request.Ref == "" && !request.Dirty
		if len(request.Command) > 0 {
			request.Workdir = cmp.Or(request.Workdir, subfolderOf(request.Repo))
		}
	}
	if request.Mount, err = absoluteMounts(request.Mount); err != nil {
		return api.Sandbox{}, err
	}
	if request.Tool, err = locateTools(request.Tool); err != nil {
		return api.Sandbox{}, err
	}
	request.GitName, request.GitEmail = gitIdentity(ctx, request.Repo)
	if ctx.Err() != nil {
		return api.Sandbox{}, ctx.Err()
	}
	// Once the request is on its way there is a sandbox to clean up, so its id must come back.
	sandbox, err := server.Spawn(context.WithoutCancel(ctx), request, f.options)
	warnOfStart(sandbox)
	return sandbox, err
}

func absoluteRepo(repo string) (string, error) {
	if _, err := os.Stat(repo); repo == "" || (err != nil && api.IsRepoURL(repo)) {
		return repo, nil
	}
	return filepath.Abs(repo)
}

// subfolderOf returns the way from the top of a work tree to a folder in it, or "".
func subfolderOf(dir string) string {
	dir, err := filepath.EvalSymlinks(dir)
	for top := dir; err == nil && top != "/" && filepath.Base(top) != ".git"; top = filepath.Dir(top) {
		if layout, found := git.Locate(top); found && layout.WorkTree != "" {
			return strings.TrimPrefix(dir[len(top):], "/")
		} else if found {
			break
		}
	}
	return ""
}

func absoluteMounts(mounts []string) (absolute []string, err error) {
	for _, mount := range mounts {
		host, inside := api.SplitMount(mount)
		if mount, err = filepath.Abs(host); err != nil {
			return nil, err
		}
		if inside != host {
			mount += ":" + inside
		}
		absolute = append(absolute, mount)
	}
	return absolute, nil
}

// locateTools uses the caller's PATH, which the server does not have.
func locateTools(names []string) (programs []string, err error) {
	for _, name := range names {
		found, err := hosttool.Locate(name)
		if err != nil {
			return nil, api.Invalidf("tool", "%v", err)
		}
		for _, program := range found {
			if !slices.Contains(programs, program) {
				programs = append(programs, program)
			}
		}
	}
	return programs, nil
}

// gitIdentity is who the caller would commit as in that repository.
func gitIdentity(ctx context.Context, repo string) (name, email string) {
	command := exec.CommandContext(ctx, "git", "config", "--null", "--get-regexp", `^user\.(name|email)$`)
	if info, err := os.Stat(repo); err == nil && info.IsDir() {
		command.Dir = repo
	}
	output, _ := command.Output()
	settings := map[string]string{}
	for setting := range strings.SplitSeq(string(output), "\x00") {
		key, value, _ := strings.Cut(setting, "\n")
		settings[key] = value
	}
	clean := func(value string) string { return strings.ToValidUTF8(plain(value), "\uFFFD") }
	return clean(cmp.Or(os.Getenv("GIT_AUTHOR_NAME"), settings["user.name"])),
		clean(cmp.Or(os.Getenv("GIT_AUTHOR_EMAIL"), settings["user.email"], os.Getenv("EMAIL")))
}

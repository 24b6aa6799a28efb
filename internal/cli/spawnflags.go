package cli

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// spawnFlags are the flags that run, spawn and adopt share.
type spawnFlags struct {
	request   api.Spawn
	options   client.SpawnOptions
	preset    string
	envFiles  []string
	noProject bool
	// set says which flags were given.
	set *pflag.FlagSet
	// defaultCommand, if set, is asked when nothing else names a command.
	defaultCommand func() ([]string, error)
}

func addSpawnFlags(command *cobra.Command) *spawnFlags {
	f := spawnFlags{set: command.Flags()}
	flags, request := command.Flags(), &f.request
	flags.SortFlags = false
	// What follows the program's name is the program's.
	flags.SetInterspersed(false)
	flags.StringVar(&request.Name, "name", "", "a `name` that works wherever its id does")
	flags.StringVar(&f.preset, "preset", "", "set it up for the coding agent with this `name`; see 'godel preset ls'")
	flags.StringVar(&request.Repo, "repo", "", "check out this `path or URL` as /workspace (default: . in a repository with a godel.yaml)")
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
	flags.BoolVar(&f.noProject, "no-project", false, "leave out the repository's godel.yaml")
	flags.StringVar(&f.options.Key, "key", "", "an idempotency key: a repeat within 24 hours gets the first sandbox")
	levels := []string{string(api.IsolationNone), string(api.IsolationProcess), string(api.IsolationVM)}
	_ = command.RegisterFlagCompletionFunc("isolation", cobra.FixedCompletions(levels, cobra.ShellCompDirectiveNoFileComp))
	_ = command.RegisterFlagCompletionFunc("preset", completePresets)
	return &f
}

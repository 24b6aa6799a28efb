package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func teamCommand() *cobra.Command {
	return commandGroup(&cobra.Command{Use: "team", Short: "Set and show teams, their caps and budgets"},
		teamSetCommand(), teamLsCommand(), teamGetCommand())
}

// teamFlags are the changes that `team set` was asked for.
type teamFlags struct {
	caps, defaults, others client.Changes
	member                 string
	rotate                 bool
}

func addTeamFlags(flags *pflag.FlagSet) *teamFlags {
	f := &teamFlags{caps: client.Changes{}, defaults: client.Changes{}, others: client.Changes{}}
	capFlags(flags, f.caps)
	flags.StringVar(&f.member, "member", "", "set the caps and budget of the user or agent with this `name` instead")
	organisationFlag(flags, field(f.others, "organisation", "name", parseText), "the organisation that it belongs to")
	webhookFlag(flags, f.others)
	flags.Var(countField(f.others, "weight", 1), "weight", "its share of a full cluster (default 1)")
	flags.Var(countField(f.others, "max_rate", api.DefaultMaxRate), "max-rate", fmt.Sprintf("the most requests a second (default %d)", api.DefaultMaxRate))
	flags.Var(listField(f.others, "backends", "names", parseNames), "backends", "the backends that it may use, with commas, in the order in which they are tried (default "+strings.Join(api.DefaultChain, ",")+")")
	flags.Var(field(f.others, "default_backend", "name", parseText), "default-backend", "where in that order a request begins that names none")
	// Here "none" is a level, not the absence of one.
	flags.Var(setting{"level", func(level string) error {
		f.others["isolation"] = level
		return nil
	}}, "isolation", "the lowest level that it gets: process or vm (default process)")
	flags.Var(listField(f.others, "repo_roots", "folder", func(root string) ([]string, error) {
		root, err := filepath.Abs(root)
		return []string{root}, err
	}), "repo-root", "a host folder whose repositories it may use; repeat it for the whole list")
	flags.Var(listField(f.others, "repo_urls", "prefix", func(prefix string) ([]string, error) {
		return []string{prefix}, nil
	}), "repo-url", "the start of the git URLs that it may use; repeat it for the whole list")
	flags.Var(listField(f.others, "buckets", "prefix", func(prefix string) ([]string, error) {
		return []string{prefix}, nil
	}), "bucket", "the start of the s3:// or gs:// URLs that its recursive agents may read; repeat it for the whole list")
	flags.Var(listField(f.others, "images", "prefix", func(prefix string) ([]string, error) {
		return []string{prefix}, nil
	}), "image", "the start of the registry references that its templates may name, or '*'; repeat it for the whole list")
	flags.VarPF(field(f.others, "nested", "", strconv.ParseBool), "nested", "", "let it ask for nested jails, or with =false no longer").NoOptDefVal = "true"
	rules := func(list string) ([]string, error) { return strings.Split(list, ","), nil }
	flags.Var(listField(f.others, "allow", "rule", rules), "allow", "a network rule that all of its sandboxes have; repeat it for the whole list")
	flags.Var(listField(f.others, "max_allow", "rule", rules), "max-allow", "the ceiling within which its members may add rules; likewise")
	flags.Var(capField(f.others, "max_storage", "size", api.ParseSize), "max-storage", "the most that its snapshots, templates and volumes may take")
	flags.Var(field(f.defaults, "cpu", "cores", api.ParseCPU), "default-cpu", "the CPU limit of a sandbox that asks for none")
	flags.Var(field(f.defaults, "memory", "size", api.ParseSize), "default-memory", "likewise for memory")
	flags.Var(field(f.defaults, "disk", "size", api.ParseSize), "default-disk", "likewise for disk")
	flags.Var(field(f.defaults, "pids", "count", parseCount), "default-pids", "likewise for processes and threads")
	flags.BoolVar(&f.rotate, "rotate-credentials", false, "replace its service token and NATS password")
	return f
}

// changes completes what the server sets whole, a member and the defaults, from the team as it is.
func (f *teamFlags) changes(team api.Team) (client.Changes, error) {
	changes := maps.Clone(f.others)
	if f.rotate {
		changes["credentials"] = team.Credentials + 1
	}
	if len(f.defaults) > 0 {
		now := team.Defaults
		defaults := client.Changes{"cpu": now.CPU, "memory": now.Memory, "disk": now.Disk, "pids": now.Pids}
		maps.Copy(defaults, f.defaults)
		changes["defaults"] = defaults
	}
	if f.member == "" {
		maps.Copy(changes, f.caps)
		return changes, nil
	}
	member := api.Member{Name: f.member}
	for _, known := range team.Members {
		if known.Name == f.member {
			member = known
		}
	}
	err := overlay(&member, f.caps)
	changes["members"] = []api.Member{member}
	return changes, err
}

func teamSetCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "set NAME [flags]", Short: "Create a team or change its settings",
		Long: "Create a team, or change the settings that are given and no others. 'unlimited' lifts a cap.",
		Example: `  godel team set research --max-sandboxes 50 --max-memory 200Gi --budget 500 --weight 2
  godel team set research --member nightly --budget 50`,
		Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags, asJSON := addTeamFlags(command.Flags()), jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		current, err := server.Team(ctx, args[0])
		if err != nil && !api.HasCode(err, api.CodeNotFound) {
			return err
		}
		changes, err := flags.changes(current.Team)
		if err != nil {
			return err
		}
		applied, err := server.SetTeam(ctx, args[0], changes)
		if err != nil {
			return err
		}
		return printApplied(applied, *asJSON)
	})
	return command
}

func teamLsCommand() *cobra.Command {
	command := &cobra.Command{Use: "ls", Short: "List teams with what they use of their caps", Args: argCount(0, 0)}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, _ []string) error {
		teams, err := server.Teams(ctx)
		if err != nil {
			return err
		}
		return printList(teams, *asJSON, append([]string{"NAME", "ORGANISATION", "WEIGHT"}, quotaHeader()...), func(team api.TeamStatus) []string {
			return append([]string{team.Name, organisationOf(team.Team), strconv.Itoa(max(team.Weight, 1))}, quotaCells(team.Caps, team.Standing)...)
		})
	})
	return command
}

func organisationOf(team api.Team) string { return cmp.Or(team.Organisation, api.DefaultOrganisation) }

func teamGetCommand() *cobra.Command {
	command := &cobra.Command{Use: "get NAME", Short: "Show a team", Args: argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions}
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		team, err := server.Team(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(team)
		}
		return printFields(describeTeam(team))
	})
	return command
}

func describeTeam(team api.TeamStatus) [][]string {
	defaults := team.Defaults.Or(api.DefaultResources)
	rows := append([][]string{{"name", team.Name}, {"organisation", organisationOf(team.Team)}}, describeStanding(team.Caps, team.Standing)...)
	rows = append(rows, [][]string{
		{"webhook", team.Webhook}, {"weight", strconv.Itoa(max(team.Weight, 1))},
		{"max rate", fmt.Sprint(cmp.Or(team.MaxRate, api.DefaultMaxRate), " a second")},
		{"backends", strings.Join(team.Backends, ",")}, {"default backend", team.DefaultBackend}, {"isolation", string(team.Isolation)},
		{"defaults", fmt.Sprintf("cpu %s, memory %s, disk %s, pids %d", defaults.CPU, defaults.Memory, defaults.Disk, defaults.Pids)},
		{"repo roots", shellWords(team.RepoRoots...)}, {"repo urls", shellWords(team.RepoURLs...)}, {"images", shellWords(team.Images...)},
		{"buckets", shellWords(team.Buckets...)}, {"nested", map[bool]string{true: "yes"}[team.Nested]},
		{"allow", shellWords(team.Allow...)}, {"max allow", shellWords(team.MaxAllow...)},
		{"storage", describeStorage(team)},
	}...)
	for _, member := range team.Members {
		rows = append(rows, []string{"member " + member.Name, describeCaps(member.Caps)})
	}
	return rows
}

func describeStorage(team api.TeamStatus) string {
	if team.MaxStorage == 0 {
		return team.Storage.Rough()
	}
	return team.Storage.Rough() + " of " + team.MaxStorage.String()
}

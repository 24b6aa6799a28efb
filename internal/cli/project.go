package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/cli/dockerfile"
	"godel.dev/godel/internal/cli/project"
	"godel.dev/godel/pkg/client"
)

// openProject is a godel.yaml with the Dockerfile or devcontainer.json that it names.
type openProject struct {
	*project.Project
	// plan is nil if it names neither.
	plan *dockerfile.Plan
}

// findProject returns the project of the repository that a spawn is for, without what its flags replace, or nil.
func (f *spawnFlags) findProject(ctx context.Context, server *client.Client) (*openProject, error) {
	repo := f.request.Repo
	if _, err := os.Stat(cmp.Or(repo, ".")); f.noProject || err != nil || (repo == "" && f.set.Changed("repo")) {
		return nil, nil //nolint:nilerr // A URL, or a path about which the spawn will complain.
	}
	found, err := project.Find(cmp.Or(repo, "."))
	if found == nil || err != nil {
		return nil, err
	}
	found.Override(func(key string) (given, empty bool) {
		if key == "dirty" && f.request.Dirty {
			return true, false
		}
		flag := f.set.Lookup(strings.ReplaceAll(key, "_", "-"))
		if flag == nil || !flag.Changed {
			return false, false
		}
		list, isList := flag.Value.(pflag.SliceValue)
		return true, isList && len(list.GetSlice()) == 0
	})
	if f.request.From != "" {
		// A sandbox from elsewhere is not given this project's keys.
		if !found.IsAt(repoOf(ctx, server, cmp.Or(f.options.Team, found.Team), f.request.From)) {
			return nil, nil
		}
		found.ForSnapshot()
	}
	if len(found.Tool) > 0 {
		if err := project.SkipOwnPrograms(found.WorkTree); err != nil {
			return nil, err
		}
	}
	return open(found)
}

// repoOf returns the repository of what --from names. The spawn itself reports one that does not exist.
func repoOf(ctx context.Context, server *client.Client, team, from string) string {
	if snapshot, err := server.Snapshot(ctx, team, from); err == nil {
		return snapshot.Repo
	}
	sandbox, _ := server.Get(ctx, from)
	return sandbox.Repo
}

func open(found *project.Project) (opened *openProject, err error) {
	opened = &openProject{Project: found}
	options := dockerfile.Options{Context: found.Context, Target: found.Target, Args: found.BuildArg}
	switch {
	case found.Dockerfile != "":
		options.Context = cmp.Or(options.Context, found.WorkTree)
		opened.plan, err = dockerfile.Load(found.Dockerfile, options)
	case found.Devcontainer != "":
		opened.plan, err = dockerfile.LoadDevcontainer(found.Devcontainer, options)
	}
	if opened.plan != nil {
		opened.plan.ForProject(found.WorkTree, project.ListFiles)
	}
	return opened, err
}

// reach lists all that the project asks for beyond the sandbox.
func (p *openProject) reach() []string {
	items := p.Reach()
	if p.plan != nil {
		beyond := p.plan.Reach(p.WorkTree)
		for _, path := range beyond.Paths {
			items = append(items, "a host file for its build: "+path)
		}
		for _, name := range beyond.Variables {
			items = append(items, "a host variable for its build: "+name)
		}
	}
	return items
}

func (p *openProject) approvals() (*project.Approvals, error) {
	state, err := home.Find()
	if err != nil {
		return nil, err
	}
	return p.Approvals(state.Path("approvals"))
}

// checkApproval asks for what is not approved yet, if there is a terminal.
func (p *openProject) checkApproval(ctx context.Context) error {
	approvals, err := p.approvals()
	if err != nil {
		return err
	}
	asked := approvals.Asked(p.reach())
	if asked == nil {
		return nil
	}
	question := plain(p.FilePath()) + " asks for these, which reach beyond the sandbox:\n" + listReach(asked, approvals)
	if !isTerminal(os.Stdin) || !isTerminal(os.Stderr) {
		return fmt.Errorf("%sIf you trust it, run `godel approve %s`. --no-project leaves the file out", question, shellWords(p.WorkTree))
	}
	if !confirm(ctx, "godel: "+question+"Allow them?") {
		return fmt.Errorf("%s was not approved; --no-project leaves it out", project.FileName)
	}
	return approvals.Add(asked)
}

// listReach marks what an earlier approval did not have.
func listReach(items []string, earlier *project.Approvals) string {
	var list strings.Builder
	for _, item := range items {
		list.WriteString("  " + escapeHidden(item))
		if len(earlier.Sets) > 0 && !earlier.InLatest(item) {
			list.WriteString("   (new)")
		}
		list.WriteString("\n")
	}
	return list.String()
}

// escapeHidden spells out the characters with which a stranger's text could move the cursor or pass for other text.
func escapeHidden(text string) string {
	quoted := fmt.Sprintf("%q", text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

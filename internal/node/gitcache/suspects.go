package gitcache

import (
	"cmp"
	"context"
	"strings"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/workspace/git"
)

// suspect is a path of a work tree that may differ from a commit.
type suspect struct {
	// mode and id are those in the commit.
	mode, id string
	// skipped says that its entry in the index is marked skip-worktree.
	skipped bool
}

// workTreeSettings are what a comparison needs of the source's configuration.
type workTreeSettings struct {
	sparse, fileMode bool
	filters          []string
}

func readSettings(ctx context.Context, runner git.Runner) (workTreeSettings, error) {
	config, err := readConfig(ctx, runner)
	return workTreeSettings{
		sparse: isTrue(config.value("core", "", "sparsecheckout")), filters: config.subsections("filter"),
		fileMode: isTrue(cmp.Or(config.value("core", "", "filemode"), "true")),
	}, err
}

// findSuspects looks at the tracked files and for untracked ones side by side. It uses git's
// plumbing, which never refreshes the index.
func findSuspects(ctx context.Context, runner git.Runner, format git.Format, commit string) (suspects map[string]suspect, settings workTreeSettings, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		suspects, err = listUncompared(ctx, runner)
		return err
	})
	var raw string
	group.Go(func() (err error) {
		if settings, err = readSettings(ctx, runner); err != nil {
			return err
		}
		// Filters are programs, and git-lfs writes into the repository.
		unfiltered := runner
		for _, filter := range settings.filters {
			unfiltered = unfiltered.WithoutFilter(filter)
		}
		raw, err = unfiltered.Output(ctx, "diff-index", "--raw", "-z", "--no-renames", "--ignore-submodules=dirty", cmp.Or(commit, format.EmptyTree()), "--")
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, settings, err
	}
	for _, change := range parseRawDiff(raw) {
		suspects[change.path] = suspect{mode: change.oldMode, id: change.oldID, skipped: suspects[change.path].skipped}
	}
	return suspects, settings, nil
}

// listUncompared returns what a diff does not look at: untracked files, submodules, and files that
// are marked assume-unchanged or skip-worktree.
func listUncompared(ctx context.Context, runner git.Runner) (map[string]suspect, error) {
	listing, err := runner.Output(ctx, "ls-files", "-z", "-v", "--stage", "--others", "--exclude-standard")
	suspects := map[string]suspect{}
	for record := range strings.SplitSeq(listing, "\x00") {
		switch tag, details, _ := strings.Cut(record, " "); {
		case tag == "?":
			suspects[strings.TrimSuffix(details, "/")] = suspect{mode: absentMode}
		case tag == "h" || tag == "s" || tag == "S" || strings.HasPrefix(details, git.Gitlink):
			entry := git.ParseStage(details)
			suspects[entry.Path] = suspect{mode: entry.Mode, id: entry.ID, skipped: tag == "s" || tag == "S"}
		}
	}
	return suspects, err
}

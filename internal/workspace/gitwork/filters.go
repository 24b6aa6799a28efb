package gitwork

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/workspace/git"
)

const (
	lfsFilter = "lfs"
	// filterTime is how long the agent's own filters get for all the files of a work tree.
	filterTime = 30 * time.Second
)

// setUpFilters finds the clean filters that the agent has set up, and keeps them from running unasked.
func (r *repository) setUpFilters(ctx context.Context) error {
	settings, err := r.git.Output(ctx, "config", "-z", "--list")
	if err != nil {
		return err
	}
	if r.git = r.git.WithoutFilter(lfsFilter); git.HasLFS() {
		r.git = r.git.WithConfig("filter.lfs.process=git-lfs filter-process", "filter.lfs.required=true")
	}
	r.filtering, r.filters = r.git, map[string]bool{}
	for _, setting := range git.Records(settings) {
		key, value, _ := strings.Cut(setting, "\n")
		key, isFilter := strings.CutPrefix(key, "filter.")
		name, variable := strings.TrimSuffix(key, path.Ext(key)), path.Ext(key)
		if !isFilter || (name == lfsFilter && git.HasLFS()) {
			continue
		}
		r.git = r.git.WithoutFilter(name)
		if (variable == ".clean" || variable == ".process") && value != "" {
			// Git would otherwise take the file as it is when the filter fails.
			r.filters[name], r.filtering = true, r.filtering.WithConfig("filter."+name+".required=true")
		}
	}
	return nil
}

// filtersOf maps each of the paths that has a filter to its name.
func filtersOf(ctx context.Context, runner git.Runner, paths []string, options ...string) (map[string]string, error) {
	filters := map[string]string{}
	if len(paths) == 0 {
		return filters, nil
	}
	output, err := runner.Feed(ctx, records(paths), slices.Concat([]string{"check-attr", "-z", "--stdin"}, options, []string{"filter"})...)
	for answer := range slices.Chunk(strings.Split(output, "\x00"), 3) {
		if len(answer) == 3 && !slices.Contains([]string{"unspecified", "unset", "set", ""}, answer[2]) {
			filters[answer[0]] = answer[2]
		}
	}
	return filters, err
}

// lackingFilters maps those of the new commits' paths whose filter the sandbox does not have to its name.
// Git commits such a file as it is, which for git-crypt is as plain text.
func (r *repository) lackingFilters(ctx context.Context) (map[string]string, error) {
	paths := slices.Compact(slices.Sorted(slices.Values(pathsOf(r.versions))))
	lacking := map[string]string{}
	add := func(runner git.Runner, options ...string) error {
		filters, err := filtersOf(ctx, runner, paths, options...)
		for name, filter := range filters {
			if filter != lfsFilter && !r.filters[filter] {
				lacking[name] = filter
			}
		}
		return err
	}
	if err := add(r.git.WithEnv("GIT_INDEX_FILE=" + r.indexPath(""))); err != nil {
		return nil, err
	}
	// To remove a rule is no way past it.
	if r.base == "" || !slices.ContainsFunc(paths, func(name string) bool { return path.Base(name) == ".gitattributes" }) {
		return lacking, nil
	}
	runner, err := r.spareIndex(ctx, r.base)
	if err != nil {
		return nil, err
	}
	return lacking, add(runner, "--cached")
}

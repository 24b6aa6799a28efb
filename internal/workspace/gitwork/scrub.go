package gitwork

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// newCommit is one that the source does not have, with its changes to its first parent.
type newCommit struct {
	id      string
	parents []string
	// changes has the new version of each path, which has no mode if it is deleted.
	changes []git.Entry
}

// substitutes maps a version of a path to what takes its place.
type substitutes map[git.Entry]git.Entry

// scrub rewrites the new commits without what must not leave the sandbox: the user's own changes and copies,
// files whose filter has not run, and what would make a pull refuse everything. Usually there is none.
func (r *repository) scrub(ctx context.Context) error {
	if !r.changed() {
		return nil
	}
	commits, err := r.listNewCommits(ctx)
	if err != nil {
		return err
	}
	distinct := map[git.Entry]bool{}
	for _, commit := range commits {
		for _, version := range commit.changes {
			if !distinct[version] {
				distinct[version], r.versions = true, append(r.versions, version)
			}
		}
	}
	replace, err := r.findSubstitutes(ctx)
	if err != nil || len(replace) == 0 {
		return err
	}
	return r.rewrite(ctx, commits, replace)
}

// listNewCommits returns parents first.
func (r *repository) listNewCommits(ctx context.Context) ([]*newCommit, error) {
	revisions := revisionRange(append(r.otherIDs(), r.tip), append([]string{r.base}, r.upstream...)...)
	args := []string{"rev-list", "--topo-order", "--reverse", "--parents", "--stdin"}
	if r.isPartial {
		// Those were fetched, maybe without their trees.
		args = append(args, "--exclude-promisor-objects")
	}
	output, err := r.git.Feed(ctx, revisions, args...)
	if err != nil || output == "" {
		return nil, err
	}
	var commits []*newCommit
	var pairs []string
	for line := range strings.Lines(output) {
		ids := strings.Fields(line)
		commits, pairs = append(commits, &newCommit{id: ids[0], parents: ids[1:]}), append(pairs, strings.Join(ids[:min(len(ids), 2)], " "))
	}
	output, err = r.git.Feed(ctx, lines(pairs), "diff-tree", "--stdin", "--always", "--root", "-r", "-z", "--no-renames", "--ignore-submodules=none")
	current := -1
	for fields := git.Records(output); len(fields) > 0; fields = fields[1:] {
		details := strings.Fields(fields[0])
		if len(details) != 5 {
			current++
			continue
		}
		fields = fields[1:]
		version := git.Entry{Path: fields[0]}
		if details[4] != "D" {
			version.Mode, version.ID = details[1], details[3]
		}
		commits[current].changes = append(commits[current].changes, version)
	}
	return commits, err
}

func (r *repository) findSubstitutes(ctx context.Context) (substitutes, error) {
	lacking, err := r.lackingFilters(ctx)
	if err != nil {
		return nil, err
	}
	withheld, err := r.findCopied(ctx)
	if err != nil {
		return nil, err
	}
	var filtered []git.Entry
	for _, version := range r.versions {
		if version.Mode == "" || withheld[version] != "" {
			continue
		}
		if why, err := r.whyRefused(ctx, version); err != nil {
			return nil, err
		} else if why != "" {
			withheld[version] = why
		} else if lacking[version.Path] != "" && isFile(version) {
			filtered = append(filtered, version)
		}
	}
	inStore, err := r.inStore(ctx, idsOf(filtered))
	if err != nil {
		return nil, err
	}
	for _, version := range filtered {
		if !inStore[version.ID] {
			withheld[version] = "the sandbox does not have its filter " + lacking[version.Path]
		}
	}
	affected := slices.DeleteFunc(slices.Clone(r.versions), func(version git.Entry) bool { return withheld[version] == "" && !r.users.has(version.Path) })
	original, err := r.versionsIn(ctx, r.base, pathsOf(affected))
	if err != nil {
		return nil, err
	}
	replace := substitutes{}
	if err := r.separate(ctx, affected, original, withheld, replace); err != nil {
		return nil, err
	}
	for _, version := range affected {
		if _, isUsers := replace[version]; withheld[version] != "" && !isUsers {
			// A copy that the agent has not changed is no loss.
			if replace[version] = original[version.Path]; !r.Copied.isUnchanged(version) && version != original[version.Path] {
				r.leaveOut(version.Path, withheld[version])
			}
		}
	}
	return replace, nil
}

// versionsIn has an entry without a mode for each of the paths that the commit lacks.
func (r *repository) versionsIn(ctx context.Context, commit string, paths []string) (map[string]git.Entry, error) {
	versions := map[string]git.Entry{}
	for _, name := range paths {
		versions[name] = git.Entry{Path: name}
	}
	if len(paths) == 0 || commit == "" {
		return versions, nil
	}
	if len(paths) > MaxWritten {
		paths = nil
	}
	entries, err := r.git.Tree(ctx, commit, paths...)
	for _, entry := range entries {
		if _, wanted := versions[entry.Path]; wanted {
			versions[entry.Path] = entry
		}
	}
	return versions, err
}

// rewrite drops a commit of which nothing is left.
func (r *repository) rewrite(ctx context.Context, commits []*newCommit, replace substitutes) (err error) {
	renamed := map[string]string{}
	// edits has what is substituted in each commit's tree, by path.
	edits := map[string]map[string]git.Entry{}
	for _, commit := range commits {
		own, parents, isEmptied := map[string]git.Entry{}, []string{}, len(commit.changes) > 0 && len(commit.parents) == 1
		for i, parent := range commit.parents {
			if parents = append(parents, cmp.Or(renamed[parent], parent)); i == 0 {
				maps.Copy(own, edits[parent])
			}
		}
		for _, version := range commit.changes {
			delete(own, version.Path)
			if substitute, found := replace[version]; found {
				own[version.Path] = substitute
			}
		}
		if edits[commit.id] = own; len(own) == 0 && slices.Equal(parents, commit.parents) {
			continue
		}
		// What is removed goes first, since it may be in the way of the rest.
		tree, err := r.editTree(ctx, commit.id, slices.SortedFunc(maps.Values(own), func(a, b git.Entry) int { return cmp.Compare(a.Mode, b.Mode) }))
		if err != nil {
			return err
		}
		if isEmptied {
			if before, err := r.git.Lookup(ctx, parents[0]+"^{tree}"); err != nil {
				return err
			} else if before[0] == tree {
				renamed[commit.id] = parents[0]
				continue
			}
		}
		links := strings.Join(append([]string{"tree " + tree}, slices.Compact(parents)...), "\nparent ") + "\n"
		if renamed[commit.id], err = r.relink(ctx, "commit", commit.id, links); err != nil {
			return err
		}
	}
	return r.moveRefs(ctx, renamed)
}

// moveRefs drops the branches that have come to hold nothing new.
func (r *repository) moveRefs(ctx context.Context, renamed map[string]string) error {
	r.tip = cmp.Or(renamed[r.tip], r.tip)
	var kept []ref
	for _, other := range r.others {
		moved, isTag := renamed[other.id], strings.HasPrefix(other.name, tagRefs)
		if moved == "" && isTag {
			peeled, err := r.git.Lookup(ctx, other.id+"^{}")
			if err == nil && renamed[peeled[0]] != "" {
				moved, err = r.relink(ctx, "tag", other.id, "object "+renamed[peeled[0]]+"\ntype commit\n")
			}
			if err != nil {
				return err
			}
		}
		if isTag || moved == "" || (moved != r.base && moved != r.tip) {
			kept = append(kept, ref{other.name, cmp.Or(moved, other.id)})
		}
	}
	r.others = kept
	return nil
}

// relink copies a commit or a tag with other headers for what it points at, and without its signature.
func (r *repository) relink(ctx context.Context, kind, id, links string) (string, error) {
	var content strings.Builder
	if err := r.git.Pipe(ctx, nil, &content, "cat-file", kind, id); err != nil {
		return "", err
	}
	headers, message, _ := strings.Cut(content.String(), "\n\n")
	for line := range strings.SplitSeq(headers, "\n") {
		if name, _, _ := strings.Cut(line, " "); slices.Contains([]string{"author", "committer", "encoding", "tag", "tagger"}, name) {
			links += line + "\n"
		}
	}
	return r.git.Feed(ctx, links+"\n"+message, "hash-object", "-w", "--literally", "-t", kind, "--stdin")
}

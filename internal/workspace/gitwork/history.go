package gitwork

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// branch is a named commit.
type branch struct{ name, commit string }

// history is what a repository has committed.
type history struct {
	// base is "" if the repository does not have it. An unborn head counts as being at base.
	base, head, headTree string
	// others hold commits that neither head nor the source has.
	others []branch
	// upstream holds the tips of the source's branches.
	upstream []string
}

// heldByOperations lists the files in which an unfinished merge or rebase keeps a commit that
// may be on no branch.
var heldByOperations = []struct{ file, name string }{
	{"rebase-merge/autostash", "autostash"},
	{"rebase-apply/autostash", "autostash"},
	{"MERGE_AUTOSTASH", "autostash"},
	{"rebase-merge/orig-head", "before-rebase"},
	{"rebase-apply/orig-head", "before-rebase"},
	{"MERGE_HEAD", "being-merged"},
}

// readHistory fails if an object that the history needs is missing.
func readHistory(ctx context.Context, runner git.Runner, gitDir, base string) (history, error) {
	ids, err := runner.Lookup(ctx, base+"^{commit}", base+"^{tree}", "HEAD^{commit}", "HEAD^{tree}")
	if err != nil {
		return history{}, err
	}
	h := history{base: ids[0], head: ids[2], headTree: ids[3]}
	if h.head == "" {
		h.head, h.headTree = ids[0], ids[1]
	}
	candidates, err := h.readRefs(ctx, runner)
	if err != nil {
		return h, err
	}
	for _, held := range heldByOperations {
		content, _ := os.ReadFile(filepath.Join(gitDir, held.file))
		id, _, _ := strings.Cut(string(content), "\n")
		if git.IsID(id) && !slices.ContainsFunc(candidates, func(b branch) bool { return b.commit == id }) {
			candidates = appendUnique(candidates, held.name, id)
		}
	}
	if h.others, err = h.withOwnCommits(ctx, runner, candidates); err != nil {
		return h, err
	}
	if h.head != h.base || len(h.others) > 0 {
		_, err = runner.Feed(ctx, h.revisions(h.head), "rev-list", "--objects", "--quiet", "--stdin")
	}
	return h, err
}

// readRefs sets upstream, and returns the local branches and the stash entries.
func (h *history) readRefs(ctx context.Context, runner git.Runner) ([]branch, error) {
	output, err := runner.Output(ctx, "for-each-ref", "--format=%(objectname) %(refname)",
		"refs/heads", "refs/remotes/origin", "refs/stash")
	if err != nil {
		return nil, err
	}
	var branches []branch
	for line := range strings.Lines(output) {
		id, ref, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		if name, ok := strings.CutPrefix(ref, "refs/heads/"); ok {
			branches = append(branches, branch{name, id})
			continue
		}
		if ref != "refs/stash" {
			h.upstream = append(h.upstream, id)
			continue
		}
		entries, err := runner.Output(ctx, "rev-list", "--walk-reflogs", "refs/stash", "--")
		if err != nil {
			return nil, err
		}
		if entries == "" {
			entries = id
		}
		for i, entry := range strings.Fields(entries) {
			branches = appendUnique(branches, "stash-"+strconv.Itoa(i), entry)
		}
	}
	return branches, nil
}

// appendUnique adds a branch under a name that none of the agent's has.
func appendUnique(branches []branch, name, commit string) []branch {
	for slices.ContainsFunc(branches, func(b branch) bool { return b.name == name || git.Nested(b.name, name) }) {
		name += "_"
	}
	return append(branches, branch{name, commit})
}

func (h *history) withOwnCommits(ctx context.Context, runner git.Runner, candidates []branch) ([]branch, error) {
	known := append([]string{h.head, h.base}, h.upstream...)
	candidates = slices.DeleteFunc(candidates, func(b branch) bool { return slices.Contains(known, b.commit) })
	if len(candidates) == 0 {
		return nil, nil
	}
	output, err := runner.Feed(ctx, revisionRange(candidates, known...), "rev-list", "--stdin")
	return slices.DeleteFunc(candidates, func(b branch) bool { return !strings.Contains(output, b.commit) }), err
}

// revisions returns input for git's --stdin that selects the tips and the other branches, down to base.
func (h *history) revisions(tips ...string) string {
	branches := slices.Clone(h.others)
	for _, tip := range tips {
		branches = append(branches, branch{commit: tip})
	}
	return revisionRange(branches, h.base)
}

func revisionRange(branches []branch, excluded ...string) string {
	var input strings.Builder
	for _, included := range branches {
		if included.commit != "" {
			input.WriteString(included.commit + "\n")
		}
	}
	for _, id := range excluded {
		if id != "" {
			input.WriteString("^" + id + "\n")
		}
	}
	return input.String()
}

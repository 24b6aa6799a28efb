package gitwork

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// ref has the name that it goes by in a bundle.
type ref struct{ name, id string }

// history is what a repository has committed.
type history struct {
	// base is "" if the repository does not have it. An unborn head counts as being at base.
	base, head string
	// others are the agent's refs, and those that are made for what is on none.
	others []ref
	// upstream holds the tips of the source's branches and tags.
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

func (r *repository) readHistory(ctx context.Context) error {
	ids, err := r.git.Lookup(ctx, r.Base+"^{commit}", "HEAD^{commit}")
	if err != nil {
		return err
	}
	r.base, r.head = ids[0], ids[1]
	if err := r.readRefs(ctx); err != nil {
		return err
	}
	for i, id := range reflog(filepath.Join(r.layout.CommonDir, "logs/refs/stash")) {
		r.addBranch("stash-"+strconv.Itoa(i), id)
	}
	for _, held := range heldByOperations {
		content, _ := os.ReadFile(filepath.Join(r.layout.GitDir, held.file))
		if id, _, _ := strings.Cut(string(content), "\n"); git.IsID(id) && !r.names(id) {
			r.addBranch(held.name, id)
		}
	}
	logged := slices.DeleteFunc(r.reflogs(), r.names)
	if r.head == r.base && len(r.others)+len(logged) == 0 {
		return nil
	}
	if !r.isWhole(ctx, slices.Concat([]string{r.head}, r.otherIDs(), logged)...) {
		logged = r.salvage(ctx, logged)
	} else if r.head == "" {
		r.head = r.base
	}
	if r.isAdded && r.head != "" && len(r.upstream) > 0 {
		// It starts where it leaves the history that can be cloned.
		if r.base, err = r.git.Output(ctx, append([]string{"merge-base", r.head}, r.upstream...)...); err != nil && !git.ExitedWith(err, 1) {
			return err
		}
	}
	return r.addUnreachable(ctx, logged)
}

// names reports whether a commit is the base, or the tip of something that is known.
func (h *history) names(id string) bool {
	return id == h.base || id == h.head || slices.Contains(h.upstream, id) || slices.ContainsFunc(h.others, func(other ref) bool { return other.id == id })
}

func (h *history) otherIDs() (ids []string) {
	for _, other := range h.others {
		ids = append(ids, other.id)
	}
	return ids
}

// readRefs sorts the refs into the source's and the agent's.
func (r *repository) readRefs(ctx context.Context) error {
	output, err := r.git.Output(ctx, "for-each-ref", "--format=%(objectname) %(refname) %(HEAD)%(symref)")
	if err != nil || output == "" {
		return err
	}
	var refs []ref
	var ids []string
	for line := range strings.SplitSeq(output, "\n") {
		// The branch that is checked out travels as the tip, and a symbolic ref as what it names.
		if fields := strings.Fields(line); len(fields) == 2 {
			refs, ids = append(refs, ref{fields[1], fields[0]}), append(ids, fields[0])
		}
	}
	inStore, err := r.inStore(ctx, ids)
	if err != nil {
		return err
	}
	fetched := r.fetchedTags()
	for _, found := range refs {
		prefix, rest := splitRef(found.name)
		// Without a store, only a remote tells what came from elsewhere.
		isRemote := strings.HasPrefix(found.name, "refs/remotes/")
		switch {
		case isRemote && (inStore[found.id] || r.Store == "" || r.isAdded):
			r.upstream = append(r.upstream, found.id)
		case prefix == tagRefs && !git.Exists(r.layout.CommonDir, found.name) && (inStore[found.id] || r.Store == "" || r.isAdded):
			// The source's tags are packed.
			r.upstream = append(r.upstream, found.id)
		case isRemote, fetched[found], found.name == "refs/stash", strings.HasPrefix(found.name, "refs/bisect/"):
		case prefix == "" || prefix == otherRefs:
			r.others = append(r.others, ref{otherRefs + strings.TrimPrefix(found.name, "refs/"), found.id})
		case prefix == branchRefs && (inStore[found.id] || (found.id == r.head && strings.HasPrefix(rest, api.DefaultBranch("")))):
		default:
			r.others = append(r.others, found)
		}
	}
	r.others = slices.DeleteFunc(r.others, func(other ref) bool {
		return strings.HasPrefix(other.name, branchRefs) && (other.id == r.base || slices.Contains(r.upstream, other.id))
	})
	return nil
}

// fetchedTags returns the tags that the last fetch brought, which are no work of the agent's.
func (r *repository) fetchedTags() map[ref]bool {
	tags := map[ref]bool{}
	content, _ := os.ReadFile(filepath.Join(r.layout.GitDir, "FETCH_HEAD"))
	for line := range strings.Lines(string(content)) {
		id, _, _ := strings.Cut(line, "\t")
		if _, rest, isTag := strings.Cut(line, "\ttag '"); isTag {
			name, _, _ := strings.Cut(rest, "' of ")
			tags[ref{"refs/tags/" + name, id}] = true
		}
	}
	return tags
}

// inStore says which of the objects the source had.
func (r *repository) inStore(ctx context.Context, ids []string) (map[string]bool, error) {
	present := map[string]bool{}
	if len(ids) == 0 || !git.Exists(r.storeObjects()) {
		return present, nil
	}
	found, err := r.git.WithEnv("GIT_OBJECT_DIRECTORY="+r.storeObjects()).Lookup(ctx, ids...)
	for _, id := range found {
		present[id] = id != ""
	}
	return present, err
}

// addBranch makes up a branch, under a name that none of the agent's has.
func (h *history) addBranch(name, commit string) {
	name = branchRefs + name
	for slices.ContainsFunc(h.others, func(other ref) bool { return other.name == name || git.Nested(other.name, name) }) {
		name += "_"
	}
	h.others = append(h.others, ref{name, commit})
}

// reflog returns the commits in one, newest first. Unlike git it reads one whose ref is broken.
func reflog(path string) (ids []string) {
	content, _ := os.ReadFile(path)
	for line := range strings.Lines(string(content)) {
		if fields := strings.SplitN(line, " ", 3); len(fields) == 3 && git.IsID(fields[1]) && strings.Trim(fields[1], "0") != "" {
			ids = append(ids, fields[1])
		}
	}
	slices.Reverse(ids)
	return ids
}

// reflogs returns where each work tree's HEAD and each branch has been.
func (r *repository) reflogs() (ids []string) {
	common := os.DirFS(r.layout.CommonDir)
	files, _ := fs.Glob(common, "worktrees/*/logs/HEAD")
	_ = fs.WalkDir(common, "logs/refs/heads", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files = append(files, name)
		}
		return nil
	})
	for _, name := range append(files, "logs/HEAD") {
		ids = append(ids, reflog(filepath.Join(r.layout.CommonDir, name))...)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// addUnreachable gives refs to those of the commits that nothing else leads to.
func (r *repository) addUnreachable(ctx context.Context, commits []string) error {
	if len(commits) == 0 {
		return nil
	}
	known := slices.Concat([]string{r.head, r.base}, r.otherIDs(), r.upstream)
	output, err := r.git.Feed(ctx, revisionRange(commits, known...), "rev-list", "--topo-order", "--parents", "--stdin")
	if err != nil {
		return err
	}
	inStore, err := r.inStore(ctx, commits)
	reached := map[string]bool{}
	for line := range strings.Lines(output) {
		ids := strings.Fields(line)
		if !reached[ids[0]] && !inStore[ids[0]] {
			r.others = append(r.others, ref{otherRefs + "reflog/" + ids[0][:12], ids[0]})
		}
		for _, parent := range ids[1:] {
			reached[parent] = true
		}
	}
	return err
}

// revisions returns input for git's --stdin that selects the tips and the other refs, down to base.
func (h *history) revisions(tips ...string) string {
	return revisionRange(append(h.otherIDs(), tips...), h.base)
}

func revisionRange(included []string, excluded ...string) string {
	var input strings.Builder
	for _, id := range included {
		if id != "" {
			input.WriteString(id + "\n")
		}
	}
	for _, id := range excluded {
		if id != "" {
			input.WriteString("^" + id + "\n")
		}
	}
	return input.String()
}

package gitwork

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// indexPath is the private index of the linked work tree with that name, or with "" of the main one.
func (r *repository) indexPath(name string) string { return filepath.Join(r.private, "index-"+name) }

// linkedWorkTrees returns those that `git worktree add` has made and that are still there, by name.
func (r *repository) linkedWorkTrees() (names []string, layouts []git.Layout) {
	entries, _ := os.ReadDir(filepath.Join(r.layout.CommonDir, "worktrees"))
	for _, entry := range entries {
		gitDir := filepath.Join(r.layout.CommonDir, "worktrees", entry.Name())
		link, _ := os.ReadFile(filepath.Join(gitDir, "gitdir"))
		dir := filepath.Dir(strings.TrimSpace(string(link)))
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(gitDir, dir)
		}
		if dir, err := filepath.EvalSymlinks(dir); err == nil && len(link) > 0 && dir != r.dir && git.ValidRef(entry.Name()) {
			names, layouts = append(names, entry.Name()), append(layouts, git.Layout{WorkTree: dir, GitDir: gitDir})
		}
	}
	return names, layouts
}

// commitWorkTrees sets the tip, and makes a branch for what is uncommitted in each linked work tree.
func (r *repository) commitWorkTrees(ctx context.Context) error {
	names, linked := r.linkedWorkTrees()
	main := r.newWorkTree("", r.layout, r.head, linked)
	main.users = r.users
	if r.base != "" {
		main.written = r.Written
	}
	message := "Save uncommitted changes"
	if r.damaged {
		message = "Save the workspace's files\n\nIts git directory was missing or damaged."
	}
	var err error
	if r.tip, err = main.commitFiles(ctx, "staged", message); err != nil {
		return err
	}
	r.submodules = main.submodules
	r.include("", main.Omissions)
	for i, layout := range linked {
		if err := r.commitLinked(ctx, names[i], layout, linked); isDamage(err) {
			r.leaveOut(r.shown(layout.WorkTree), err.Error())
		} else if err != nil {
			return err
		}
	}
	if r.tip == "" && len(r.others) > 0 {
		// Other refs need a tip to travel with, even an empty one.
		r.tip, err = r.commit(ctx, r.orEmpty(""), "", message)
	}
	return err
}

func (r *repository) commitLinked(ctx context.Context, name string, layout git.Layout, all []git.Layout) error {
	heads, err := r.git.Lookup(ctx, "worktrees/"+name+"/HEAD^{commit}")
	if err != nil {
		return err
	}
	head := heads[0]
	if !r.names(head) {
		head = r.lastWhole(ctx, head)
	}
	tree, branch := r.newWorkTree(name, layout, head, all), "worktree-"+name
	tip, err := tree.commitFiles(ctx, branch+"-staged", "Save uncommitted changes of the work tree "+name)
	if err != nil {
		return err
	}
	if tip != "" && !r.names(tip) {
		r.addBranch(branch, tip)
	}
	if i := slices.IndexFunc(r.others, func(other ref) bool { return other.id == tip }); i >= 0 {
		r.linkedRefs, r.WorkTrees = append(r.linkedRefs, r.others[i].name), append(r.WorkTrees, r.shown(layout.WorkTree))
	}
	for _, sub := range tree.submodules {
		tree.leaveOut(sub.path, "it is a submodule of a linked work tree")
	}
	r.include(r.shown(layout.WorkTree), tree.Omissions)
	return nil
}

// useOnlyWorkTree has the patch show a linked work tree, if the agent has worked nowhere else.
func (r *repository) useOnlyWorkTree() {
	r.patchTip = r.tip
	if len(r.linkedRefs) != 1 || r.tip != r.base {
		return
	}
	if i := slices.IndexFunc(r.others, func(other ref) bool { return other.name == r.linkedRefs[0] }); i >= 0 {
		r.patchTip, r.WorkTrees = r.others[i].id, nil
	}
}

// shown is a folder's path as the user would give it to `godel cp`.
func (r *repository) shown(dir string) string { return strings.TrimPrefix(dir, r.dir+"/") }

// commitFiles returns the work tree's HEAD, or a commit on top of it if the files differ. What only its
// index has gets a branch.
func (w *workTree) commitFiles(ctx context.Context, stagedBranch, message string) (string, error) {
	trees, err := w.git.Lookup(ctx, w.repo.orEmpty(w.head)+"^{tree}")
	if err != nil {
		return "", err
	}
	headTree := trees[0]
	staged, tree, err := w.stage(ctx)
	if err != nil {
		return "", err
	}
	if only, err := w.hasOwnVersions(ctx, staged, headTree, tree); err != nil {
		return "", err
	} else if only {
		commit, err := w.repo.commit(ctx, staged, w.head, "Save staged changes")
		if err != nil {
			return "", err
		}
		w.repo.addBranch(stagedBranch, commit)
	}
	if tree == headTree {
		return w.head, nil
	}
	return w.repo.commit(ctx, tree, w.head, message)
}

// hasOwnVersions reports whether a tree has some file as neither of two others has it.
func (w *workTree) hasOwnVersions(ctx context.Context, tree, first, second string) (bool, error) {
	if tree == "" || tree == first || tree == second {
		return false, nil
	}
	var differing []string
	for _, other := range []string{first, second} {
		output, err := w.git.Output(ctx, "diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules", "--diff-filter=d", other, tree)
		if err != nil {
			return false, err
		}
		differing = append(differing, git.Records(output)...)
	}
	slices.Sort(differing)
	return len(differing) > len(slices.Compact(differing)), nil
}

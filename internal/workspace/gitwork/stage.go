package gitwork

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"godel.dev/godel/internal/workspace/git"
)

// workTree stages the files of one work tree in a private copy of its index.
type workTree struct {
	repo           *repository
	layout         git.Layout
	head, index    string
	git, filtering git.Runner
	// written is empty if any file may have changed.
	written []string
	users   *usersChanges
	// linked are work trees of their own, even where they lie inside this one.
	linked []git.Layout

	submodules []submodule
	omissions
}

func (r *repository) newWorkTree(name string, layout git.Layout, head string, linked []git.Layout) *workTree {
	w := &workTree{repo: r, layout: layout, head: head, index: r.indexPath(name), linked: linked}
	inside := func(runner git.Runner) git.Runner {
		runner.Dir = layout.WorkTree
		return runner.WithEnv("GIT_WORK_TREE="+layout.WorkTree, "GIT_INDEX_FILE="+w.index)
	}
	w.git, w.filtering = inside(r.git), inside(r.filtering)
	return w
}

// stage returns the tree of the agent's index, or "" if it has none, and that of the files.
func (w *workTree) stage(ctx context.Context) (staged, tree string, err error) {
	hasIndex, err := w.layout.CopyIndex(w.index)
	if errors.Is(err, fs.ErrPermission) {
		return "", "", err
	}
	if hasIndex = hasIndex && err == nil; hasIndex {
		// This fails in the middle of a merge, whose sides are in commits.
		if staged, err = w.writeTree(ctx); err != nil {
			staged = ""
		}
		tree, err = w.stageFiles(ctx)
	}
	// The index may be what is broken, or name an object that is.
	if hasIndex && !isDamage(err) {
		return staged, tree, err
	}
	if err := errors.Join(os.RemoveAll(w.index), w.git.Run(ctx, "read-tree", w.repo.orEmpty(w.head))); err != nil {
		return "", "", err
	}
	tree, err = w.stageFiles(ctx)
	return "", tree, err
}

// stageFiles brings the index up to date with the files, and returns its tree.
func (w *workTree) stageFiles(ctx context.Context) (string, error) {
	w.submodules, w.omissions = nil, omissions{}
	scope, err := w.findScope(ctx)
	if err != nil {
		return "", err
	}
	tracked, err := w.listTracked(ctx, scope)
	if err != nil {
		return "", err
	}
	pinned, plain, err := w.readSubmodules(ctx, tracked.gitlinks, scope)
	if err != nil {
		return "", err
	}
	if err := w.repo.enter(ctx, w.git, slices.Concat(tracked.edits, pinned)); err != nil {
		return "", err
	}
	untracked, err := w.listUntracked(ctx, scope, plain)
	if err != nil {
		return "", err
	}
	untracked = slices.DeleteFunc(untracked, w.repo.Copied.Holds)
	if err := w.add(ctx, slices.Concat(tracked.files, untracked)); err != nil {
		return "", err
	}
	w.listIgnored(ctx, scope)
	return w.writeTree(ctx)
}

func (w *workTree) writeTree(ctx context.Context) (string, error) {
	tree, err := w.git.Output(ctx, "write-tree")
	if err == nil && w.repo.lacksObjects {
		// Git does not look into a folder that it has written before.
		err = w.git.Run(ctx, "rev-list", "--objects", "--quiet", tree)
	}
	return tree, err
}

// trackedFiles is the index compared with the files.
type trackedFiles struct {
	// files may have changed.
	files []string
	// edits remove what is gone, and clear the marks assume-unchanged and skip-worktree.
	edits []git.Entry
	// gitlinks are those whose folder is not empty.
	gitlinks []git.Entry
}

func (w *workTree) listTracked(ctx context.Context, scope scope) (found trackedFiles, err error) {
	output, err := w.git.Output(ctx, "ls-files", "-z", "-v", "--stage")
	if err != nil {
		return found, err
	}
	isSuspect := scope.holds
	if scope == nil {
		differing, err := w.list(ctx, "diff-files", "-z", "--name-only", "--ignore-submodules")
		if err != nil {
			return found, err
		}
		isSuspect = newScope(differing).holds
	}
	last := ""
	for _, record := range git.Records(output) {
		tag, entry := record[0], git.ParseStage(record[2:])
		// A lower-case tag is for assume-unchanged.
		isSparse, isHidden := tag == 'S' || tag == 's', tag == 'S' || tag >= 'a'
		if entry.Path == last || (entry.Mode != git.Gitlink && !isSuspect(entry.Path) && (scope != nil || !isHidden)) {
			continue
		}
		last = entry.Path
		switch info, err := w.lstat(entry.Path); {
		case err != nil:
			if err := w.cannotRead(entry.Path, err.Error()); err != nil {
				return found, err
			}
		case info == nil && isSparse:
			// A sparse checkout leaves files out without deleting them.
		case info != nil && info.IsDir() && entry.Mode == git.Gitlink:
			if !isEmptyDir(filepath.Join(w.layout.WorkTree, entry.Path)) {
				found.gitlinks = append(found.gitlinks, entry)
			}
		case info == nil || !isFileOrLink(info):
			found.edits = append(found.edits, git.Entry{Path: entry.Path})
		default:
			if found.files = append(found.files, entry.Path); isHidden {
				found.edits = append(found.edits, entry)
			}
		}
	}
	return found, nil
}

func isFileOrLink(info fs.FileInfo) bool {
	return info.Mode().IsRegular() || info.Mode().Type() == fs.ModeSymlink
}

// lstat returns nil for a path that is absent, or that leads through a link.
func (w *workTree) lstat(name string) (fs.FileInfo, error) {
	info, err := os.Lstat(filepath.Join(w.layout.WorkTree, name))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) || (err == nil && !git.IsRealDir(w.layout.WorkTree, path.Dir(name))) {
		return nil, nil
	}
	return info, errors.Unwrap(err)
}

// cannotRead leaves a path out, unless a new guest is to try.
func (w *workTree) cannotRead(name, why string) error {
	if w.repo.Strict && strings.Contains(strings.ToLower(why), "permission denied") {
		return fmt.Errorf("%.200q: %s", name, why)
	}
	w.leaveOut(name, why)
	return nil
}

// list returns the paths that a command prints. Git only warns about what it cannot look at.
func (w *workTree) list(ctx context.Context, args ...string) ([]string, error) {
	var warnings strings.Builder
	runner := w.git
	runner.Warnings = &warnings
	output, err := runner.Output(ctx, args...)
	for line := range strings.Lines(warnings.String()) {
		name, found := strings.CutPrefix(strings.TrimSpace(line), "warning: could not open directory '")
		name, why, whole := strings.Cut(name, "/': ")
		if !whole {
			why = "its path is too long"
		}
		if found && !strings.Contains(why, "No such file") {
			err = errors.Join(err, w.cannotRead(name, why))
		}
	}
	return git.Records(output), err
}

// listUntracked returns the new files that are not ignored, with those in repositories that the agent
// made here. Such are the folders in nested, too.
func (w *workTree) listUntracked(ctx context.Context, scope scope, nested []string) (files []string, err error) {
	within := scope.paths()
	if scope != nil {
		within = append(within, nested...)
	}
	var placeholders []git.Entry
	for {
		// Git treats a folder with a tracked file as an ordinary one, even if it is a repository.
		var added []git.Entry
		for _, dir := range nested {
			name := dir + "/.godel-placeholder"
			added, placeholders = append(added, git.Entry{Mode: "100644", Path: name}), append(placeholders, git.Entry{Path: name})
			if gitDir := filepath.Join(w.layout.WorkTree, dir, ".git"); git.Exists(gitDir, "logs", "HEAD") {
				w.leaveOut(dir+"/.git", "it is the history of another repository, whose files were taken as plain ones")
			}
		}
		if err := w.repo.enter(ctx, w.git, added); err != nil {
			return nil, err
		}
		listed, err := w.list(ctx, append([]string{"ls-files", "-z", "--others", "--exclude-standard", "--"}, pathspecs("literal", within)...)...)
		if err != nil {
			return nil, err
		}
		opened := nested
		nested = nil
		for _, name := range listed {
			switch dir, isRepository := strings.CutSuffix(name, "/"); {
			case !isRepository:
				files = append(files, name)
			case w.isLinked(dir):
			case slices.Contains(opened, dir):
				w.leaveOut(dir, "git cannot record its name")
			default:
				nested = append(nested, dir)
			}
		}
		if within = nested; len(nested) == 0 {
			return files, w.repo.enter(ctx, w.git, placeholders)
		}
	}
}

func (w *workTree) isLinked(dir string) bool {
	return slices.ContainsFunc(w.linked, func(other git.Layout) bool { return other.WorkTree == filepath.Join(w.layout.WorkTree, dir) })
}

// add stages files, and leaves out those that git cannot take.
func (w *workTree) add(ctx context.Context, files []string) (err error) {
	files = slices.DeleteFunc(files, func(name string) bool {
		if why := whyForbidden(name); why != "" {
			w.leaveOut(name, why)
			return true
		}
		return w.users.isUntouched(name)
	})
	var filters map[string]string
	if len(w.repo.filters) > 0 {
		if filters, err = filtersOf(ctx, w.git, files); err != nil {
			return err
		}
	}
	var plain, filtered []string
	for _, name := range files {
		switch filter := filters[name]; {
		case !w.repo.filters[filter] || (filter == lfsFilter && !w.repo.Strict):
			plain = append(plain, name)
		case filter == lfsFilter:
			return errors.New("git-lfs is not installed")
		case w.repo.Rescue:
			w.leaveOut(name, "its filter "+filter+" could not be run")
		default:
			filtered = append(filtered, name)
		}
	}
	if err := w.addEach(ctx, w.git, plain); err != nil {
		return err
	}
	return w.addFiltered(ctx, filtered, filters)
}

func (w *workTree) addFiltered(ctx context.Context, files []string, filters map[string]string) error {
	limited, cancel := context.WithTimeout(ctx, filterTime)
	defer cancel()
	if w.addEach(limited, w.filtering, files) == nil {
		return nil
	}
	for _, name := range files {
		w.leaveOut(name, "its filter "+filters[name]+" failed or took too long")
	}
	// Git was killed.
	return errors.Join(ctx.Err(), os.RemoveAll(w.index+".lock"))
}

// addEach halves the files until it has found those that git fails on.
func (w *workTree) addEach(ctx context.Context, runner git.Runner, files []string) error {
	if len(files) == 0 {
		return nil
	}
	var warnings strings.Builder
	runner.Warnings = &warnings
	_, err := runner.Feed(ctx, records(files), "update-index", "--add", "--remove", "--replace", "-z", "--stdin")
	for line := range strings.SplitSeq(warnings.String(), "\n") {
		if name, found := strings.CutPrefix(line, "Ignoring path "); found {
			w.leaveOut(name, "git finds it unsafe")
		}
	}
	failure, failed := errors.AsType[*git.Error](err)
	if !failed || (w.repo.Strict && !isDamage(err)) {
		return err
	}
	if err := os.RemoveAll(w.index + ".lock"); err != nil {
		return err
	}
	if len(files) == 1 {
		why, _, _ := strings.Cut(failure.Error(), "\n")
		w.leaveOut(files[0], why)
		return nil
	}
	if err := w.addEach(ctx, runner, files[:len(files)/2]); err != nil {
		return err
	}
	return w.addEach(ctx, runner, files[len(files)/2:])
}

// listIgnored only gives the user a hint, so it does not fail.
func (w *workTree) listIgnored(ctx context.Context, scope scope) {
	var output string
	if scope == nil {
		output, _ = w.git.Output(ctx, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", "--no-empty-directory")
	} else {
		var present []string
		for _, name := range scope.withParents() {
			if info, _ := w.lstat(name); info != nil && git.ValidPath(name) {
				present = append(present, "./"+name)
			}
		}
		output, _ = w.git.Feed(ctx, records(present), "check-ignore", "-z", "--stdin")
	}
	ignored := newScope(nil)
	for _, name := range git.Records(output) {
		if name = path.Clean(name); !ignored.holds(name) {
			ignored[name] = true
			w.Ignored = append(w.Ignored, name)
		}
	}
}

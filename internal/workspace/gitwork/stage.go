package gitwork

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// listing is the private index compared with the files.
type listing struct {
	dirty bool
	// hidden entries are marked assume-unchanged or skip-worktree.
	hidden []git.Entry
	// nested folders are repositories that git would record as a bare commit id, or not at all.
	nested []string
	// gitlinks are those whose folder is not empty.
	gitlinks []git.Entry
}

// stageFiles brings the private index up to date with the files, and returns its tree.
func (s *snapshot) stageFiles(ctx context.Context) (string, error) {
	s.submodules = nil
	found, err := s.list(ctx)
	if err != nil {
		return "", err
	}
	pinned, plain, err := s.saveSubmodules(ctx, found.gitlinks)
	if err != nil {
		return "", err
	}
	// Entering an entry anew clears its marks.
	edits := slices.Concat(found.hidden, pinned, s.placeholders(plain), s.placeholders(found.nested))
	dirty := found.dirty || len(edits) > len(pinned)
	opened := map[string]bool{}
	for nested := slices.Concat(plain, found.nested); len(edits) > 0; edits = s.placeholders(nested) {
		if err := s.enter(ctx, edits); err != nil {
			return "", err
		}
		if len(nested) == 0 {
			break
		}
		for _, dir := range nested {
			if opened[dir] {
				return "", fmt.Errorf("git cannot record the files in %q", dir)
			}
			opened[dir] = true
		}
		if found, err = s.list(ctx); err != nil {
			return "", err
		}
		nested = found.nested
	}
	if dirty {
		if err := s.addAll(ctx, pinned); err != nil {
			return "", err
		}
	}
	return s.git.Output(ctx, "write-tree")
}

func (s *snapshot) list(ctx context.Context) (listing, error) {
	var warnings strings.Builder
	runner := s.git
	runner.Warnings = &warnings
	output, err := runner.Output(ctx, "ls-files", "-z", "-v", "--stage", "--modified", "--others", "--exclude-standard")
	if err != nil {
		return listing{}, err
	}
	// Git only warns about what it cannot look at.
	for line := range strings.Lines(warnings.String()) {
		unreadable := strings.Contains(line, "could not open directory") || strings.Contains(line, "cannot lstat")
		if unreadable && !strings.Contains(line, "No such file") {
			return listing{}, errors.New(strings.TrimSpace(strings.TrimPrefix(line, "warning: ")))
		}
	}
	var found listing
	for _, record := range git.Records(output) {
		found.add(s.layout.WorkTree, record[0], record[2:])
	}
	return found, nil
}

// add takes one record of `git ls-files -v`, whose tag is lower case for assume-unchanged.
func (l *listing) add(root string, tag byte, record string) {
	if tag == '?' {
		l.dirty = true
		if dir, ok := strings.CutSuffix(record, "/"); ok {
			l.nested = append(l.nested, dir)
		}
		return
	}
	entry := git.ParseStage(record)
	if tag == 'H' && entry.Mode != git.Gitlink {
		return
	}
	path := filepath.Join(root, entry.Path)
	// A sparse checkout leaves files out without deleting them.
	if (tag == 'S' || tag == 's') && !git.Exists(path) {
		return
	}
	l.dirty = l.dirty || tag != 'H'
	switch isDir := git.IsRealDir(root, entry.Path); {
	case isDir && entry.Mode == git.Gitlink:
		seen := slices.ContainsFunc(l.gitlinks, func(e git.Entry) bool { return e.Path == entry.Path })
		if !seen && !isEmptyDir(path) {
			l.gitlinks = append(l.gitlinks, entry)
		}
	case isDir && git.Exists(path, ".git"):
		if !slices.Contains(l.nested, entry.Path) {
			l.nested = append(l.nested, entry.Path)
		}
	case tag == 'S' || tag >= 'a':
		l.hidden = append(l.hidden, entry)
	}
}

// placeholders returns an entry for a file that does not exist in each folder. Git treats a folder
// with tracked files as an ordinary one, even if it is a repository, and adding drops them again.
func (s *snapshot) placeholders(dirs []string) []git.Entry {
	var entries []git.Entry
	for _, dir := range dirs {
		entries = append(entries, git.Entry{Mode: "100644", ID: s.layout.Format.EmptyTree(), Path: dir + "/.godel-placeholder"})
	}
	return entries
}

// enter puts entries in the private index, replacing whatever is in their way.
func (s *snapshot) enter(ctx context.Context, entries []git.Entry) error {
	var input strings.Builder
	for _, entry := range entries {
		fmt.Fprintf(&input, "%s %s\t%s\x00", entry.Mode, entry.ID, entry.Path)
	}
	_, err := s.git.Feed(ctx, input.String(), "update-index", "-z", "--index-info")
	return err
}

// addAll stages everything but the pinned gitlinks, which git would set back to their HEAD.
func (s *snapshot) addAll(ctx context.Context, pinned []git.Entry) error {
	if len(pinned) > 0 {
		args := append([]string{"update-index", "--assume-unchanged", "--"}, pathsOf(pinned)...)
		if err := s.git.Run(ctx, args...); err != nil {
			return err
		}
	}
	return s.git.Run(ctx, "add", "--all")
}

func pathsOf(entries []git.Entry) []string {
	var paths []string
	for _, entry := range entries {
		paths = append(paths, entry.Path)
	}
	return paths
}

// saveSubmodules returns the submodules' gitlinks, pinned to their saved tips. The remaining
// gitlinks are returned as plain folders, because nobody could fetch the commit that they name.
func (s *snapshot) saveSubmodules(ctx context.Context, gitlinks []git.Entry) (pinned []git.Entry, plain []string, err error) {
	if len(gitlinks) == 0 {
		return nil, nil, nil
	}
	bases := map[string]string{}
	if s.base != "" {
		entries, err := s.git.Tree(ctx, s.base, pathsOf(gitlinks)...)
		if err != nil {
			return nil, nil, err
		}
		for _, entry := range entries {
			if entry.Mode == git.Gitlink {
				bases[entry.Path] = entry.ID
			}
		}
	}
	var declared map[string]git.Submodule
	if len(bases) < len(gitlinks) {
		// Without a readable .gitmodules, the files are saved as plain ones.
		declared, _ = s.git.Submodules(ctx, "--file=.gitmodules")
	}
	for _, link := range gitlinks {
		dir := filepath.Join(s.layout.WorkTree, link.Path)
		_, isDeclared := declared[link.Path]
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err != nil || (bases[link.Path] == "" && !isDeclared) {
			plain = append(plain, link.Path)
			continue
		}
		saved, err := s.saveSubmodule(ctx, dir, bases[link.Path])
		if err != nil {
			return nil, nil, fmt.Errorf("submodule %s: %w", link.Path, err)
		}
		if saved.tip != "" {
			link.ID = saved.tip
		}
		pinned = append(pinned, link)
		if saved.changed() {
			s.submodules = append(s.submodules, submodule{link.Path, saved})
		}
	}
	return pinned, plain, nil
}

func (s saver) saveSubmodule(ctx context.Context, dir, base string) (*snapshot, error) {
	saved, err := s.open(ctx, dir, base)
	if err != nil {
		return nil, err
	}
	// One that the agent added starts where it leaves the history that can be cloned.
	if saved.base == "" && saved.head != "" && len(saved.upstream) > 0 {
		saved.base, err = saved.git.Output(ctx, append([]string{"merge-base", saved.head}, saved.upstream...)...)
		if err != nil && !git.ExitedWith(err, 1) {
			return nil, err
		}
	}
	return saved, saved.commitFiles(ctx)
}

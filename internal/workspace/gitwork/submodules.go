package gitwork

import (
	"context"
	"fmt"
	"path/filepath"

	"godel.dev/godel/internal/workspace/git"
)

// readSubmodules returns the submodules' gitlinks, pinned to their tips. The remaining gitlinks are
// returned as plain folders, because nobody could fetch the commit that they name.
func (w *workTree) readSubmodules(ctx context.Context, gitlinks []git.Entry, scope scope) (pinned []git.Entry, plain []string, err error) {
	if len(gitlinks) == 0 {
		return nil, nil, nil
	}
	bases := map[string]string{}
	if base := w.repo.base; base != "" {
		entries, err := w.git.Tree(ctx, base, pathsOf(gitlinks)...)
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
		// Without a readable .gitmodules, the files are taken as plain ones.
		declared, _ = w.git.Submodules(ctx, "--file=.gitmodules")
	}
	for _, link := range gitlinks {
		sub := w.repo.reader
		sub.dir, sub.Base, sub.users = filepath.Join(w.layout.WorkTree, link.Path), bases[link.Path], w.users.inside(link.Path)
		sub.Copied = sub.Copied.inside(link.Path)
		var touched bool
		if sub.Written, touched = scope.inside(link.Path); !touched {
			continue
		}
		_, isDeclared := declared[link.Path]
		switch sub.isAdded = sub.Base == ""; {
		case w.isLinked(link.Path):
			pinned = append(pinned, git.Entry{Path: link.Path})
			continue
		case !git.Exists(sub.dir, ".git") || (sub.isAdded && !isDeclared):
			plain = append(plain, link.Path)
			continue
		}
		found, err := sub.read(ctx)
		if err != nil {
			return nil, nil, fmt.Errorf("submodule %s: %w", link.Path, err)
		}
		if found.tip != "" {
			link.ID = found.tip
		}
		pinned = append(pinned, link)
		if w.include(link.Path, found.Omissions); found.changed() {
			w.submodules = append(w.submodules, submodule{link.Path, found})
		}
	}
	return pinned, plain, nil
}

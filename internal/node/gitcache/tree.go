package gitcache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/workspace/fsmonitor"
	"godel.dev/godel/internal/workspace/git"
)

// treeWriter writes a commit's files, its index and its submodules.
type treeWriter struct {
	repo *repository
	root string
	// store is where the checkout will find the objects.
	store string
	// owner and seenAs are as in Options. With -1, files are seen as they are.
	owner, seenAs int
	// checkouts are those whose index still needs its stat data.
	checkouts []git.Layout
}

func (w *treeWriter) top(of content) git.Layout {
	return git.Layout{WorkTree: w.root, GitDir: filepath.Join(w.root, ".git"), Format: git.FormatOf(of.Commit)}
}

// runner writes to a checkout without reading its configuration.
func (s scratch) runner(to git.Layout) git.Runner {
	runner := s.isolated().WithEnv("GIT_WORK_TREE="+to.WorkTree, "GIT_INDEX_FILE="+filepath.Join(to.GitDir, "index")).
		WithConfig("checkout.workers=0", "index.version=2")
	runner.Dir = to.WorkTree
	return runner
}

func (w *treeWriter) writeFull(ctx context.Context, of content) error {
	top := w.top(of)
	if err := os.MkdirAll(top.GitDir, 0o755); err != nil {
		return err
	}
	if of.Commit != "" {
		s, err := w.repo.reader(top.Format)
		if err != nil {
			return err
		}
		if err := w.checkOut(ctx, s, of, top); err != nil {
			return err
		}
	}
	if err := normalise(w.root, w.owner); err != nil {
		return err
	}
	for _, checkout := range w.checkouts {
		if err := stampIndex(checkout, w.seenAs, checkout.GitDir == top.GitDir && isMonitored(of, w.store)); err != nil {
			return err
		}
	}
	return nil
}

// isMonitored reports whether git is to ask package fsmonitor about a checkout, where a sandbox has that.
func isMonitored(of content, store string) bool {
	return store == git.StoreMount && of.Files >= fsmonitor.MinFiles
}

func (w *treeWriter) checkOut(ctx context.Context, s scratch, of content, to git.Layout) error {
	if err := s.runner(to).Run(ctx, "read-tree", "--reset", "-u", of.Commit); err != nil {
		return err
	}
	w.checkouts = append(w.checkouts, to)
	for _, file := range of.LFS {
		if err := errors.Join(ctx.Err(), w.repo.replacePointer(to.WorkTree, file)); err != nil {
			return err
		}
	}
	for _, sub := range of.Submodules {
		layout, err := w.initSubmodule(to, sub)
		if err == nil {
			err = w.checkOut(ctx, s, sub.Content, layout)
		}
		if err != nil {
			return fmt.Errorf("submodule %q: %w", sub.Path, err)
		}
	}
	return nil
}

func (w *treeWriter) initSubmodule(super git.Layout, sub submodule) (git.Layout, error) {
	layout := git.Layout{
		WorkTree: filepath.Join(super.WorkTree, sub.Path), GitDir: filepath.Join(super.GitDir, "modules", sub.Name), Format: super.Format,
	}
	// A crafted tree, or a file system that ignores case, can put a link in the folder's place.
	if present, _ := os.ReadDir(layout.WorkTree); len(present) > 0 || !git.IsRealDir(super.WorkTree, sub.Path) {
		return layout, errors.New("its path is taken by something else")
	}
	toWorkTree, err := filepath.Rel(layout.GitDir, layout.WorkTree)
	if err != nil {
		return layout, err
	}
	toGitDir, err := filepath.Rel(layout.WorkTree, layout.GitDir)
	if err != nil {
		return layout, err
	}
	files := w.repo.cache.commonFiles(sub.Content, layout.Format, sub.Remotes.config(sub.self(w.store)), w.store)
	files["config"] += "[core]\n\tworktree = " + quote(toWorkTree) + "\n"
	return layout, errors.Join(git.WriteFiles(layout.GitDir, files),
		git.WriteFiles(layout.WorkTree, map[string]string{".git": "gitdir: " + toGitDir + "\n"}))
}

// normalise gives all below root its owner, the modes of umask 022, and a time in the past: git does
// not trust the stat data of a file that is as new as the index.
func normalise(root string, owner int) error {
	past := unix.NsecToTimeval(time.Now().Add(-5 * time.Second).UnixNano())
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if info.Mode()&0o100 != 0 {
			mode = 0o755
		}
		if (info.IsDir() || info.Mode().IsRegular()) && info.Mode()&^fs.ModeDir != mode {
			if err := os.Chmod(path, mode); err != nil {
				return err
			}
		}
		if owner >= 0 {
			if err := os.Lchown(path, owner, owner); err != nil {
				return err
			}
		}
		if info.IsDir() {
			return nil
		}
		return os.NewSyscallError("lutimes", unix.Lutimes(path, []unix.Timeval{past, past}))
	})
}

package gitcache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"godel.dev/godel/internal/workspace/git"
)

// Changes turns a checkout into a copy of a local work tree: remove Deleted, then copy Changed.
type Changes struct {
	// Root is the work tree, to which the paths are relative.
	Root string
	// Changed holds files and symbolic links. One may take the place of a folder that Deleted emptied.
	Changed []string
	// Deleted holds files and symbolic links, and the folders of removed submodules.
	Deleted []string
}

// HasWorkTree reports whether the source has files on this host, which Changes can compare.
func (k *Checkout) HasWorkTree() bool { return k.WorkTree() != "" }

// WorkTree returns the top of the source's files on this host, or "".
func (k *Checkout) WorkTree() string {
	if k.from.local == nil {
		return ""
	}
	return k.from.local.WorkTree
}

// Changes compares the source's files with the commit, also those that git was told to assume
// unchanged. It takes in submodules and untracked repositories, leaves out what is ignored or
// outside a sparse checkout, and writes nothing in the source.
func (k *Checkout) Changes(ctx context.Context) (Changes, error) {
	if !k.HasWorkTree() {
		return Changes{}, repoError("%s has no work tree on this host, so it has no uncommitted changes", k.from.public)
	}
	c := comparer{objects: filepath.Join(k.Store(), "objects")}
	if err := c.compare(ctx, *k.from.local, "", k.resolved.Content); err != nil {
		return Changes{}, k.from.userError(err)
	}
	return Changes{Root: k.from.local.WorkTree, Changed: sortedSet(c.changed), Deleted: sortedSet(c.deleted)}, nil
}

type comparer struct {
	objects          string
	changed, deleted []string
}

func (c *comparer) compare(ctx context.Context, source git.Layout, prefix string, base content) error {
	runner := borrowing(source.Runner().Offline(), c.objects)
	suspects, settings, err := findSuspects(ctx, runner, source.Format, base.Commit)
	if err != nil {
		return err
	}
	for name, was := range suspects {
		if err := ctx.Err(); err != nil {
			return err
		}
		file := filepath.Join(source.WorkTree, name)
		var info os.FileInfo
		if git.IsRealDir(source.WorkTree, path.Dir(name)) {
			info, err = os.Lstat(file)
			if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
				return err
			}
		}
		if info == nil && was.skipped && settings.sparse {
			continue
		}
		isFile := info != nil && (info.Mode().IsRegular() || info.Mode()&os.ModeSymlink != 0)
		isDir := info != nil && info.IsDir()
		if isFile && !was.matches(file, info, settings.fileMode) {
			c.changed = append(c.changed, prefix+name)
		}
		if (was.mode == git.Gitlink && !isDir) || (was.mode != git.Gitlink && was.mode != absentMode && !isFile) {
			c.deleted = append(c.deleted, prefix+name)
		}
		if !isDir {
			continue
		}
		if nested, ok := git.Locate(file); ok && nested.WorkTree != "" {
			var nestedBase content
			if i := slices.IndexFunc(base.Submodules, func(sub submodule) bool { return sub.Path == name }); i >= 0 {
				nestedBase = base.Submodules[i].Content
			}
			if err := c.compare(ctx, nested, prefix+name+"/", nestedBase); err != nil {
				return err
			}
		}
	}
	return nil
}

// matches reports whether a file or link has the very bytes that the commit has. A touched file
// that git would convert or filter therefore counts as changed, which only costs a copy.
func (s suspect) matches(file string, info os.FileInfo, trustMode bool) bool {
	if !info.Mode().IsRegular() {
		target, err := os.Readlink(file)
		return err == nil && s.mode == linkMode && isBlob(s.id, strings.NewReader(target), int64(len(target)))
	}
	if !isFileMode(s.mode) || (trustMode && (s.mode == executableMode) != (info.Mode()&0o100 != 0)) {
		return false
	}
	// It may have become a pipe since it was looked at.
	content, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer content.Close()
	return isBlob(s.id, io.LimitReader(content, info.Size()), info.Size())
}

func isBlob(id string, content io.Reader, size int64) bool {
	return git.FormatOf(id).Sum(io.MultiReader(strings.NewReader(fmt.Sprintf("blob %d\x00", size)), content)) == id
}

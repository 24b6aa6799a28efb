package gitcache

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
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

// Changes compares the source's files with the commit. It takes in submodules and untracked
// repositories, leaves out what is ignored, and writes nothing in the source.
func (k *Checkout) Changes(ctx context.Context) (Changes, error) {
	if k.from.local == nil || k.from.local.WorkTree == "" {
		return Changes{}, repoError("%s has no work tree on this host, so it has no uncommitted changes", k.from.public)
	}
	temp, err := os.MkdirTemp(k.repo.cache.temp, "changes-")
	if err != nil {
		return Changes{}, err
	}
	defer os.RemoveAll(temp)
	c := comparer{index: filepath.Join(temp, "index"), objects: filepath.Join(k.Store(), "objects")}
	if err := c.compare(ctx, *k.from.local, "", k.resolved.Content); err != nil {
		return Changes{}, k.from.userError(err)
	}
	return Changes{Root: k.from.local.WorkTree, Changed: sortedSet(c.changed), Deleted: sortedSet(c.deleted)}, nil
}

type comparer struct {
	// index is where the source's index is copied to, because `git diff` refreshes it.
	index, objects   string
	changed, deleted []string
}

func (c *comparer) compare(ctx context.Context, source git.Layout, prefix string, base content) error {
	suspects, err := c.possiblyChanged(ctx, source, base.Commit)
	if err != nil {
		return err
	}
	for name, oldMode := range suspects {
		var info os.FileInfo
		if git.IsRealDir(source.WorkTree, path.Dir(name)) {
			info, err = os.Lstat(filepath.Join(source.WorkTree, name))
			if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
				return err
			}
		}
		isFile := info != nil && (info.Mode().IsRegular() || info.Mode()&os.ModeSymlink != 0)
		isDir := info != nil && info.IsDir()
		if isFile {
			c.changed = append(c.changed, prefix+name)
		}
		if (oldMode == git.Gitlink && !isDir) || (oldMode != git.Gitlink && oldMode != absentMode && !isFile) {
			c.deleted = append(c.deleted, prefix+name)
		}
		if !isDir {
			continue
		}
		if nested, ok := git.Locate(filepath.Join(source.WorkTree, name)); ok && nested.WorkTree != "" {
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

// possiblyChanged maps each path that may differ from commit to its mode there.
func (c *comparer) possiblyChanged(ctx context.Context, source git.Layout, commit string) (map[string]string, error) {
	if err := os.RemoveAll(c.index); err != nil {
		return nil, err
	}
	if _, err := source.CopyIndex(c.index); err != nil {
		return nil, err
	}
	runner := source.Runner().WithEnv("GIT_INDEX_FILE="+c.index, "GIT_ALTERNATE_OBJECT_DIRECTORIES="+strconv.Quote(c.objects)).
		WithConfig("core.splitIndex=false", "diff.autoRefreshIndex=true")
	// Filters are programs, and git-lfs writes into the repository. Without them a touched file
	// may count as changed, which only costs a copy.
	keys, err := runner.Output(ctx, "config", "-z", "--name-only", "--list")
	if err != nil {
		return nil, err
	}
	for _, key := range git.Records(keys) {
		if filter, ok := strings.CutPrefix(key, "filter."); ok {
			runner = runner.WithoutFilter(strings.TrimSuffix(filter, path.Ext(filter)))
		}
	}
	if commit == "" {
		commit = source.Format.EmptyTree()
	}
	raw, err := runner.Output(ctx, "diff", "--raw", "-z", "--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty", commit, "--")
	if err != nil {
		return nil, err
	}
	listing, err := runner.Output(ctx, "ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
	if err != nil {
		return nil, err
	}
	suspects := map[string]string{}
	for _, record := range git.Records(listing) {
		if untracked, ok := strings.CutPrefix(record, "? "); ok {
			suspects[strings.TrimSuffix(untracked, "/")] = absentMode
		} else if entry := git.ParseStage(record[2:]); entry.Mode == git.Gitlink {
			suspects[entry.Path] = git.Gitlink
		}
	}
	for _, change := range parseRawDiff(raw) {
		suspects[change.path] = change.oldMode
	}
	return suspects, nil
}

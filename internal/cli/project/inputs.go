package project

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// Inputs returns git's id for each file that RebuildOn names, as it is at a commit, or on disk if ref is "".
func (p *Project) Inputs(ctx context.Context, ref string) (map[string]string, error) {
	switch {
	case len(p.RebuildOn) == 0:
		return nil, nil
	case ref != "":
		return p.inputsAt(ctx, ref, p.RebuildOn, maxLinks)
	}
	root, err := os.OpenRoot(p.WorkTree)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	ids := map[string]string{}
	for _, pattern := range p.RebuildOn {
		names, err := p.find(ctx, root.FS(), pattern)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if err := p.addIDs(ids, root.FS(), name); err != nil {
				return nil, p.Locate(api.Invalidf("rebuild_on", "%v", err))
			}
		}
	}
	return ids, nil
}

// Unmatched returns the entries of RebuildOn that name none of the inputs.
func (p *Project) Unmatched(inputs map[string]string) []string {
	names := slices.Collect(maps.Keys(inputs))
	return slices.DeleteFunc(slices.Clone(p.RebuildOn), func(pattern string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return matches(pattern, name, true) })
	})
}

// find leaves ** to git, which does not go through node_modules.
func (p *Project) find(ctx context.Context, files fs.FS, pattern string) ([]string, error) {
	if !strings.Contains(pattern, "**") {
		return fs.Glob(files, pattern)
	}
	names, err := ListFiles(ctx, p.WorkTree)
	return slices.DeleteFunc(names, func(name string) bool { return !matches(pattern, name, false) }), err
}

func (p *Project) addIDs(ids map[string]string, files fs.FS, top string) error {
	return fs.WalkDir(files, top, func(name string, entry fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) || (err == nil && !entry.Type().IsRegular()) {
			return nil
		} else if err != nil {
			return err
		}
		file, err := files.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		info, err := file.Stat()
		if err != nil {
			return err
		}
		sum := p.Format.NewHash()
		fmt.Fprintf(sum, "blob %d\x00", info.Size())
		_, err = io.Copy(sum, file)
		ids[name] = fmt.Sprintf("%x", sum.Sum(nil))
		return err
	})
}

const maxLinks = 8

func (p *Project) inputsAt(ctx context.Context, ref string, patterns []string, links int) (map[string]string, error) {
	// Git lists less if it is told the part of each pattern that has no wildcard.
	args := []string{"--literal-pathspecs", "ls-tree", "-r", "-z", "--end-of-options", ref}
	for _, pattern := range patterns {
		if git.Exists(p.WorkTree, ".gitmodules") {
			// It may lead into a submodule, which git lists only by its own path.
			pattern, _, _ = strings.Cut(pattern, "/")
		}
		for strings.ContainsAny(pattern, `*?[\`) {
			pattern = path.Dir(pattern)
		}
		args = append(args, pattern)
	}
	records, err := runGit(ctx, p.WorkTree, args...)
	if err != nil {
		return nil, api.Invalidf("ref", "%q is not a branch, tag or commit of %s: %v", ref, p.WorkTree, err)
	}
	ids := map[string]string{}
	for _, record := range records {
		about, name, _ := strings.Cut(record, "\t")
		if !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, name, strings.HasPrefix(about, git.Gitlink)) }) {
			continue
		}
		if id := about[strings.LastIndexByte(about, ' ')+1:]; !strings.HasPrefix(about, "120000") {
			ids[name] = id
		} else if err := p.addLinked(ctx, ids, ref, name, id, links); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// addLinked adds what a link at a commit leads to, under the link's name.
func (p *Project) addLinked(ctx context.Context, ids map[string]string, ref, name, id string, links int) error {
	content, err := exec.CommandContext(ctx, "git", "-C", p.WorkTree, "cat-file", "blob", id).Output()
	target := path.Join(path.Dir(name), string(content))
	if err != nil || links == 0 || !fs.ValidPath(target) {
		return err
	}
	linked, err := p.inputsAt(ctx, ref, []string{target}, links-1)
	for found, id := range linked {
		ids[name+strings.TrimPrefix(found, target)] = id
	}
	return err
}

// ListFiles returns those that a sandbox would get from a work tree.
func ListFiles(ctx context.Context, workTree string) ([]string, error) {
	return runGit(ctx, workTree, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
}

func runGit(ctx context.Context, dir string, args ...string) ([]string, error) {
	output, err := exec.CommandContext(ctx, "git", append([]string{"-C", dir, "-c", "core.fsmonitor=false"}, args...)...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("git: %s", strings.TrimSpace(string(failed.Stderr)))
	}
	return git.Records(string(output)), err
}

// matches reports whether a pattern names a file or a folder that it is in. A part that is ** stands for any folders.
// With orInside it is enough that the pattern may name something below name.
func matches(pattern, name string, orInside bool) bool {
	want, morePattern, _ := strings.Cut(pattern, "/")
	part, moreName, _ := strings.Cut(name, "/")
	switch {
	case pattern == "" || name == "":
		return pattern == "" || orInside
	case want == "**":
		return matches(morePattern, name, orInside) || matches(pattern, moreName, orInside)
	}
	matched, _ := path.Match(want, part)
	return matched && matches(morePattern, moreName, orInside)
}

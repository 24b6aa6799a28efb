package gitwork

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// maxSubmoduleDepth bounds the processes that nested bundles can start.
const maxSubmoduleDepth = 16

// unpackExtras delivers the LFS objects and the submodules' bundles.
func (p *puller) unpackExtras(ctx context.Context, extras string) error {
	entries, err := p.git.Tree(ctx, extras)
	if err != nil {
		return err
	}
	var blobs []string
	for _, entry := range entries {
		oid, isLFS := strings.CutPrefix(entry.Path, lfsFolder)
		path, isSubmodule := strings.CutPrefix(entry.Path, submodulesFolder)
		known := (isLFS && git.ValidLFSID(oid)) || (isSubmodule && git.ValidPath(path))
		if !known || entry.Mode != "100644" {
			return unusable(fmt.Errorf("it carries a file named %q", entry.Path))
		}
		blobs = append(blobs, entry.ID)
	}
	lfs, err := p.git.LFSStore(ctx, p.commonDir)
	if err != nil {
		return err
	}
	keptAt := recordsOf(p.SandboxID) + "extras"
	keep := false
	err = p.git.ReadObjects(ctx, blobs, func(i int, content io.Reader) error {
		if oid, ok := strings.CutPrefix(entries[i].Path, lfsFolder); ok {
			return lfs.Add(oid, content)
		}
		path := strings.TrimPrefix(entries[i].Path, submodulesFolder)
		if err := p.pullSubmodule(ctx, path, content); err != nil {
			keep = true
			p.notef("The work in submodule %q was not pulled: %v. Run `git submodule update --init` and pull again, "+
				"or fetch %s from the bundle that `git cat-file blob %s` prints.", path, err, tipRef, entries[i].ID)
		}
		return nil
	})
	if err != nil || !keep {
		return err
	}
	return p.git.Run(ctx, "update-ref", keptAt, extras)
}

func (p *puller) pullSubmodule(ctx context.Context, path string, bundle io.Reader) error {
	if p.depth >= maxSubmoduleDepth {
		return fmt.Errorf("it is more than %d submodules deep", maxSubmoduleDepth)
	}
	layout, ok := p.locateSubmodule(ctx, path)
	if !ok {
		return fmt.Errorf("it is not initialised in %s", p.Repo)
	}
	sub := puller{
		Target: Target{Repo: layout.WorkTree, SandboxID: p.SandboxID, Branch: ownBranch(p.SandboxID)},
		git:    layout.Runner(),
		depth:  p.depth + 1,
	}
	pulled, err := sub.pull(ctx, bundle)
	if err != nil {
		return err
	}
	p.notef("The work in submodule %q is on its branch %s.", path, strings.Join(slices.Concat([]string{pulled.Branch}, pulled.Others, pulled.Refs), ", "))
	for _, note := range pulled.Notes {
		p.notef("In %q: %s", path, note)
	}
	return nil
}

// locateSubmodule goes by the user's index, so that a bundle cannot pick just any repository that
// lies below theirs.
func (p *puller) locateSubmodule(ctx context.Context, path string) (git.Layout, bool) {
	top, err := p.git.Output(ctx, "rev-parse", "--show-toplevel")
	if err != nil || !git.IsRealDir(top, path) {
		return git.Layout{}, false
	}
	staged, _ := p.git.Output(ctx, "ls-files", "-z", "--stage", "--full-name", "--", ":(top,literal)"+path)
	for _, record := range git.Records(staged) {
		if entry := git.ParseStage(record); entry.Path == path && entry.Mode == git.Gitlink {
			layout, ok := git.Locate(filepath.Join(top, path))
			return layout, ok && layout.WorkTree != ""
		}
	}
	return git.Layout{}, false
}

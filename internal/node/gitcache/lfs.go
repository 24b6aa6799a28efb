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

	"godel.dev/godel/internal/workspace/git"
)

// maxAwaited bounds what each Resolve spends on looking for objects that a source lacked.
const maxAwaited = 32

// lfsFile is a pointer that a checkout replaces with its object.
type lfsFile struct{ Path, OID string }

// gatherLFS stores the objects that a commit points at. A file whose object a local source does
// not have stays a pointer, as it is there.
func (g *contentBuilder) gatherLFS(ctx context.Context, from origin, commit string, entries []git.Entry) ([]lfsFile, error) {
	files, err := g.findPointers(ctx, commit, entries)
	if err != nil {
		return nil, err
	}
	store := g.repo.lfs()
	isMissing := func(file lfsFile) bool { return !store.Has(file.OID) }
	if !slices.ContainsFunc(files, isMissing) {
		return files, nil
	}
	var source git.LFSStore
	if from.local != nil {
		source, err = from.local.Runner().LFSStore(ctx, from.local.CommonDir)
	} else {
		var s scratch
		if s, err = g.repo.newScratch(git.FormatOf(commit)); err != nil {
			return nil, err
		}
		defer s.remove()
		// This skips what the store has, which git-lfs finds through the alternates.
		source, err = s.lfs(), g.repo.runLFS(ctx, s, from, commit, "fetch", remoteName, commit)
	}
	if err != nil {
		return nil, err
	}
	var added []string
	for _, file := range files {
		switch {
		case !isMissing(file):
		case source.Has(file.OID):
			if err := errors.Join(makeReadableDir(filepath.Dir(store.Path(file.OID))), store.Copy(source, file.OID)); err != nil {
				return nil, errors.Join(err, g.repo.addToInventory(added))
			}
			added = append(added, store.Path(file.OID))
		case from.local != nil && len(g.awaited) < maxAwaited:
			g.awaited = append(g.awaited, source.Path(file.OID))
		}
	}
	return slices.DeleteFunc(files, isMissing), g.repo.addToInventory(added)
}

func (s scratch) lfs() git.LFSStore { return git.LFSStore(filepath.Join(s.GitDir, "lfs", "objects")) }

// runLFS goes by the .lfsconfig of commit, which git-lfs looks for in HEAD.
func (r *repository) runLFS(ctx context.Context, s scratch, from origin, commit string, args ...string) error {
	if commit != "" {
		if err := git.WriteFiles(s.GitDir, map[string]string{"HEAD": commit + "\n"}); err != nil {
			return err
		}
	}
	return r.connect(ctx, s, from, func(runner git.Runner) error {
		return runner.WithConfig("lfs.locksverify=false").Run(ctx, append([]string{"lfs"}, args...)...)
	})
}

func (g *contentBuilder) findPointers(ctx context.Context, commit string, entries []git.Entry) ([]lfsFile, error) {
	if !slices.ContainsFunc(entries, func(entry git.Entry) bool { return path.Base(entry.Path) == ".gitattributes" }) {
		return nil, nil
	}
	s, err := g.repo.newScratch(git.FormatOf(commit))
	if err != nil {
		return nil, err
	}
	defer s.remove()
	if err := s.isolated().Run(ctx, "read-tree", commit); err != nil {
		return nil, err
	}
	blobs := map[string]string{}
	var query strings.Builder
	for _, entry := range entries {
		if isFileMode(entry.Mode) {
			blobs[entry.Path] = entry.ID
			query.WriteString(entry.Path + "\x00")
		}
	}
	answers, err := s.isolated().Feed(ctx, query.String(), "check-attr", "--cached", "-z", "--stdin", "filter")
	if err != nil {
		return nil, err
	}
	var paths, ids []string
	for answer := range slices.Chunk(strings.Split(answers, "\x00"), 3) {
		if len(answer) == 3 && answer[2] == "lfs" {
			paths, ids = append(paths, answer[0]), append(ids, blobs[answer[0]])
		}
	}
	var files []lfsFile
	err = g.git.ReadObjects(ctx, ids, func(i int, blob io.Reader) error {
		if oid := git.LFSPointer(blob); oid != "" {
			files = append(files, lfsFile{Path: paths[i], OID: oid})
		}
		return nil
	})
	return files, err
}

// replacePointer gives a checked-out pointer its object's content.
func (r *repository) replacePointer(workTree string, file lfsFile) error {
	target := filepath.Join(workTree, file.Path)
	if info, err := os.Lstat(target); err != nil || !info.Mode().IsRegular() || !git.IsRealDir(workTree, path.Dir(file.Path)) {
		return fmt.Errorf("the LFS pointer %q is not an ordinary file", file.Path)
	}
	object, err := os.Open(r.lfs().Path(file.OID))
	if err != nil {
		return err
	}
	defer object.Close()
	pointer, err := os.OpenFile(target, os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(pointer, object)
	return errors.Join(err, pointer.Close())
}

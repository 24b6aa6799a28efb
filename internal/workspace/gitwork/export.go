package gitwork

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// writePatch writes the changes from base to tip, with prefix before each path.
func (s *snapshot) writePatch(ctx context.Context, prefix string, to io.Writer) error {
	from := s.base
	if from == "" {
		from = s.layout.Format.EmptyTree()
	}
	renames := "--find-renames"
	if prefix != "" {
		renames = "--no-renames" // Git leaves the prefix out of its "rename from" lines.
	}
	err := s.git.Pipe(ctx, nil, to, "diff-tree", "-r", "--patch", "--binary", "--no-ext-diff", "--no-textconv",
		"--ignore-submodules=none", renames, "--src-prefix=a/"+prefix, "--dst-prefix=b/"+prefix, from, s.tip, "--")
	if err != nil {
		return err
	}
	for _, sub := range s.submodules {
		if err := sub.writePatch(ctx, prefix+sub.path+"/", to); err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshot) writeBundle(ctx context.Context, to io.Writer) error {
	extras, err := s.commitExtras(ctx)
	if err != nil {
		return err
	}
	contents := header{tip: s.tip, others: s.others, extras: extras}
	if s.base != "" {
		contents.prerequisites = []string{s.base}
	}
	if _, err := io.WriteString(to, contents.String()); err != nil {
		return err
	}
	return s.git.Pipe(ctx, strings.NewReader(s.revisions(s.tip, extras)), to,
		"pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset")
}

// commitExtras returns a commit of what the history refers to but does not hold, or "".
func (s *snapshot) commitExtras(ctx context.Context) (string, error) {
	oids, err := s.newLFSObjects(ctx)
	if err != nil {
		return "", err
	}
	var entries []git.Entry
	var files strings.Builder
	add := func(name, file string) {
		entries = append(entries, git.Entry{Mode: "100644", Path: name})
		files.WriteString(file + "\n")
	}
	for _, oid := range oids {
		add(lfsFolder+oid, s.lfs.Path(oid))
	}
	for _, sub := range s.submodules {
		file, err := os.Create(filepath.Join(sub.private, "bundle"))
		if err != nil {
			return "", err
		}
		if err := errors.Join(sub.writeBundle(ctx, file), file.Close()); err != nil {
			return "", err
		}
		add(submodulesFolder+sub.path, file.Name())
	}
	if len(entries) == 0 {
		return "", nil
	}
	ids, err := s.git.Feed(ctx, files.String(), "hash-object", "-w", "--no-filters", "--stdin-paths")
	if err != nil {
		return "", err
	}
	for i, id := range strings.Fields(ids) {
		entries[i].ID = id
	}
	if err := os.RemoveAll(filepath.Join(s.private, "index")); err != nil {
		return "", err
	}
	if err := s.enter(ctx, entries); err != nil {
		return "", err
	}
	tree, err := s.git.Output(ctx, "write-tree")
	if err != nil {
		return "", err
	}
	return s.commit(ctx, tree, "", "Carry LFS objects and submodule bundles")
}

// newLFSObjects returns the objects that the new commits point at and only the sandbox has.
func (s *snapshot) newLFSObjects(ctx context.Context) ([]string, error) {
	if !git.HasLFS() && !git.Exists(string(s.lfs)) {
		return nil, nil
	}
	var err error
	if s.lfs, err = s.git.LFSStore(ctx, s.layout.CommonDir); err != nil || !git.Exists(string(s.lfs)) {
		return nil, err
	}
	small, err := s.git.Feed(ctx, s.revisions(s.tip), "rev-list", "--objects", "--no-object-names", "--filter=blob:limit=1024", "--stdin")
	if err != nil {
		return nil, err
	}
	cached := git.LFSStore(filepath.Join(s.store, "lfs", "objects"))
	var oids []string
	err = s.git.ReadObjects(ctx, strings.Fields(small), func(_ int, content io.Reader) error {
		oid := git.LFSPointer(content)
		if oid == "" || (s.store != "" && cached.Has(oid)) {
			return nil
		}
		_, err := os.Stat(s.lfs.Path(oid))
		if err == nil {
			oids = append(oids, oid)
		} else if !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	})
	return oids, err
}

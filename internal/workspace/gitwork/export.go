package gitwork

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// maxPatchFile is the size above which a patch only says that a file differs, since git reads all of it into memory.
const maxPatchFile = 256 << 20

// writePatch writes the agent's changes, with prefix before each path.
func (r *repository) writePatch(ctx context.Context, prefix string, to io.Writer) error {
	before, after, err := r.patchSides(ctx)
	if err != nil {
		return err
	}
	large, err := r.largePaths(ctx)
	if err != nil {
		return err
	}
	diff := func(paths []string, options ...string) error {
		return r.git.Pipe(ctx, nil, to, slices.Concat([]string{"diff-tree", "-r", "--patch", "--no-ext-diff", "--no-textconv",
			"--ignore-submodules=none", "--src-prefix=a/" + prefix, "--dst-prefix=b/" + prefix}, options, []string{before, after, "--"}, paths)...)
	}
	renames := "--find-renames"
	if prefix != "" {
		renames = "--no-renames" // Git leaves the prefix out of its "rename from" lines.
	}
	if err := diff(pathspecs("exclude,literal", large), "--binary", renames); err != nil {
		return err
	}
	if len(large) > 0 {
		if err := diff(pathspecs("literal", large), "--no-renames"); err != nil {
			return err
		}
	}
	for _, sub := range r.submodules {
		if err := sub.writePatch(ctx, prefix+sub.path+"/", to); err != nil {
			return err
		}
	}
	return nil
}

// largePaths are those that a new commit gives a file too large for a patch.
func (r *repository) largePaths(ctx context.Context) ([]string, error) {
	files := slices.DeleteFunc(slices.Clone(r.versions), func(version git.Entry) bool { return !isFile(version) })
	if len(files) == 0 {
		return nil, nil
	}
	sizes, err := r.git.Feed(ctx, lines(idsOf(files)), "cat-file", "--buffer", "--batch-check=%(objectsize)")
	var large []string
	for i, text := range strings.Split(sizes, "\n") {
		if size, _ := strconv.Atoi(text); size > maxPatchFile {
			large = append(large, files[i].Path)
		}
	}
	return large, err
}

func (r *repository) writeBundle(ctx context.Context, to io.Writer) error {
	extras, err := r.commitExtras(ctx)
	if err != nil {
		return err
	}
	contents := header{tip: r.tip, others: r.others, extras: extras}
	if r.base != "" {
		contents.prerequisites = []string{r.base}
	}
	if _, err := io.WriteString(to, contents.String()); err != nil {
		return err
	}
	return r.git.Pipe(ctx, strings.NewReader(r.revisions(r.tip, extras)), to,
		"pack-objects", "--revs", "--stdout", "--quiet", "--delta-base-offset")
}

// commitExtras returns a commit of what the history refers to but does not hold, or "".
func (r *repository) commitExtras(ctx context.Context) (string, error) {
	oids, err := r.newLFSObjects(ctx)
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
		add(lfsFolder+oid, r.lfs.Path(oid))
	}
	for _, sub := range r.submodules {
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
	ids, err := r.git.Feed(ctx, files.String(), "hash-object", "-w", "--no-filters", "--stdin-paths")
	if err != nil {
		return "", err
	}
	for i, id := range strings.Fields(ids) {
		entries[i].ID = id
	}
	tree, err := r.editTree(ctx, r.layout.Format.EmptyTree(), entries)
	if err != nil {
		return "", err
	}
	return r.commit(ctx, tree, "", "Carry LFS objects and submodule bundles")
}

// newLFSObjects returns the objects that the new commits point at and only the sandbox has.
func (r *repository) newLFSObjects(ctx context.Context) ([]string, error) {
	if !git.HasLFS() && !git.Exists(string(r.lfs)) {
		return nil, nil
	}
	var err error
	if r.lfs, err = r.git.LFSStore(ctx, r.layout.CommonDir); err != nil || !git.Exists(string(r.lfs)) {
		return nil, err
	}
	small, err := r.git.Feed(ctx, r.revisions(r.tip), "rev-list", "--objects", "--no-object-names", "--filter=blob:limit=1024", "--stdin")
	if err != nil {
		return nil, err
	}
	cached := git.LFSStore(filepath.Join(r.Store, "lfs", "objects"))
	var oids []string
	err = r.git.ReadObjects(ctx, strings.Fields(small), func(_ int, content io.Reader) error {
		oid := git.LFSPointer(content)
		if oid == "" || (r.Store != "" && cached.Has(oid)) {
			return nil
		}
		_, err := os.Stat(r.lfs.Path(oid))
		if err == nil {
			oids = append(oids, oid)
		} else if !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	})
	return oids, err
}

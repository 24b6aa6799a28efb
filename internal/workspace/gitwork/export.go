package gitwork

import (
	"context"
	"errors"
	"fmt"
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
	large, err := r.largePaths(ctx, before, after)
	if err != nil {
		return err
	}
	renames := "--find-renames"
	if prefix != "" {
		renames = "--no-renames" // Git leaves the prefix out of its "rename from" lines.
	}
	err = r.git.Pipe(ctx, nil, to, append([]string{"diff-tree", "-r", "--patch", "--binary", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none",
		renames, "--src-prefix=a/" + prefix, "--dst-prefix=b/" + prefix, before, after, "--"}, pathspecs("exclude,literal", large)...)...)
	if err != nil {
		return err
	}
	if len(large) > 0 {
		changes, err := r.git.Output(ctx, append([]string{"diff-tree", "-r", "--no-renames", before, after, "--"}, pathspecs("literal", large)...)...)
		if err != nil {
			return err
		}
		if _, err := io.WriteString(to, describeAsBinary(changes, prefix)); err != nil {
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

// describeAsBinary turns a raw diff into the patch that git writes for binary files, for which it would read a new one.
func describeAsBinary(changes, prefix string) string {
	var patch strings.Builder
	for line := range strings.Lines(changes) {
		details, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "\t")
		side := func(letter string) string {
			if rest, isQuoted := strings.CutPrefix(name, `"`); isQuoted {
				return `"` + letter + prefix + rest
			}
			return letter + prefix + name
		}
		fields, before, after := strings.Fields(details[1:]), side("a/"), side("b/")
		fmt.Fprintln(&patch, "diff --git", before, after)
		switch fields[4] {
		case "A":
			before = os.DevNull
			fmt.Fprintln(&patch, "new file mode", fields[1])
		case "D":
			after = os.DevNull
			fmt.Fprintln(&patch, "deleted file mode", fields[0])
		}
		fmt.Fprintf(&patch, "index %s..%s\nBinary files %s and %s differ\n", fields[2], fields[3], before, after)
	}
	return patch.String()
}

// largePaths are those that have a file too large for a patch in either tree.
func (r *repository) largePaths(ctx context.Context, before, after string) ([]string, error) {
	output, err := r.git.Output(ctx, "diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules", before, after)
	var ids, paths []string
	for change := range slices.Chunk(git.Records(output), 2) {
		ids, paths = append(ids, strings.Fields(change[0])[2:4]...), append(paths, change[1], change[1])
	}
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	sizes, err := r.git.Feed(ctx, lines(ids), "cat-file", "--buffer", "--batch-check=%(objectsize)")
	var large []string
	for i, text := range strings.Split(sizes, "\n") {
		if size, _ := strconv.Atoi(text); size > maxPatchFile {
			large = append(large, paths[i])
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
	input, args := r.revisions(r.tip, extras), []string{"pack-objects", "--stdout", "--quiet", "--delta-base-offset"}
	if !r.isPartial {
		return r.git.Pipe(ctx, strings.NewReader(input), to, append(args, "--revs")...)
	}
	// Its own walk cannot pass over a missing tree.
	objects, err := r.listObjects(ctx, input)
	if err != nil {
		return err
	}
	return r.git.Pipe(ctx, strings.NewReader(lines(strings.FieldsFunc(objects, func(r rune) bool { return r == '\n' }))), to, args...)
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
	small, err := r.listObjects(ctx, r.revisions(r.tip), "--no-object-names", "--filter=blob:limit=1024")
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

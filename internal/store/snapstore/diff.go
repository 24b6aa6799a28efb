package snapstore

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
)

const (
	// maxTextFile is the size above which a file counts as binary.
	maxTextFile = 8 << 20
	// binaryProbe is how far into a file git looks for a zero byte.
	binaryProbe = 8000
)

// Diff writes the changes from one snapshot's tree at path to another's, as git would. It leaves out
// .git, and what git does not track: empty folders, FIFOs, times and attributes.
func (s *Store) Diff(ctx context.Context, team, idA, idB, path string, to io.Writer) error {
	from, err := s.teamStore(team)
	if err != nil {
		return err
	}
	var roots [2]*entry
	found := false
	for side, id := range []string{idA, idB} {
		manifest, err := from.manifest(ctx, id)
		if err != nil {
			return err
		}
		tree, has := manifest.Tree(path)
		found = found || has
		if roots[side], err = from.flatten(ctx, tree.Layers); err != nil {
			return err
		}
	}
	if !found {
		return api.Errorf(api.CodeNotFound, "neither %s nor %s holds %s", idA, idB, path)
	}
	d := differ{out: bufio.NewWriter(to), old: chunkReader{from: from}, new: chunkReader{from: from}}
	defer d.old.close()
	defer d.new.close()
	if err := d.folders(ctx, roots[0], roots[1]); err != nil {
		return err
	}
	return d.out.Flush()
}

type differ struct {
	out      *bufio.Writer
	old, new chunkReader
	path     []string
}

func childrenOf(e *entry) []*entry {
	if e == nil {
		return nil
	}
	return e.children
}

// tracked returns nil unless e is a file or a symlink.
func tracked(e *entry) *entry {
	if e != nil && (e.kind == kindFile || e.kind == kindSymlink) {
		return e
	}
	return nil
}

func (d *differ) folders(ctx context.Context, before, after *entry) error {
	for a, b := range pairs(childrenOf(before), childrenOf(after)) {
		name := cmp.Or(a, b).name
		if name == ".git" {
			continue
		}
		d.path = append(d.path, name)
		if err := d.files(ctx, tracked(a), tracked(b)); err != nil {
			return err
		}
		if err := d.folders(ctx, a, b); err != nil {
			return err
		}
		d.path = d.path[:len(d.path)-1]
	}
	return ctx.Err()
}

func gitMode(e *entry) string {
	switch {
	case e.kind == kindSymlink:
		return "120000"
	case e.mode&0o100 != 0:
		return "100755"
	}
	return "100644"
}

func (d *differ) files(ctx context.Context, a, b *entry) (err error) {
	if a == nil && b == nil {
		return nil
	}
	same := false
	if a != nil && b != nil {
		if a.kind != b.kind {
			if err := d.files(ctx, a, nil); err != nil {
				return err
			}
			return d.files(ctx, nil, b)
		}
		if same, err = d.sameContent(ctx, a, b); err != nil || (same && gitMode(a) == gitMode(b)) {
			return err
		}
	}
	path := strings.Join(d.path, "/")
	nameA, nameB := quotePath("a/"+path), quotePath("b/"+path)
	fmt.Fprintf(d.out, "diff --git %s %s\n", nameA, nameB)
	switch {
	case a == nil:
		nameA = "/dev/null"
		fmt.Fprintf(d.out, "new file mode %s\n", gitMode(b))
	case b == nil:
		nameB = "/dev/null"
		fmt.Fprintf(d.out, "deleted file mode %s\n", gitMode(a))
	case gitMode(a) != gitMode(b):
		fmt.Fprintf(d.out, "old mode %s\nnew mode %s\n", gitMode(a), gitMode(b))
	}
	if !same {
		if err := d.content(ctx, a, b, nameA, nameB); err != nil {
			return err
		}
	}
	// An empty write reports the failure of an earlier one.
	_, err = d.out.Write(nil)
	return err
}

func (d *differ) content(ctx context.Context, a, b *entry, nameA, nameB string) error {
	before, isText, err := readText(ctx, &d.old, a)
	var after string
	if err == nil && isText {
		after, isText, err = readText(ctx, &d.new, b)
	}
	switch {
	case err != nil:
		return err
	case !isText:
		fmt.Fprintf(d.out, "Binary files %s and %s differ\n", nameA, nameB)
	case before != after:
		fmt.Fprintf(d.out, "--- %s\n+++ %s\n", endName(nameA), endName(nameB))
		writeHunks(d.out, slices.Collect(strings.Lines(before)), slices.Collect(strings.Lines(after)))
	}
	return nil
}

func readText(ctx context.Context, from *chunkReader, e *entry) (text string, isText bool, err error) {
	if e == nil {
		return "", true, nil
	}
	if e.size > maxTextFile {
		return "", false, nil
	}
	var content strings.Builder
	content.Grow(int(e.size))
	_, err = io.Copy(&content, from.file(ctx, e))
	text = content.String()
	return text, !strings.Contains(text[:min(len(text), binaryProbe)], "\x00"), err
}

// sameContent reads the files only if they are of one size and lie in different places.
func (d *differ) sameContent(ctx context.Context, a, b *entry) (bool, error) {
	if a.size != b.size {
		return false, nil
	}
	samePlace := func(x, y extent) bool {
		return x.at == y.at && *x.chunk == *y.chunk && x.offset == y.offset && x.size == y.size
	}
	if a.data == b.data && slices.EqualFunc(a.extents, b.extents, samePlace) {
		return true, nil
	}
	if a.kind == kindSymlink {
		return false, nil
	}
	readerA, readerB := d.old.file(ctx, a), d.new.file(ctx, b)
	partA, partB := make([]byte, min(a.size, scratchSize)), make([]byte, min(a.size, scratchSize))
	for {
		countA, errA := readUpTo(readerA, partA)
		countB, errB := readUpTo(readerB, partB)
		if err := cmp.Or(errA, errB); err != nil || !bytes.Equal(partA[:countA], partB[:countB]) {
			return false, err
		}
		if countA == 0 {
			return true, nil
		}
	}
}

// quotePath quotes as git does by default.
func quotePath(path string) string {
	var quoted strings.Builder
	for _, b := range []byte(path) {
		if index := strings.IndexByte("\a\b\t\n\v\f\r\"\\", b); index >= 0 {
			quoted.WriteString(`\` + `abtnvfr"\`[index:index+1])
		} else if b < ' ' || b > '~' {
			fmt.Fprintf(&quoted, `\%03o`, b)
		} else {
			quoted.WriteByte(b)
		}
	}
	if quoted.Len() == len(path) {
		return path
	}
	return `"` + quoted.String() + `"`
}

// endName marks where a name with spaces ends, for patch(1).
func endName(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

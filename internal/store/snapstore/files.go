package snapstore

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"godel.dev/godel/pkg/api"
)

// Files reads single files and folders of a snapshot, by the paths that they had in the sandbox.
type Files struct {
	from     teamStore
	manifest Manifest
	// Links maps paths to the targets of symbolic links that the sandbox had, but that no tree holds.
	Links map[string]string
	trees map[string]*entry
}

// Files opens a snapshot. The result is for one goroutine.
func (s *Store) Files(ctx context.Context, team, id string) (*Files, error) {
	from, err := s.teamStore(team)
	if err != nil {
		return nil, err
	}
	manifest, err := from.manifest(ctx, id)
	return &Files{from: from, manifest: manifest, trees: map[string]*entry{}}, err
}

// child returns what is at name, whose folder is parent, or nil. A tree hides what is below its path, as a mount does.
func (f *Files) child(ctx context.Context, parent *entry, name string) (_ *entry, err error) {
	if tree, isTree := f.manifest.Tree(name); isTree {
		if f.trees[name] == nil {
			f.trees[name], err = f.from.flatten(ctx, tree.Layers)
		}
		return f.trees[name], err
	}
	if found := parent.child(path.Base(name)); found != nil {
		return found, nil
	}
	if target, isLink := f.Links[name]; isLink {
		return &entry{kind: kindSymlink, mode: 0o777, data: target}, nil
	}
	if name == "/" || slices.ContainsFunc(f.manifest.Trees, func(tree Tree) bool { return strings.HasPrefix(tree.Path, name+"/") }) {
		return &entry{kind: kindFolder, mode: 0o755}, nil
	}
	return nil, nil
}

// find returns an entry and its real path. It follows a link at the end only if asked to.
func (f *Files) find(ctx context.Context, name string, follow bool) (*entry, string, error) {
	const maxLinks = 40
	root, err := f.child(ctx, nil, "/")
	at, way, links := "/", []*entry{root}, 0
	for rest := strings.Split(name, "/"); len(rest) > 0 && err == nil; {
		part, current := rest[0], way[len(way)-1]
		rest = rest[1:]
		var next *entry
		switch {
		case !current.isFolder():
			return nil, "", syscall.ENOTDIR
		case part == "" || part == ".":
			continue
		case part == "..":
			at, way = path.Dir(at), way[:max(len(way)-1, 1)]
			continue
		}
		switch next, err = f.child(ctx, current, path.Join(at, part)); {
		case err != nil:
		case next == nil:
			err = fs.ErrNotExist
		case next.kind != kindSymlink || (len(rest) == 0 && !follow):
			at, way = path.Join(at, part), append(way, next)
		case links == maxLinks:
			err = syscall.ELOOP
		default:
			if links, rest = links+1, append(strings.Split(next.data, "/"), rest...); path.IsAbs(next.data) {
				at, way = "/", way[:1]
			}
		}
	}
	return way[len(way)-1], at, err
}

func cannotRead(name string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist) && !isDescribed(err):
		return api.Errorf(api.CodeNotFound, "cannot read %q: no such file or directory among the saved files", name)
	case isDescribed(err):
		return err
	}
	return api.Errorf(api.CodeInvalid, "cannot read %q: %v", name, err)
}

// ReadFile copies a regular file. name is absolute.
func (f *Files) ReadFile(ctx context.Context, name string, to io.Writer) error {
	switch found, _, err := f.find(ctx, name, true); {
	case err != nil:
		return cannotRead(name, err)
	case found.isFolder():
		return cannotRead(name, syscall.EISDIR)
	case found.kind != kindFile:
		return cannotRead(name, errors.New("it is not a regular file"))
	default:
		chunks := chunkReader{from: f.from}
		defer chunks.close()
		_, err := io.Copy(to, chunks.file(ctx, found))
		return err
	}
}

// Pack writes a file, a link or a folder as a tar whose top entry has the name top, as package tarcopy would.
func (f *Files) Pack(ctx context.Context, name, top string, to io.Writer) error {
	found, at, err := f.find(ctx, name, false)
	if err != nil {
		return cannotRead(name, err)
	}
	if found.kind == kindFIFO {
		return cannotRead(name, errors.New("it is not a file, a directory or a symlink"))
	}
	buffered := bufio.NewWriterSize(to, scratchSize)
	a := archiver{Files: f, archive: tar.NewWriter(buffered), chunks: chunkReader{from: f.from}, buffer: make([]byte, scratchSize)}
	defer a.chunks.close()
	if err := a.add(ctx, found, at, top); err != nil {
		return err
	}
	return errors.Join(a.archive.Close(), buffered.Flush())
}

type archiver struct {
	*Files
	archive *tar.Writer
	chunks  chunkReader
	buffer  []byte
}

// add writes the entry whose real path is at.
func (a *archiver) add(ctx context.Context, e *entry, at, name string) error {
	header := &tar.Header{Name: name, Mode: int64(e.mode & 0o1777), ModTime: e.modified.time(), Format: tar.FormatPAX}
	switch e.kind {
	case kindFolder:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case kindSymlink:
		header.Typeflag, header.Linkname = tar.TypeSymlink, e.data
	case kindFile:
		header.Typeflag, header.Size = tar.TypeReg, e.size
	default:
		return nil
	}
	if err := a.archive.WriteHeader(header); err != nil {
		return err
	}
	if e.kind == kindFile {
		_, err := io.CopyBuffer(a.archive, a.chunks.file(ctx, e), a.buffer)
		return err
	}
	for _, childName := range a.namesIn(e, at) {
		child, err := a.child(ctx, e, path.Join(at, childName))
		if err == nil {
			err = a.add(ctx, child, path.Join(at, childName), name+"/"+childName)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// namesIn lists a folder, with the ways to the trees below it.
func (f *Files) namesIn(folder *entry, at string) (names []string) {
	for _, child := range folder.children {
		names = append(names, child.name)
	}
	for _, tree := range f.manifest.Trees {
		if rest, below := strings.CutPrefix(tree.Path, strings.TrimSuffix(at, "/")+"/"); below && rest != "" && folder.isFolder() {
			first, _, _ := strings.Cut(rest, "/")
			names = append(names, first)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

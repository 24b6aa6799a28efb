package snapstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
)

// streamScanner is a scanner for a folder that a VM reads out. It trusts nothing in it.
type streamScanner struct {
	packer     *packer
	from       *overlaystream.Reader
	marks      marks
	needsLower bool
	links      map[int64]*entry
	entries    int
	// held is about how much of the listing's texts and extents is in memory.
	held int
}

const maxHeld = 256 << 20

func (s *streamScanner) hold(size int) error {
	if s.held += size; s.held > maxHeld {
		return api.Errorf(api.CodeTooLarge, "the names, links and attributes of one tree take more than %d MiB", maxHeld>>20)
	}
	return nil
}

var errBadStream = errors.New("the sandbox sent a listing that makes no sense")

// readStream takes the marks of the overlay, if the tree is one.
func (d *draft) readStream(ctx context.Context, p *packer, marks marks) error {
	stream, err := d.Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	s := streamScanner{packer: p, from: overlaystream.NewReader(stream), marks: marks, links: map[int64]*entry{}}
	if d.top, err = s.top(); err != nil {
		return fmt.Errorf("reading %s: %w", d.Path, err)
	}
	d.top.name, d.top.opaque, d.top.redirect, d.needsLower = "", false, "", s.needsLower
	return nil
}

// top reads the whole stream, whose first entry is the folder that holds the rest.
func (s *streamScanner) top() (*entry, error) {
	first, err := s.from.Next()
	if err != nil {
		return nil, err
	}
	top, err := s.entry(first, 0)
	if err != nil {
		return nil, err
	}
	if !top.isFolder() {
		return nil, errBadStream
	}
	return top, nil
}

// entry returns nil for what snapshots leave out.
func (s *streamScanner) entry(sent overlaystream.Entry, depth int) (*entry, error) {
	if s.entries++; s.entries > maxEntries {
		return nil, errTooMany
	}
	if depth > maxDepth {
		return nil, errTooDeep
	}
	size := len(sent.Name) + len(sent.Target)
	for _, x := range sent.Xattrs {
		size += 32 + len(x.Name) + len(x.Value)
	}
	if err := s.hold(size); err != nil {
		return nil, err
	}
	e := &entry{name: sent.Name, mode: sent.Mode, owner: sent.Owner, modified: timestamp{sent.Seconds, sent.Nanoseconds}}
	var err error
	switch sent.Kind {
	case overlaystream.Folder:
		e.kind = kindFolder
		s.takeXattrs(e, sent.Xattrs)
		return e, s.folder(e, depth)
	case overlaystream.File:
		e.kind, e.size = kindFile, sent.Size
		s.takeXattrs(e, sent.Xattrs)
		err = s.from.Extents(sent, func(at, size int64, data io.Reader) error {
			if size == sent.Size {
				return s.packer.addFile(e, data)
			}
			_, err := s.packer.addRange(e, at, size, data)
			return errors.Join(err, s.hold(32))
		})
	case overlaystream.Symlink:
		if e.kind, e.mode, e.data = kindSymlink, 0o777, sent.Target; e.data == "" || strings.Contains(e.data, "\x00") {
			err = errBadStream
		}
	case overlaystream.FIFO:
		e.kind = kindFIFO
	case overlaystream.Again:
		if first := s.links[sent.Link]; first != nil {
			return first.named(sent.Name), nil
		}
		return nil, errBadStream
	case overlaystream.Other:
		if s.marks == "" {
			return nil, nil
		}
		s.needsLower = true
		return &entry{name: sent.Name, kind: kindWhiteout, socket: sent.Mode != 0}, nil
	default:
		err = errBadStream
	}
	if sent.Link != 0 {
		e.link, s.links[sent.Link] = new(linkGroup), e
	}
	return e, err
}

func (s *streamScanner) takeXattrs(e *entry, sent []overlaystream.Xattr) {
	for _, x := range sent {
		switch shown, mark := s.marks.interpret(x.Name); {
		case strings.HasPrefix(shown, userXattrs) && !strings.Contains(shown, "\x00"):
			e.xattrs = append(e.xattrs, xattr{shown, x.Value})
		case !e.isFolder():
		case mark == "opaque":
			e.opaque = x.Value == "y"
		case mark == "redirect":
			e.redirect, s.needsLower = x.Value, true
		}
	}
	slices.SortFunc(e.xattrs, func(a, b xattr) int { return strings.Compare(a.name, b.name) })
	e.xattrs = slices.CompactFunc(e.xattrs, func(a, b xattr) bool { return a.name == b.name })
}

func (s *streamScanner) folder(e *entry, depth int) error {
	for last := ""; ; {
		sent, err := s.from.Next()
		switch {
		case err != nil || sent.Kind == overlaystream.End:
			return err
		case !validEntryName(sent.Name) || sent.Name <= last:
			return errBadStream
		}
		child, err := s.entry(sent, depth+1)
		if err != nil {
			return err
		}
		if last = sent.Name; child != nil {
			e.children = append(e.children, child)
		}
	}
}

// The memory of a snapshot is the one file of a tree.
const (
	MemoryTree = "memory"
	MemoryFile = "image"
)

func (u *upload) storeMemory(write func(io.Writer) error) (Tree, error) {
	defer func(keep bool) { u.keep = keep }(u.keep)
	u.keep = false
	content, writing := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		writing.CloseWithError(write(writing))
	}()
	file := &entry{name: MemoryFile, kind: kindFile, mode: 0o400}
	var err error
	file.size, err = (&packer{upload: u}).cut(file, 0, content)
	_ = content.Close()
	if <-written; err != nil {
		return Tree{}, err
	}
	whole, err := u.addLayer(&entry{kind: kindFolder, mode: 0o700, children: []*entry{file}})
	return Tree{Path: MemoryTree, Layers: []LayerID{whole.id.withBase(true)}, Base: 1}, err
}

//go:build linux && amd64

// Package erofs writes folders of the host as an uncompressed EROFS disk, which Linux 5.4 and later
// mount. It merges an overlay's layers on the way, needs no root, and keeps hard links and holes,
// which is more than mkfs.erofs or go-erofs does.
package erofs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostsystem"
	"godel.dev/godel/pkg/driver"
)

// Tree is what a disk will hold. It has read all but the files' content.
type Tree struct {
	root        *node
	user, group uint32
	linked      map[inode]*node
}

type inode struct{ device, number uint64 }

type node struct {
	source string
	mode   uint32
	// user and group are those on the disk.
	user, group uint32
	// stored is how much of the size is no hole.
	size, stored int64
	modified     syscall.Timespec
	// changed and inode are the source's.
	changed syscall.Timespec
	inode   uint64
	xattrs  []xattr
	opaque  bool
	// content is a link's target, or a folder's encoded entries.
	content  []byte
	children map[string]*node

	// The rest is set by Write.
	id, block, names uint64
	parent           *node
}

type xattr struct{ name, value string }

func (t *Tree) newFolder() *node {
	return &node{mode: unix.S_IFDIR | 0o755, user: t.user, group: t.group, children: map[string]*node{}}
}

// NewTree returns an empty tree, for a sandbox with that user and group.
func NewTree(user, group int) *Tree {
	t := &Tree{user: uint32(user), group: uint32(group)}
	t.root = t.newFolder()
	return t
}

// AddFolder makes a folder and its parents, unless they are there.
func (t *Tree) AddFolder(path string) { t.folder(path) }

// Has reports whether there is something at an absolute path.
func (t *Tree) Has(path string) bool { return t.root.find(path[1:]) != nil }

func (t *Tree) folder(path string) *node {
	at := t.root
	for name := range strings.FieldsFuncSeq(path, func(letter rune) bool { return letter == '/' }) {
		if next := at.children[name]; next == nil || next.children == nil {
			at.children[name] = t.newFolder()
		}
		at = at.children[name]
	}
	return at
}

// Layers are the folders of an overlay with userxattr, topmost first.
type Layers struct {
	Dirs []string
	// Owners is as a driver.Tree gives it.
	Owners map[string]driver.Ownership
	// OnHost says that the result is to be a layer too, and so must still hide what lies below.
	OnHost bool
}

// AddLayers shows at path what the overlay would show.
func (t *Tree) AddLayers(path string, layers Layers) error {
	top := t.folder(path)
	for _, layer := range slices.Backward(layers.Dirs) {
		t.linked = map[inode]*node{}
		// The result is top itself, since a layer's own top is never opaque.
		if _, err := (reader{tree: t, layer: layer, Layers: layers}).read(layer, top); err != nil {
			return err
		}
	}
	return nil
}

// AddPublic shows the host's paths at the same places, as far as every user may read them and skip
// does not object. A path that is missing is left out.
func (t *Tree) AddPublic(paths []string, skip func(path string) bool) error {
	t.linked = map[inode]*node{}
	for _, path := range paths {
		found, err := reader{tree: t, skip: skip}.read(path, nil)
		if err != nil {
			return err
		}
		if found != nil {
			t.folder(filepath.Dir(path)).children[filepath.Base(path)] = found
		}
	}
	return nil
}

// AddFiles makes each of the files below top.
func (t *Tree) AddFiles(top string, files hostsystem.Files) {
	for _, path := range files.Paths() {
		file, stat := files[path], syscall.Stat_t{}
		n := &node{mode: file.Mode, source: file.Source}
		switch {
		case file.Mode&unix.S_IFMT == unix.S_IFDIR:
			n = t.folder(top + path)
			n.mode = file.Mode
		case file.Source == "":
			n.content = []byte(file.Content)
		case syscall.Stat(file.Source, &stat) == nil:
			n.size, n.stored, n.modified, n.changed, n.inode = stat.Size, stat.Blocks*512, stat.Mtim, stat.Ctim, stat.Ino
		default:
			continue
		}
		n.user, n.group = uint32(file.User), uint32(file.Group)
		t.folder(filepath.Dir(top + path)).children[filepath.Base(path)] = n
	}
}

// reader reads a layer, or else the host's public files.
type reader struct {
	tree  *Tree
	layer string
	Layers
	skip func(string) bool
}

// read lays path over below. It returns nil for a whiteout and for what is left out.
func (r reader) read(path string, below *node) (*node, error) {
	var stat syscall.Stat_t
	if err := syscall.Lstat(path, &stat); errors.Is(err, fs.ErrNotExist) && path != r.layer {
		return nil, nil
	} else if err != nil {
		return nil, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	kind, key := stat.Mode&unix.S_IFMT, inode{stat.Dev, stat.Ino}
	needed := map[bool]uint32{true: 0o005, false: 0o004}[kind == unix.S_IFDIR]
	if r.layer == "" && (stat.Mode&needed != needed || r.skip(path)) {
		return nil, nil
	}
	if first := r.tree.linked[key]; first != nil {
		return first, nil
	}
	n := &node{source: path, mode: stat.Mode, modified: stat.Mtim, changed: stat.Ctim, inode: stat.Ino}
	if own := r.Owners[path]; r.layer != "" {
		n.user, n.group, n.mode = uint32(own.User.Number(int(r.tree.user))), uint32(own.Group.Number(int(r.tree.group))), n.mode|own.SetID
	} else if user, group, ofSystem := hostsystem.Owner(stat.Uid, stat.Gid); ofSystem {
		n.user, n.group = uint32(user), uint32(group)
	} else {
		n.mode &^= unix.S_ISUID | unix.S_ISGID
	}
	var err error
	switch kind {
	case unix.S_IFDIR:
		return r.readFolder(n, below)
	case unix.S_IFREG:
		n.size, n.stored = stat.Size, stat.Blocks*512
		err = n.whileOpen(func() error { r.readXattrs(n); return nil })
	case unix.S_IFLNK:
		var target string
		target, err = os.Readlink(path)
		n.content = []byte(target)
	case unix.S_IFIFO:
	case unix.S_IFCHR:
		if !r.OnHost {
			return nil, nil
		}
		return &node{mode: unix.S_IFCHR}, nil
	default:
		return nil, nil
	}
	if stat.Nlink > 1 {
		r.tree.linked[key] = n
	}
	return n, err
}

func (r reader) readFolder(n, below *node) (*node, error) {
	n.children = map[string]*node{}
	return n, n.whileOpen(func() error {
		opaque := r.readXattrs(n) && n.source != r.layer
		n.opaque = r.OnHost && (opaque || (below != nil && (below.opaque || below.children == nil)))
		if below != nil && below.children != nil && !opaque {
			n.children = below.children
			*below = *n
		}
		// Nothing shows through an opaque folder, so a whiteout in it would be listed as a file.
		r.OnHost = r.OnHost && !n.opaque
		entries, err := os.ReadDir(n.source)
		for _, entry := range entries {
			child, err := r.read(filepath.Join(n.source, entry.Name()), n.children[entry.Name()])
			if err != nil {
				return err
			}
			if n.children[entry.Name()] = child; child == nil {
				delete(n.children, entry.Name())
			}
		}
		return err
	})
}

// whileOpen lends a file that shuts out its owner another mode, unless this process is root's.
func (n *node) whileOpen(read func() error) error {
	needed := map[bool]uint32{true: 0o500, false: 0o400}[n.children != nil]
	if n.mode&needed == needed || os.Geteuid() == 0 || syscall.Chmod(n.source, n.mode&0o7777|needed) != nil {
		return read()
	}
	return errors.Join(read(), syscall.Chmod(n.source, n.mode&0o7777))
}

func (r reader) readXattrs(n *node) (opaque bool) {
	const mark, escape = "user.overlay.", "overlay."
	if r.layer == "" {
		return false
	}
	size, _ := unix.Llistxattr(n.source, nil)
	if size <= 0 {
		return false
	}
	scratch := make([]byte, 64<<10)
	size, _ = unix.Llistxattr(n.source, scratch)
	for name := range strings.SplitSeq(string(scratch[:max(size, 0)]), "\x00") {
		size, err := unix.Lgetxattr(n.source, name, scratch)
		rest, marked := strings.CutPrefix(name, mark)
		own, escaped := strings.CutPrefix(rest, escape)
		switch {
		case err != nil || !strings.HasPrefix(name, "user."):
		case !marked:
			n.xattrs = append(n.xattrs, xattr{name, string(scratch[:size])})
		case escaped:
			n.xattrs = append(n.xattrs, xattr{mark + own, string(scratch[:size])})
		case rest == "opaque":
			opaque = string(scratch[:size]) == "y"
		}
	}
	return opaque
}

func (n *node) sortedNames() []string { return slices.Sorted(maps.Keys(n.children)) }

// Digest is the same for trees that give the same disk, as long as a file's time changes with its content.
func (t *Tree) Digest() string {
	sum := sha256.New()
	fmt.Fprintln(sum, t.user, t.group)
	t.root.describe(sum, "")
	return fmt.Sprintf("%x", sum.Sum(nil)[:16])
}

func (n *node) describe(to io.Writer, name string) {
	fmt.Fprintf(to, "%q %q %o %d:%d %t %d %v %q %d", name, n.source, n.mode, n.user, n.group, n.opaque, n.size, n.modified, n.xattrs, len(n.children))
	if n.children == nil {
		fmt.Fprintf(to, "%q", n.content)
	}
	for _, name := range n.sortedNames() {
		n.children[name].describe(to, name)
	}
}

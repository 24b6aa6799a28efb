package snapstore

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// Image is what Import reads.
type Image struct {
	// Layers are uncompressed tar archives, bottom first.
	Layers []func() (io.ReadCloser, error)
	// User and Group are who its commands run as.
	User, Group int
}

func (i Image) ownerOf(uid, gid int) driver.Owner {
	return driver.Owner{User: driver.IDOf(uid, i.User), Group: driver.IDOf(gid, i.Group)}
}

// Import stores an image. The snapshot has the tree "/", as one base layer, which the Summary describes.
// Devices are dropped. Room is as in a Capture.
func (n *Node) Import(ctx context.Context, team, id string, from Image, notes map[string]string, room api.Size) (summary Summary, err error) {
	to, err := n.teamStore(team)
	if err != nil {
		return Summary{}, err
	}
	if err := checkName("snapshot", id); err != nil {
		return Summary{}, err
	}
	u, err := to.beginUpload(ctx, room)
	if err != nil {
		return Summary{}, err
	}
	defer func() { err = u.end(err) }()
	image := importer{Image: from, packer: &packer{upload: u}, devices: map[string]bool{}}
	image.root = image.impliedFolder("")
	for index, open := range from.Layers {
		image.layer = index + 1
		if err := image.apply(open); err != nil {
			return Summary{}, fmt.Errorf("layer %d of the image: %w", image.layer, err)
		}
	}
	whole, err := u.addLayer(image.root.listing())
	if err != nil {
		return Summary{}, err
	}
	added, err := u.commit(id, []Tree{{Path: "/", Layers: []LayerID{whole.id.withBase(true)}, Base: 1}}, notes)
	if err != nil {
		return Summary{}, err
	}
	return Summary{Size: api.Size(whole.bytes), Added: added, Files: whole.files}, nil
}

const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
	paxXattr       = "SCHILY.xattr."

	maxLinkHops   = 40
	maxName       = 255
	maxLinkTarget = 4095
)

// importer applies archives to a tree in memory. No path of theirs reaches the disk.
type importer struct {
	Image
	packer  *packer
	root    *imageFile
	layer   int
	entries int
	// devices are the paths that were dropped, as hard links to them will be.
	devices map[string]bool
}

type imageFile struct {
	*entry
	inside map[string]*imageFile
	// layer is the last one that wrote this or something inside it. Its own whiteouts spare that.
	layer int
}

func (im *importer) impliedFolder(name string) *imageFile {
	return &imageFile{&entry{name: name, kind: kindFolder, mode: 0o755, owner: im.ownerOf(0, 0)}, map[string]*imageFile{}, im.layer}
}

func (f *imageFile) listing() *entry {
	for _, name := range slices.Sorted(maps.Keys(f.inside)) {
		f.children = append(f.children, f.inside[name].listing())
	}
	return f.entry
}

func (im *importer) apply(open func() (io.ReadCloser, error)) error {
	stream, err := open()
	if err != nil {
		return err
	}
	defer stream.Close()
	archive := tar.NewReader(stream)
	for im.packer.upload.ctx.Err() == nil {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// A reader that checks a digest does so at its very end.
			if _, err := io.Copy(io.Discard, stream); err != nil {
				return badArchive(err)
			}
			return im.packer.flush()
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return badArchive(err)
		}
		if err := im.add(header, archive); err != nil {
			return fmt.Errorf("%.300q: %w", header.Name, badArchive(err))
		}
	}
	return im.packer.upload.ctx.Err()
}

func badArchive(err error) error {
	if isDescribed(err) {
		return err
	}
	return api.Errorf(api.CodeInvalid, "the archive cannot be read: %v", err)
}

func (im *importer) add(header *tar.Header, content io.Reader) error {
	if header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	dir, name := path.Split(path.Clean("/" + header.Name))
	if strings.Contains(dir, "/"+whiteoutPrefix) {
		// AUFS's own folders.
		return nil
	}
	if hidden, whiteout := strings.CutPrefix(name, whiteoutPrefix); whiteout {
		parent, err := im.folder(dir, name == opaqueWhiteout)
		if parent != nil && name == opaqueWhiteout {
			im.hideInside(parent)
		} else if parent != nil {
			im.hide(parent, hidden)
		}
		return err
	}
	e, err := im.entry(name, header, content)
	if err != nil {
		return err
	}
	if name == "" {
		if e.isFolder() {
			im.root.entry = e
		}
		return nil
	}
	parent, err := im.folder(dir, true)
	if err != nil {
		return err
	}
	switch old := parent.inside[name]; {
	case e == nil:
		im.devices[dir+name] = true
		delete(parent.inside, name)
	case e.isFolder() && old != nil && old.isFolder():
		old.entry, old.layer = e, im.layer
	case e.isFolder():
		return im.put(parent, &imageFile{e, map[string]*imageFile{}, im.layer})
	default:
		return im.put(parent, &imageFile{e, nil, im.layer})
	}
	return nil
}

func (im *importer) put(parent, file *imageFile) error {
	if !validEntryName(file.name) || len(file.name) > maxName {
		return api.Errorf(api.CodeInvalid, "a name must have 1 to %d bytes, none of them zero", maxName)
	}
	if im.entries++; im.entries > maxEntries {
		return errTooMany
	}
	parent.inside[file.name] = file
	return nil
}

func (im *importer) hide(parent *imageFile, name string) {
	if file := parent.inside[name]; file != nil && file.layer == im.layer {
		im.hideInside(file)
	} else {
		delete(parent.inside, name)
	}
}

func (im *importer) hideInside(folder *imageFile) {
	for name := range folder.inside {
		im.hide(folder, name)
	}
}

// entry returns nil for a device.
func (im *importer) entry(name string, header *tar.Header, content io.Reader) (*entry, error) {
	e := &entry{
		name: name, mode: uint32(header.Mode & 0o7777), owner: im.ownerOf(header.Uid, header.Gid),
		modified: timestamp{header.ModTime.Unix(), int64(header.ModTime.Nanosecond())},
	}
	switch header.Typeflag {
	case tar.TypeDir:
		e.kind, e.xattrs = kindFolder, headerXattrs(header)
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		e.kind, e.size, e.xattrs = kindFile, header.Size, headerXattrs(header)
		return e, im.packer.addFile(e, content)
	case tar.TypeSymlink:
		if header.Linkname == "" || len(header.Linkname) > maxLinkTarget {
			return nil, api.Errorf(api.CodeInvalid, "a link's target must have 1 to %d bytes", maxLinkTarget)
		}
		e.kind, e.mode, e.data = kindSymlink, 0o777, header.Linkname
	case tar.TypeFifo:
		e.kind = kindFIFO
	case tar.TypeLink:
		return im.hardLink(name, header.Linkname)
	case tar.TypeChar, tar.TypeBlock:
		return nil, nil
	default:
		return nil, api.Errorf(api.CodeInvalid, "entries of type %q are not supported", header.Typeflag)
	}
	return e, nil
}

func headerXattrs(header *tar.Header) (xattrs []xattr) {
	for _, key := range slices.Sorted(maps.Keys(header.PAXRecords)) {
		if strings.HasPrefix(key, paxXattr+userXattrs) {
			xattrs = append(xattrs, xattr{key[len(paxXattr):], header.PAXRecords[key]})
		}
	}
	return xattrs
}

func (im *importer) hardLink(name, target string) (*entry, error) {
	dir, base := path.Split(path.Clean("/" + target))
	parent, err := im.folder(dir, false)
	if err != nil {
		return nil, err
	}
	if im.devices[dir+base] && (parent == nil || parent.inside[base] == nil) {
		return nil, nil
	}
	if parent == nil || parent.inside[base] == nil || parent.inside[base].isFolder() {
		return nil, api.Errorf(api.CodeInvalid, "it is a hard link to %.300q, which is no file of the image", target)
	}
	first := parent.inside[base]
	if first.link == nil {
		first.link = new(linkGroup)
	}
	return first.named(name), nil
}

// folder follows a path as a process whose root is the image's would. It makes the folders that are
// missing if write is set, and otherwise returns nil.
func (im *importer) folder(dir string, write bool) (*imageFile, error) {
	trail, names, hops := []*imageFile{im.root}, strings.Split(dir, "/"), 0
	for len(names) > 0 {
		name, here := names[0], trail[len(trail)-1]
		names = names[1:]
		switch next := here.inside[name]; {
		case name == "" || name == ".":
		case name == "..":
			trail = trail[:max(len(trail)-1, 1)]
		case next != nil && next.kind == kindSymlink:
			if hops++; hops > maxLinkHops {
				return nil, api.Errorf(api.CodeInvalid, "its path leads through more than %d links", maxLinkHops)
			}
			if path.IsAbs(next.data) {
				trail = trail[:1]
			}
			names = append(strings.Split(next.data, "/"), names...)
		case len(trail) > maxDepth:
			return nil, errTooDeep
		case next != nil && next.isFolder():
			trail = append(trail, next)
		case !write:
			return nil, nil
		default:
			next = im.impliedFolder(name)
			if err := im.put(here, next); err != nil {
				return nil, err
			}
			trail = append(trail, next)
		}
	}
	if write {
		for _, above := range trail {
			above.layer = im.layer
		}
	}
	return trail[len(trail)-1], nil
}

package sharefs

import (
	"time"
	"unsafe"
)

// listing is a whole folder as it was when a program started to read it, so that the program gets
// each entry once even if it removes entries as it goes.
type listing struct {
	entries []listed
	fetched time.Time
	changes uint64
}

type listed struct {
	base string
	attributes
}

func (fs *fileSystem) fetchListing(folder *node) (*listing, error) {
	l := &listing{changes: fs.changes.Load()}
	// Programs skip entries whose inode is 0.
	dot, dotDot := attributes{inode: rootID, mode: folder.kind}, attributes{inode: rootID, mode: folder.kind}
	fs.nodes.with(func() {
		dot.inode = max(dot.inode, folder.seen.inode)
		if len(folder.names) > 0 {
			dotDot.inode = max(dotDot.inode, folder.names[0].parent.seen.inode)
		}
	})
	l.entries = []listed{{".", dot}, {"..", dotDot}}
	for r := (request{op: opList}); ; {
		reply, err := fs.callFor(folder, r)
		if err != nil {
			return nil, err
		}
		r.offset = int64(reply.number())
		for len(reply.bytes) > 0 {
			entry := listed{reply.text(), reply.attributes()}
			if !fs.isHidden(name{folder, entry.base}, entry.attributes) {
				l.entries = append(l.entries, entry)
			}
		}
		if r.offset == 0 || reply.err != nil {
			l.fetched = time.Now()
			return l, reply.err
		}
	}
}

func (fs *fileSystem) readFolder(folder *node, body []byte) ([]byte, error) {
	in, _ := cut[transferIn](body)
	stored, _ := fs.listings.Load(in.handle)
	l, ok := stored.(*listing)
	if !ok || in.offset == 0 {
		var err error
		if l, err = fs.fetchListing(folder); err != nil {
			return nil, err
		}
		fs.listings.Store(in.handle, l)
	}
	// Outdated attributes would undo what the kernel knows, so then it gets only the names.
	valid := cacheTime - time.Since(l.fetched)
	current := valid > 0 && l.changes == fs.changes.Load()

	var out []byte
	for index := in.offset; index < uint64(len(l.entries)); index++ {
		entry := &l.entries[index]
		dirent := direntPlus{inode: entry.inode, next: index + 1, nameLength: uint32(len(entry.base)), kind: entry.kind() >> 12}
		padding := -len(entry.base) & 7
		if len(out)+int(unsafe.Sizeof(dirent))+len(entry.base)+padding > int(in.size) {
			break
		}
		if current && entry.base != "." && entry.base != ".." {
			dirent.entry = fs.entryOut(fs.nodes.found(name{folder, entry.base}, entry.attributes), entry.attributes, valid)
		}
		out = append(out, bytesOf(&dirent)...)
		out = append(out, entry.base...)
		out = append(out, make([]byte, padding)...)
	}
	return out, nil
}

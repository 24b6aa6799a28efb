package sharefs

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// directHandle marks an open file that bypasses the page cache. Files need no other handles.
const directHandle = 1

// present dresses the host's attributes for the kernel.
func (fs *fileSystem) present(n *node, a attributes) kernelAttributes {
	fs.nodes.with(func() {
		if n.hidden.parent != nil && a.links > 0 {
			a.links--
		}
	})
	return kernelAttributes{
		inode: a.inode, size: a.size, blocks: a.blocks,
		atime: uint64(a.accessed.Sec), mtime: uint64(a.modified.Sec), ctime: uint64(a.changed.Sec),
		atimeNsec: uint32(a.accessed.Nsec), mtimeNsec: uint32(a.modified.Nsec), ctimeNsec: uint32(a.changed.Nsec),
		mode: a.mode, links: a.links, user: absoluteID(a.user, fs.User), group: absoluteID(a.group, fs.Group), ioSize: 64 << 10,
	}
}

func (fs *fileSystem) entryOut(n *node, a attributes, valid time.Duration) entryOut {
	seconds, rest := uint64(valid/time.Second), uint32(valid%time.Second)
	return entryOut{
		node: n.id, attributes: fs.present(n, a),
		entryValid: seconds, entryValidNsec: rest, attributesValid: seconds, attributesValidNsec: rest,
	}
}

func (fs *fileSystem) attributesOut(n *node, a attributes) []byte {
	return bytesOf(&attributesOut{valid: uint64(cacheTime / time.Second), attributes: fs.present(n, a)})
}

func attributesFrom(reply *decoder, err error) (attributes, error) {
	if err != nil {
		return attributes{}, err
	}
	a := reply.attributes()
	return a, reply.err
}

// refresh makes a request that yields a file's attributes. It also returns the ones seen before.
func (fs *fileSystem) refresh(n *node, r request) (now, before attributes, err error) {
	if now, err = attributesFrom(fs.callFor(n, r)); err != nil {
		return now, before, err
	}
	// The kernel would give a node up for good if its type changed.
	if now.kind() != n.kind {
		return now, before, unix.ESTALE
	}
	fs.nodes.with(func() {
		before, n.seen = n.seen, now
		if r.flags&changeSize != 0 {
			n.end = int64(now.size)
		}
	})
	return now, before, nil
}

func (fs *fileSystem) getattr(n *node) ([]byte, error) {
	a, _, err := fs.refresh(n, request{op: opStat})
	// Only regular files get a hidden name, but a removed folder or FIFO can be open too.
	if err != nil && n.kind != unix.S_IFREG && n != fs.nodes.root {
		fs.nodes.with(func() {
			if len(n.names) == 0 {
				a, a.links, err = n.seen, 0, nil
			}
		})
	}
	return fs.attributesOut(n, a), err
}

func (fs *fileSystem) setattr(n *node, body []byte) ([]byte, error) {
	in, _ := cut[setattrIn](body)
	r := request{op: opChange, keepSetID: in.valid&setattrKillSetID == 0}
	var userErr, groupErr error
	if in.valid&setattrUser != 0 {
		r.flags |= changeUser
		r.user, userErr = relativeID(in.user, fs.User)
	}
	if in.valid&setattrGroup != 0 {
		r.flags |= changeGroup
		r.group, groupErr = relativeID(in.group, fs.Group)
	}
	if err := errors.Join(userErr, groupErr); err != nil {
		return nil, err
	}
	if in.valid&setattrMode != 0 {
		r.flags, r.mode = r.flags|changeMode, in.mode
	}
	if in.valid&setattrSize != 0 {
		r.flags, r.offset = r.flags|changeSize, int64(in.size)
	}
	if in.valid&(setattrAtime|setattrMtime) != 0 {
		r.flags |= changeTimes
		r.accessed = timeToSet(in.valid&setattrAtime != 0, in.valid&setattrAtimeNow != 0, in.atime, in.atimeNsec)
		r.modified = timeToSet(in.valid&setattrMtime != 0, in.valid&setattrMtimeNow != 0, in.mtime, in.mtimeNsec)
	}
	a, _, err := fs.refresh(n, r)
	return fs.attributesOut(n, a), err
}

func timeToSet(set, now bool, seconds uint64, nanoseconds uint32) unix.Timespec {
	switch {
	case !set:
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	case now:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	default:
		return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
	}
}

func (fs *fileSystem) create(caller inHeader, parent *node, body []byte) ([]byte, error) {
	in, base := cut[createIn](body)
	n, a, err := fs.add(caller, nameIn(parent, base), unix.S_IFREG|in.mode, "")
	if errors.Is(err, unix.EEXIST) && in.flags&unix.O_EXCL == 0 {
		// Someone was faster. The kernel now starts over, and checks the permissions of their file.
		err = unix.ESTALE
	}
	if err != nil {
		return nil, err
	}
	entry := fs.entryOut(n, a, cacheTime)
	return append(bytesOf(&entry), fs.opened(n, a, in.flags)...), nil
}

// open always asks the host, which is what makes a close elsewhere visible here.
func (fs *fileSystem) open(n *node, body []byte) ([]byte, error) {
	in, _ := cut[openIn](body)
	r := request{op: opStat}
	if in.flags&unix.O_TRUNC != 0 {
		r = request{op: opChange, flags: changeSize, keepSetID: in.openFlags&openKillSetID == 0}
	}
	now, before, err := fs.refresh(n, r)
	if err != nil {
		return nil, err
	}
	if !sameContent(now, before) || now.ownership() != before.ownership() {
		fs.invalidate(n, -1)
	}
	return fs.opened(n, now, in.flags), nil
}

func sameContent(a, b attributes) bool {
	return a.identity == b.identity && a.size == b.size && a.modified == b.modified && a.changed == b.changed
}

func (fs *fileSystem) opened(n *node, a attributes, flags uint32) []byte {
	var out openOut
	fs.nodes.with(func() {
		if n.cached.settled && sameContent(n.cached, a) {
			out.flags = openKeepCache
		}
		if n.opens == 0 || n.end < int64(a.size) {
			n.end = int64(a.size)
		}
		n.cached = a
		n.opens++
	})
	// The page cache would split an append, and keep it where this guest thinks the file ends.
	if flags&unix.O_APPEND != 0 {
		out.handle, out.flags = directHandle, out.flags|openDirectIO
	}
	return bytesOf(&out)
}

func (fs *fileSystem) write(n *node, body []byte) ([]byte, error) {
	in, data := cut[transferIn](body)
	r := request{op: opWrite, offset: int64(in.offset), data: data, keepSetID: in.transferFlags&writeKillSetID == 0}
	if in.openFlags&unix.O_APPEND != 0 && in.transferFlags&writeFromCache == 0 {
		r.op = opAppend
		fs.nodes.with(func() { r.offset = n.end })
	}
	fs.paths.RLock()
	reply, err := fs.callFor(n, r)
	fs.paths.RUnlock()
	if err != nil {
		return nil, err
	}
	count, end := reply.number(), int64(reply.number())
	var hasReaders, lostSetID bool
	fs.nodes.with(func() {
		if r.op == opAppend || n.end < end {
			n.end = end
		}
		hasReaders = n.opens > 1
		lostSetID = !r.keepSetID && n.seen.mode&setIDBits != 0
	})
	// The kernel would go on honouring the bits that it has cached.
	if lostSetID {
		fs.invalidate(n, -1)
	}
	// An append bypasses the cache, where a reader would find zeros after the old end. A write
	// through the cache, which is what O_APPEND set by fcntl gives, may have those pages locked.
	if r.op == opAppend && hasReaders && in.handle == directHandle {
		fs.invalidate(n, int64(in.offset))
	}
	return bytesOf(&writeOut{size: uint32(count)}), reply.err
}

package sharefs

import (
	"errors"
	"strconv"

	"golang.org/x/sys/unix"
)

// hiddenPrefix starts the name of a file that was removed while open.
const hiddenPrefix = ".godel-hidden-"

// find makes a request that looks up or creates a name.
func (fs *fileSystem) find(at name, r request) (n *node, a attributes, err error) {
	if r.path, _, err = fs.nodes.resolve(at); err != nil {
		return nil, a, err
	}
	if a, err = attributesFrom(fs.call(r)); err != nil {
		return nil, a, err
	}
	return fs.nodes.found(at, a), a, nil
}

// add creates an entry that belongs to the caller. target is for a symlink.
func (fs *fileSystem) add(caller inHeader, at name, mode uint32, target string) (*node, attributes, error) {
	user, userErr := relativeID(caller.user, fs.User)
	group, groupErr := relativeID(caller.group, fs.Group)
	if err := errors.Join(userErr, groupErr); err != nil {
		return nil, attributes{}, err
	}
	return fs.find(at, request{op: opCreate, mode: mode, user: user, group: group, token: uint32(unique()), other: target})
}

func (fs *fileSystem) entry(n *node, a attributes, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	out := fs.entryOut(n, a, cacheTime)
	return bytesOf(&out), nil
}

func (fs *fileSystem) link(parent *node, body []byte) ([]byte, error) {
	id, base := cut[uint64](body)
	at := nameIn(parent, base)
	a, err := fs.addName(fs.nodes.get(id), at)
	if err != nil {
		return nil, err
	}
	out := fs.entryOut(fs.nodes.found(at, a), a, cacheTime)
	return bytesOf(&out), nil
}

func (fs *fileSystem) addName(n *node, at name) (attributes, error) {
	full, _, err := fs.nodes.resolve(at)
	if err != nil {
		return attributes{}, err
	}
	return attributesFrom(fs.callFor(n, request{op: opLink, other: full}))
}

// callAt makes a request that takes a name away.
func (fs *fileSystem) callAt(at name, r request) (err error) {
	if r.path, r.identity, err = fs.nodes.resolve(at); err != nil {
		return err
	}
	_, err = fs.call(r)
	return err
}

func (fs *fileSystem) move(from, to name, flags uint32) error {
	full, _, err := fs.nodes.resolve(to)
	if err != nil {
		return err
	}
	return fs.callAt(from, request{op: opRename, other: full, flags: flags})
}

func (fs *fileSystem) remove(parent *node, base []byte, flags uint32) error {
	fs.paths.Lock()
	defer fs.paths.Unlock()
	at := nameIn(parent, base)
	if n := fs.hide(at, func(_ *node, hidden name) error { return fs.move(at, hidden, 0) }); n != nil {
		defer fs.removeHiddenIfClosed(n)
	} else if err := fs.callAt(at, request{op: opRemove, flags: flags}); err != nil {
		return err
	}
	fs.nodes.removed(at)
	return nil
}

func (fs *fileSystem) rename(parent *node, in rename2In, bases []byte) error {
	fs.paths.Lock()
	defer fs.paths.Unlock()
	from, to := nameIn(parent, bases), nameIn(fs.nodes.get(in.newParent), skipText(bases))
	var replaced *node
	if in.flags == 0 {
		// With a link instead of a rename, others never find the name missing.
		replaced = fs.hide(to, func(n *node, hidden name) error {
			_, err := fs.addName(n, hidden)
			return err
		})
	}
	if err := fs.move(from, to, in.flags); err != nil {
		if replaced != nil {
			fs.removeHidden(replaced)
		}
		return err
	}
	fs.nodes.renamed(from, to, in.flags&unix.RENAME_EXCHANGE != 0)
	if replaced != nil {
		fs.removeHiddenIfClosed(replaced)
	}
	return nil
}

// hide gives the file at a name a hidden one if it is open, and returns it if so. The top of the
// share is the best place, because there it keeps no folder from being removed.
func (fs *fileSystem) hide(at name, give func(n *node, hidden name) error) *node {
	var n *node
	fs.nodes.with(func() {
		if there := fs.nodes.byName[at]; there != nil && there.opens > 0 && there.hidden.parent == nil {
			n = there
		}
	})
	if n == nil {
		return nil
	}
	hidden := name{fs.nodes.root, hiddenPrefix + strconv.FormatUint(unique(), 16)}
	err := give(n, hidden)
	if errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EACCES) {
		hidden.parent = at.parent
		err = give(n, hidden)
	}
	if err != nil {
		return nil
	}
	fs.nodes.with(func() { n.hidden = hidden })
	return n
}

func (fs *fileSystem) releaseHidden(n *node) {
	fs.paths.Lock()
	defer fs.paths.Unlock()
	fs.removeHiddenIfClosed(n)
}

func (fs *fileSystem) removeHiddenIfClosed(n *node) {
	var unused bool
	fs.nodes.with(func() { unused = n.opens == 0 && n.hidden.parent != nil })
	if unused {
		fs.removeHidden(n)
	}
}

// removeHidden has nobody to tell of a failure. The file then shows in listings, for a user to remove.
func (fs *fileSystem) removeHidden(n *node) {
	var hidden name
	fs.nodes.with(func() {
		hidden, n.hidden = n.hidden, name{}
		fs.nodes.retire(n)
	})
	_ = fs.callAt(hidden, request{op: opRemove})
}

// isHidden is true only for this mount's own hidden names, so that leftovers can be seen.
func (fs *fileSystem) isHidden(at name, a attributes) (hidden bool) {
	fs.nodes.with(func() {
		n := fs.nodes.byIdentity[a.identity]
		hidden = n != nil && n.hidden == at
	})
	return hidden
}

package sharefs

import (
	"path"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// maxNames bounds the hard links that are remembered, and tried, for one file.
const maxNames = 16

type name struct {
	parent *node
	base   string
}

// node is a file that the kernel knows. A folder is whichever one is at its path. Anything else is
// one particular file of the host, so that hard links share their cache and a replaced file is
// never mixed up with its successor.
type node struct {
	id   uint64
	kind uint32

	// The table's mutex guards the rest.
	seen attributes
	// names has the most recently seen one first.
	names []name
	// hidden is the name that keeps an open file alive, if it needed one.
	hidden  name
	lookups uint64
	opens   int
	// cached is what the file was like when its pages in the kernel were last known to be good.
	cached attributes
	// end lies after everything this guest has appended, and before its next append.
	end int64
}

type nodeTable struct {
	root *node

	mu         sync.Mutex
	lastID     uint64
	byID       map[uint64]*node
	byIdentity map[uint64]*node
	byName     map[name]*node
}

func newNodeTable(rootKind uint32) *nodeTable {
	root := &node{id: rootID, kind: rootKind}
	return &nodeTable{
		root: root, lastID: rootID,
		byID: map[uint64]*node{rootID: root}, byIdentity: map[uint64]*node{}, byName: map[name]*node{},
	}
}

func (t *nodeTable) get(id uint64) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

// found counts a lookup of the node for what the host has at a name.
func (t *nodeTable) found(at name, a attributes) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byIdentity[a.identity]
	if a.kind() == unix.S_IFDIR {
		n = t.byName[at]
	}
	if n == nil || n.kind != a.kind() {
		t.lastID++
		n = &node{id: t.lastID, kind: a.kind()}
		t.byID[n.id] = n
		if n.kind != unix.S_IFDIR {
			t.byIdentity[a.identity] = n
		}
	}
	n.seen = a
	n.lookups++
	t.attach(at, n)
	return n
}

func (t *nodeTable) forget(id, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || n == t.root {
		return
	}
	if n.lookups -= min(lookups, n.lookups); n.lookups > 0 {
		return
	}
	delete(t.byID, id)
	t.dropIdentity(n)
	// The node keeps its names, because a hard link's path may still lead through it.
	for _, at := range n.names {
		delete(t.byName, at)
	}
}

func (t *nodeTable) dropIdentity(n *node) {
	if t.byIdentity[n.seen.identity] == n {
		delete(t.byIdentity, n.seen.identity)
	}
}

func (t *nodeTable) attach(at name, n *node) {
	t.detach(at)
	if n == nil {
		return
	}
	if len(n.names) == maxNames {
		t.detach(n.names[maxNames-1])
	}
	n.names = slices.Insert(n.names, 0, at)
	t.byName[at] = n
}

func (t *nodeTable) detach(at name) *node {
	n := t.byName[at]
	if n != nil {
		delete(t.byName, at)
		n.names = slices.DeleteFunc(n.names, func(other name) bool { return other == at })
	}
	return n
}

func (t *nodeTable) removed(at name) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.retire(t.detach(at))
}

// retire keeps a new file from inheriting a dead one's node: within one tick of the host's clock
// it can get the same identity.
func (t *nodeTable) retire(n *node) {
	if n != nil && len(n.names) == 0 && n.hidden.parent == nil {
		t.dropIdentity(n)
	}
}

func (t *nodeTable) renamed(from, to name, exchanged bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	moved, replaced := t.detach(from), t.detach(to)
	t.attach(to, moved)
	if exchanged {
		t.attach(from, replaced)
	}
	t.retire(replaced)
}

// locate returns the paths of a node, and the identity that the host should find there.
func (t *nodeTable) locate(n *node) (paths []string, identity uint64) {
	if n == t.root {
		return []string{""}, 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, at := range append([]name{n.hidden}, n.names...) {
		if full, err := t.join(at); err == nil {
			paths = append(paths, full)
		}
	}
	if n.kind == unix.S_IFDIR {
		return paths, 0
	}
	return paths, n.seen.identity
}

// resolve returns the path of a name, and the identity that was last seen there.
func (t *nodeTable) resolve(at name) (full string, identity uint64, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byName[at]; n != nil {
		identity = n.seen.identity
	}
	full, err = t.join(at)
	return full, identity, err
}

func (t *nodeTable) join(at name) (string, error) {
	parts := []string{at.base}
	for folder := at.parent; folder != t.root; folder = folder.names[0].parent {
		if folder == nil || len(folder.names) == 0 || len(parts) > maxPath {
			return "", unix.ESTALE
		}
		parts = append(parts, folder.names[0].base)
	}
	slices.Reverse(parts)
	return path.Join(parts...), nil
}

// with runs use while it may touch the fields of nodes.
func (t *nodeTable) with(use func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	use()
}

// closed counts a close, and says whether a hidden name has served its purpose.
func (t *nodeTable) closed(n *node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	// The probe's open of a single file is not counted, but its close arrives here.
	n.opens = max(n.opens-1, 0)
	return n.opens == 0 && n.hidden.parent != nil
}

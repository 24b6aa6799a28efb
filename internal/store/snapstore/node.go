package snapstore

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"godel.dev/godel/pkg/driver"
)

// NodeOptions configures a Node.
type NodeOptions struct {
	// Dir is the node's cache. One Node at a time can use it.
	Dir string
	// Owner is the host's uid and gid for the files of layers, which are then for overlays that root
	// mounts. With -1 they are this process's, for overlays mounted with userxattr.
	Owner int
	// Keeper, if set, gives the files of layers their other owners.
	Keeper driver.OwnerKeeper
}

// Node captures folders of this machine into a store, and makes folders from a store's layers.
type Node struct {
	store  *Store
	dir    string
	owner  int
	keeper driver.OwnerKeeper
	ids    driver.HostIDs
	marks  marks
	locks  locks
	recent recentObjects
	// checked has the folders of the layers that this process has made or found whole.
	checked sync.Map

	mutex   sync.Mutex
	sources map[string]*atomic.Pointer[statCache]
	shared  map[sharedKey]*sharedFolder
}

// The folders in a node's cache.
const (
	layersDir  = "layers"
	recordsDir = "lower"
	scratchDir = "tmp"
)

// OpenNode opens a node's cache. Layers are not synced, so it drops those from before the last boot.
func OpenNode(store *Store, options NodeOptions) (*Node, error) {
	if options.Dir == "" {
		return nil, errors.New("the snapshot cache needs a folder")
	}
	dir, err := filepath.Abs(options.Dir)
	if err != nil {
		return nil, err
	}
	n := &Node{store: store, dir: dir, owner: options.Owner, marks: rootMarks,
		sources: map[string]*atomic.Pointer[statCache]{}, shared: map[sharedKey]*sharedFolder{}}
	if n.owner < 0 {
		n.marks = userMarks
	}
	if options.Keeper != nil && options.Keeper.OtherIDs() != n.ids {
		n.keeper, n.ids = options.Keeper, options.Keeper.OtherIDs()
	}
	if err := n.prepare(); err != nil {
		return nil, diskFault("opening the snapshot cache", err)
	}
	return n, nil
}

func (n *Node) prepare() error {
	boot, err := bootID()
	if err != nil {
		return err
	}
	if err := n.remove(n.path(scratchDir)); err != nil {
		return err
	}
	madeFor := fmt.Sprintf("version %d\nowner %d\nboot %s", Version, n.owner, boot)
	found, _ := os.ReadFile(n.path("made-for"))
	stale := string(found) != madeFor
	if stale {
		if err := n.remove(n.path(layersDir)); err != nil {
			return err
		}
	}
	for _, name := range []string{layersDir, recordsDir, scratchDir} {
		if err := os.MkdirAll(n.path(name), 0o700); err != nil {
			return err
		}
	}
	if stale {
		return os.WriteFile(n.path("made-for"), []byte(madeFor), 0o600)
	}
	return nil
}

func (n *Node) remove(dir string) error {
	err := removeTree(dir)
	if err != nil && n.keeper != nil {
		return n.keeper.RemoveAll(dir)
	}
	return err
}

func (n *Node) path(parts ...string) string { return filepath.Join(n.dir, filepath.Join(parts...)) }

func (n *Node) teamStore(team string) (teamStore, error) {
	s, err := n.store.teamStore(team)
	s.recent = &n.recent
	return s, err
}

// cacheName makes a file's name of any key.
func cacheName(team, key string) string {
	sum := sha256.Sum256([]byte(team + "\x00" + key))
	return fmt.Sprintf("%x", sum[:16])
}

// Forget drops what the node remembers of a Capture's Source.
func (n *Node) Forget(source string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	delete(n.sources, source)
}

func (n *Node) statCache(source string) *atomic.Pointer[statCache] {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	cache := n.sources[source]
	if cache == nil {
		cache = new(atomic.Pointer[statCache])
		if source != "" {
			n.sources[source] = cache
		}
	}
	return cache
}

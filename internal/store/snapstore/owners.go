package snapstore

import (
	"context"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/driver"
)

const setID = unix.S_ISUID | unix.S_ISGID

// addOwners adds e and all below it, unless a plain copy would be right.
func (e *entry) addOwners(at string, to map[string]driver.Ownership) {
	if own := (driver.Ownership{Owner: e.owner, SetID: e.mode & setID}); own != (driver.Ownership{}) {
		to[at] = own
	}
	for _, child := range e.children {
		child.addOwners(path.Join(at, child.name), to)
	}
}

// takeOwners gives a listing that nobody has yet the owners of another, which may be nil.
func (e *entry) takeOwners(from *entry) {
	if from == nil || from.kind != e.kind {
		return
	}
	if e.owner = from.owner; e.owner != (driver.Owner{}) {
		e.mode = e.mode&^setID | from.mode&setID
	}
	for _, child := range e.children {
		child.takeOwners(from.child(child.name))
	}
}

// Owners is driver.Tree's, for the layers that Layers makes of the same arguments.
func (n *Node) Owners(ctx context.Context, team, at string, layers []LayerID) (map[string]driver.Ownership, error) {
	dirs, err := n.Layers(ctx, team, at, layers)
	if err != nil {
		return nil, err
	}
	from, _ := n.teamStore(team)
	owners := map[string]driver.Ownership{}
	for index, id := range layers {
		root, err := from.readLayer(ctx, id)
		if err != nil {
			return nil, err
		}
		root.addOwners(dirs[len(dirs)-1-index], owners)
	}
	return owners, nil
}

// setOwners finishes a layer that was extracted at a path in top.
func (n *Node) setOwners(ctx context.Context, root *entry, top, at string) error {
	// An overlay can copy up a folder on the way only if a sandbox could own it.
	for above := at; len(above) > 1; {
		above = path.Dir(above)
		if err := os.Chown(top+above, n.owner, n.owner); err != nil {
			return err
		}
	}
	owners := map[string]driver.Ownership{}
	if root.addOwners(".", owners); n.keeper == nil || len(owners) == 0 {
		return nil
	}
	return n.keeper.SetOwners(ctx, top+at, owners)
}

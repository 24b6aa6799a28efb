package driver

import "context"

// ID is a user or a group in a sandbox's files. Own stands for the one that commands run as, so that
// one cached checkout serves every image. Any other id n is n+1.
type ID uint32

// Own is the sandbox's user, or its group.
const Own ID = 0

// OtherIDs is how many ids a sandbox has beside its own: those from 0 to 65535.
const OtherIDs = 1 << 16

// IDOf returns the ID of a number, in a sandbox whose own is given. One outside the range becomes nobody.
func IDOf(number, own int) ID {
	switch {
	case number == own:
		return Own
	case number < 0 || number >= OtherIDs:
		return IDOf(65534, own)
	}
	return ID(number + 1)
}

// Number undoes IDOf.
func (id ID) Number(own int) int {
	if id == Own {
		return own
	}
	return int(id) - 1
}

// Owner is whom a file belongs to.
type Owner struct{ User, Group ID }

// Ownership is what a plain copy of a file loses.
type Ownership struct {
	Owner
	// SetID has the file's set-user-id and set-group-id bits, as chmod takes them.
	SetID uint32
}

// OwnedTree is a Tree in which not all is the sandbox's user's.
type OwnedTree interface {
	// Owners has the files of Layers that are not Own or have set-id bits, by their paths on the node.
	// Only an OwnerKeeper finds that on the disk too.
	Owners(ctx context.Context) (map[string]Ownership, error)
}

// OwnersOf returns nothing unless the tree, which may be nil, is an OwnedTree.
func OwnersOf(ctx context.Context, tree Tree) (map[string]Ownership, error) {
	if owned, ok := tree.(OwnedTree); ok {
		return owned.Owners(ctx)
	}
	return nil, nil
}

// HostIDs are the first uid and gid of OtherIDs of each on the node. The zero value has none.
type HostIDs struct{ User, Group int }

// OwnerOf reads a file's uid and gid on the node's disk.
func (h HostIDs) OwnerOf(uid, gid uint32) Owner {
	of := func(id uint32, first int) ID {
		if number := int(id) - first; first != 0 && number >= 0 && number < OtherIDs {
			return ID(number + 1)
		}
		return Own
	}
	return Owner{of(uid, h.User), of(gid, h.Group)}
}

// OwnerKeeper is a Driver that mounts layers as they lie on the node's disk, where their files must
// therefore have their owners. The node may be unable to handle those itself.
type OwnerKeeper interface {
	// OtherIDs says how the disk shows every ID but Own, which is Description.LayerOwner.
	OtherIDs() HostIDs
	// SetOwners changes files that no sandbox can reach yet, by their paths in dir.
	SetOwners(ctx context.Context, dir string, files map[string]Ownership) error
	// RemoveAll deletes a folder, whoever owns what is in it.
	RemoveAll(dir string) error
}

package snapstore

import (
	"context"

	"godel.dev/godel/pkg/driver"
)

// Account is a sandbox's own user and group.
type Account struct{ User, Group int }

// ChangeUser rewrites a snapshot that nobody has read yet, for sandboxes with another account. Listings name
// owners relative to that account, so they change and the files keep their owners. Only the tops of the
// workspace, the home and /tmp go to the new account.
func (s *Store) ChangeUser(ctx context.Context, team, id string, from, to Account, notes map[string]string) (err error) {
	stored, err := s.teamStore(team)
	if err != nil {
		return err
	}
	manifest, err := stored.manifest(ctx, id)
	if err != nil {
		return err
	}
	u, err := stored.beginUpload(ctx, 0)
	if err != nil {
		return err
	}
	defer func() { err = u.end(err) }()
	for _, tree := range manifest.Trees {
		for index := 0; from != to && index < len(tree.Layers); index++ {
			if tree.Layers[index], err = u.changeUser(tree.Layers[index], from, to, tree.Path != "/"); err != nil {
				return err
			}
		}
	}
	_, err = u.commit(id, manifest.Trees, notes)
	return err
}

func (u *upload) changeUser(id LayerID, from, to Account, ownsTop bool) (LayerID, error) {
	root, err := u.readLayer(u.ctx, id)
	if err != nil {
		return "", err
	}
	root.walk(func(e *entry) {
		if e.kind != kindWhiteout {
			e.owner = driver.Owner{User: driver.IDOf(e.owner.User.Number(from.User), to.User), Group: driver.IDOf(e.owner.Group.Number(from.Group), to.Group)}
		}
	})
	if ownsTop {
		root.owner = driver.Owner{}
	}
	changed, err := u.addLayer(root)
	return changed.id.withBase(id.isBase()), err
}

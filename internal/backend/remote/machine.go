package remote

import (
	"context"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/guest/remoteguest"
	"godel.dev/godel/pkg/driver"
)

// This file is for a sandbox that is a whole machine, which its backend can copy with its memory.

// OwnFolder is where such a sandbox's driver can keep files that are no part of the root.
const OwnFolder = "/.godel"

// BindWholeRoot is BindRoot for a root that is all writable, and has the lowest layer already.
func (g *Guest) BindWholeRoot(ctx context.Context, root driver.Tree) (Layout, error) {
	layers, err := root.Layers(ctx)
	if err != nil {
		return Layout{}, err
	}
	layout := Layout{Lower: map[string][]string{"/": layers}, WholeRoot: true}
	return layout, g.send(ctx, g.part(layout, "/"), layers[:len(layers)-1], root)
}

// LayoutOfCopy takes the place of Bind in a copy of a machine. The workspace has the trees that the
// original was given, and usage is that of its Layout.
func LayoutOfCopy(ctx context.Context, workspace driver.Workspace, usage int64) (layout Layout, err error) {
	layout = Layout{Lower: map[string][]string{}, WholeRoot: true, Usage: usage}
	for name, tree := range workspace.Trees {
		if name != driver.StoreMount {
			if layout.Lower[name], err = tree.Layers(ctx); err != nil {
				return layout, err
			}
		}
	}
	layout.Store, err = hostenv.StoreOf(ctx, workspace)
	return layout, err
}

// Rekey makes the guest answer to another key only, and ends the connections of Dial.
func (g *Guest) Rekey(ctx context.Context, key []byte) error {
	_, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpRekey, Key: key})
	return err
}

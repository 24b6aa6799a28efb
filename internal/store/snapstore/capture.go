package snapstore

import (
	"context"
	"io"
	"slices"

	"godel.dev/godel/pkg/api"
)

// Folder is one tree of a sandbox, as it lies on the node's disk.
type Folder struct {
	// Path names the tree in the manifest.
	Path string
	// Dir is what the sandbox writes to. It becomes the top layer. It is "" if there is only Lower.
	Dir string
	// Stream, if set, takes the place of a Dir that is "" or has files that this process may not read. It is
	// in the form of package overlaystream, and is read during the hold.
	Stream func(context.Context) (io.ReadCloser, error)
	// Lower are folders that never change, topmost first. Each is stored once. From the bottom up they
	// are the tree's Base, until one that Layers made from a layer above a Base.
	Lower []string
	// Overlay says that Dir is an overlay's upper folder. Lower implies it.
	Overlay bool
	// Shared says that Dir is git's object store: many sandboxes have it, and it only grows. It is read
	// after the hold, and becomes one base layer.
	Shared bool
	// GitStore is where Dir's alternates files point, if not at StoreMount.
	GitStore string
	// These are as in a driver.Folder.
	InRoot                   string
	OnHost, Unsaved, OneUser bool
}

// Capture is a request for a snapshot.
type Capture struct {
	Team string
	// ID must be new, except to repeat a capture that no Collect has seen end.
	ID string
	// Source names the instance. Its files that have not changed since its last capture are not read.
	Source  string
	Folders []Folder
	Notes   map[string]string
	// Room is the most bytes to add to the store, or 0 for no bound.
	Room api.Size
	// Hold, if given, freezes the sandbox. It is released as soon as each Dir has been read.
	Hold func(ctx context.Context) (release func(), err error)
	// Memory, if set, writes the MemoryFile after the hold. Each Dir or Stream is then exactly the
	// top layer of its tree.
	Memory func(io.Writer) error
}

// maxLayers bounds a tree's layers above its base. Each makes every lookup in an overlay slower.
const maxLayers = 5

// Capture stores a snapshot. If it fails there is no manifest, and Collect frees what it had stored.
func (n *Node) Capture(ctx context.Context, c Capture) (summary Summary, err error) {
	to, err := n.teamStore(c.Team)
	if err != nil {
		return Summary{}, err
	}
	if err := c.check(); err != nil {
		return Summary{}, err
	}
	u, err := to.beginUpload(ctx, c.Room)
	if err != nil {
		return Summary{}, err
	}
	defer func() { err = u.end(err) }()

	drafts := make([]draft, len(c.Folders))
	for index, folder := range c.Folders {
		if drafts[index], err = n.beginTree(u, folder); err != nil {
			return Summary{}, err
		}
	}
	cache := n.statCache(c.Source)
	before, err := cache.Load().usable(u)
	if err != nil {
		return Summary{}, err
	}
	after := make(map[stamp]*entry, len(before))
	u.keep = true
	if err := n.readDirs(u, c.Hold, drafts, before, after); err != nil {
		return Summary{}, err
	}
	if err := u.splitRoot(drafts, c.Memory != nil); err != nil {
		return Summary{}, err
	}
	drafts = slices.DeleteFunc(drafts, draft.isLeftOut)
	trees := make([]Tree, len(drafts))
	for index := range drafts {
		d := &drafts[index]
		if err := n.finishTree(u, d, c.Memory == nil); err != nil {
			return Summary{}, err
		}
		trees[index] = Tree{Path: d.Path, Layers: idsOf(d.layers), Base: d.base}
		for _, above := range d.layers[d.base:] {
			summary.Size += api.Size(above.bytes)
			summary.Files += above.files
		}
	}
	if c.Memory != nil {
		memory, err := u.storeMemory(c.Memory)
		if err != nil {
			return Summary{}, err
		}
		trees = append(trees, memory)
	}
	if summary.Added, err = u.commit(c.ID, trees, c.Notes); err != nil {
		return Summary{}, err
	}
	cache.Store(&statCache{u.known, after})
	return summary, nil
}

func (c Capture) check() error {
	paths := map[string]bool{}
	for _, folder := range c.Folders {
		switch {
		case folder.Path == "" || paths[folder.Path]:
			return api.Invalidf("folders", "each needs a path of its own, which %q is not", folder.Path)
		case folder.Shared && folder.Dir != "" && len(folder.Lower) > 0:
			return api.Invalidf("folders", "%s is shared, and so cannot be an overlay", folder.Path)
		}
		paths[folder.Path] = true
	}
	return checkName("snapshot", c.ID)
}

// draft is a tree that is being captured.
type draft struct {
	Folder
	layers []layer
	base   int
	// top is Dir's listing.
	top        *entry
	needsLower bool
}

func (d draft) isLeftOut() bool {
	return d.Unsaved || (d.OnHost && len(d.layers) == 0 && (d.top == nil || len(d.top.children) == 0))
}

func idsOf(layers []layer) []LayerID {
	ids := make([]LayerID, len(layers))
	for index, l := range layers {
		ids[index] = l.id
	}
	return ids
}

// push adds a layer, which is part of the base if it may be and all below it are.
func (d *draft) push(l layer, mayBeBase bool) {
	base := mayBeBase && d.base == len(d.layers)
	if base {
		d.base++
	}
	l.id = l.id.withBase(base)
	d.layers = append(d.layers, l)
}

// beginTree stores the folders that do not change.
func (n *Node) beginTree(u *upload, folder Folder) (draft, error) {
	if _, made := n.madeFrom(folder.Dir); made && len(folder.Lower) == 0 {
		folder.Dir, folder.Lower = "", []string{folder.Dir}
	}
	d := draft{Folder: folder}
	for _, dir := range slices.Backward(folder.Lower) {
		original, made := n.madeFrom(dir)
		stored, err := n.storeLower(u, dir, original, d.layers)
		if err != nil {
			return draft{}, err
		}
		d.push(stored, !made || original.isBase())
	}
	return d, nil
}

func (n *Node) readDirs(u *upload, hold func(context.Context) (func(), error), drafts []draft, before, after map[stamp]*entry) error {
	if hold != nil {
		release, err := hold(u.ctx)
		if err != nil {
			return err
		}
		defer release()
	}
	p := &packer{upload: u}
	for index := range drafts {
		if err := n.readDir(&drafts[index], &scanner{packer: p, ids: n.ids, before: before, after: after}); err != nil {
			return err
		}
	}
	return p.flush()
}

func (n *Node) readDir(d *draft, s *scanner) (err error) {
	if d.Overlay || len(d.Lower) > 0 {
		// A stream without a Dir is from another kernel's root.
		if s.marks = rootMarks; d.Dir != "" {
			s.marks = n.marks
		}
	}
	if d.Dir != "" && !d.Shared {
		s.gitStore = d.GitStore
		d.top, err = s.scan(d.Dir)
		d.needsLower = s.needsLower
	}
	if d.Stream != nil && (d.Dir == "" || s.denied) {
		return d.readStream(s.packer.upload.ctx, s.packer, s.marks)
	}
	return err
}

func (n *Node) finishTree(u *upload, d *draft, maySquash bool) (err error) {
	if d.Shared && d.Dir != "" {
		stored, err := n.storeShared(u, d.Dir)
		d.push(stored, true)
		return err
	}
	if d.top == nil {
		return nil
	}
	if d.OneUser && len(d.top.children) > 0 {
		lower, err := u.flatten(u.ctx, idsOf(d.layers))
		if err != nil {
			return err
		}
		d.top.takeOwners(lower)
	}
	if d.needsLower {
		if d.top, err = u.resolve(d.top, d.layers, d.OnHost); err != nil {
			return err
		}
	}
	if maySquash && len(d.layers)-d.base >= maxLayers {
		if err := d.squash(u); err != nil {
			return err
		}
	}
	top, err := u.addLayer(d.top)
	d.push(top, false)
	return err
}

// resolve rids a listing of redirects, and of whiteouts that hide nothing.
func (u *upload) resolve(top *entry, below []layer, onHost bool) (*entry, error) {
	lower, err := u.flatten(u.ctx, idsOf(below))
	if err != nil {
		return nil, err
	}
	return trimWhiteouts(resolveRedirects(top, lower, lower), lower, onHost), nil
}

// squash merges layers into d.top. It spares those that are far larger than all above them, which
// nodes would otherwise have to write out again.
func (d *draft) squash(u *upload) error {
	weight := func(sums totals) int64 { return sums.bytes + 4096*int64(sums.files) }
	above := weight(d.top.totals())
	for _, l := range d.layers[d.base:] {
		above += weight(l.totals)
	}
	kept := d.base
	for ; kept < d.base+maxLayers-2; kept++ {
		own := weight(d.layers[kept].totals)
		if above -= own; own <= 2*above {
			break
		}
	}
	merged, err := u.stack(u.ctx, idsOf(d.layers[kept:]))
	if err != nil {
		return err
	}
	d.top, d.layers = merge(merged, d.top), d.layers[:kept]
	if hasWhiteouts(d.top) {
		d.top, err = u.resolve(d.top, d.layers, d.OnHost)
	}
	return err
}

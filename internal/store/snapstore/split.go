package snapstore

import (
	"slices"
	"strings"
)

// A jail has one overlay for all that it writes, so that files can move between its trees. A snapshot
// keeps the trees apart, so that each can be replaced, or go to a backend that mounts them apart.

// splitRoot gives each draft that is InRoot its part of what was read for "/". With alwaysTop, one that
// has layers gets a top even if nothing was written to it.
func (u *upload) splitRoot(drafts []draft, alwaysTop bool) error {
	index := slices.IndexFunc(drafts, func(d draft) bool { return d.Path == "/" })
	if index < 0 || drafts[index].top == nil {
		return nil
	}
	root := &drafts[index]
	if hasRedirects(root.top) {
		lower, err := u.flattenJoined(root, drafts)
		if err != nil {
			return err
		}
		root.top = resolveRedirects(root.top, lower, lower)
	}
	for index := range drafts {
		if d := &drafts[index]; d.InRoot != "" {
			if err := u.takePart(root, d, alwaysTop); err != nil {
				return err
			}
		}
	}
	if root.OnHost {
		root.top = withAt(root.top, []string{"run"}, nil)
		if home := root.top.child("home"); home.isFolder() && len(home.children) == 0 && !home.opaque {
			root.top = withAt(root.top, []string{"home"}, nil)
		}
	}
	root.needsLower = root.needsLower && hasWhiteouts(root.top)
	return nil
}

func hasRedirects(root *entry) (found bool) {
	root.walk(func(e *entry) { found = found || e.redirect != "" })
	return found
}

func namesOf(path string) []string { return strings.Split(path[1:], "/") }

func at(folder *entry, path string) *entry {
	for _, name := range namesOf(path) {
		folder = folder.child(name)
	}
	return folder
}

// flattenJoined returns all that lies below the overlay's upper folder.
func (u *upload) flattenJoined(root *draft, drafts []draft) (*entry, error) {
	joined, err := u.flatten(u.ctx, idsOf(root.layers))
	for _, d := range drafts {
		if d.InRoot != "" && err == nil {
			var part *entry
			part, err = u.flatten(u.ctx, idsOf(d.layers))
			joined = withAt(joined, namesOf(d.InRoot), part)
		}
	}
	return joined, err
}

// withAt returns a folder that has another entry at a path, or none for nil.
func withAt(folder *entry, names []string, put *entry) *entry {
	changed := entry{kind: kindFolder, mode: 0o755}
	if folder.isFolder() {
		changed = *folder
	}
	if len(names) > 1 {
		put = withAt(changed.child(names[0]), names[1:], put)
	}
	changed.children = slices.DeleteFunc(slices.Clone(changed.children), func(child *entry) bool { return child.name == names[0] })
	if put != nil {
		changed.children = append(changed.children, put.named(names[0]))
		slices.SortFunc(changed.children, func(a, b *entry) int { return strings.Compare(a.name, b.name) })
	}
	return &changed
}

// takePart moves what was written at d's place from root to d. A sandbox's root can have removed or replaced
// that folder, or one above it.
func (u *upload) takePart(root, d *draft, alwaysTop bool) error {
	if link := at(root.top, d.Path); d.InRoot != d.Path && link != nil && link.kind == kindSymlink {
		// The driver has made this link.
		root.top = withAt(root.top, namesOf(d.Path), nil)
	}
	part, replaced := root.top, false
	for _, name := range namesOf(d.InRoot) {
		part = part.child(name)
		replaced = replaced || (part != nil && (!part.isFolder() || part.opaque))
	}
	if part.isFolder() {
		d.top, root.top = part.named(""), withAt(root.top, namesOf(d.InRoot), nil)
		d.top.opaque, d.needsLower = false, root.needsLower && hasWhiteouts(part)
	}
	if !replaced && (d.top != nil || !alwaysTop || len(d.layers) == 0) {
		return nil
	}
	lower, err := u.flatten(u.ctx, idsOf(d.layers))
	if err != nil {
		return err
	}
	if d.top == nil {
		d.top = lower.named("")
		d.top.children = nil
	}
	if replaced {
		d.top.children = hiding(lower, d.top)
	}
	return nil
}

// hiding returns children for top that let nothing of lower through. A layer's own top cannot be opaque.
func hiding(lower, top *entry) (children []*entry) {
	for below, own := range pairs(lower.children, top.children) {
		switch {
		case own == nil:
			own = &entry{name: below.name, kind: kindWhiteout}
		case own.isFolder():
			own = own.named(own.name)
			own.opaque = true
		}
		children = append(children, own)
	}
	return children
}

package gitwork

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
)

// omissions gathers what a bundle lacks.
type omissions struct {
	api.Omissions
	seen map[string]bool
}

// leaveOut keeps the first reason that it is given for a path.
func (o *omissions) leaveOut(path, why string) {
	if o.seen == nil {
		o.seen = map[string]bool{}
	}
	if !o.seen[path] {
		o.seen[path], o.LeftOut = true, append(o.LeftOut, api.LeftOut{Path: path, Why: why})
	}
}

// include takes in the omissions of a submodule or a linked work tree.
func (o *omissions) include(dir string, inner api.Omissions) {
	for _, left := range inner.LeftOut {
		o.leaveOut(path.Join(dir, left.Path), left.Why)
	}
	for _, name := range inner.Ignored {
		o.Ignored = append(o.Ignored, path.Join(dir, name))
	}
	for _, name := range inner.Mixed {
		o.Mixed = append(o.Mixed, path.Join(dir, name))
	}
}

// bounded makes omissions small enough for an event and a header.
func bounded(all api.Omissions) api.Omissions {
	short := func(text string) string { return fmt.Sprintf("%.200s", text) }
	// A long path gives way to a folder above it, which can be copied too.
	shortPath := func(name string) string {
		if cut := strings.LastIndex(short(name), "/"); short(name) != name && cut > 0 {
			return name[:cut]
		}
		return short(name)
	}
	first := func(paths []string) (some []string) {
		for _, name := range paths[:min(len(paths), api.MaxOmissions)] {
			some = append(some, shortPath(name))
		}
		return slices.Compact(some)
	}
	kept := api.Omissions{Ignored: first(all.Ignored), Mixed: first(all.Mixed), WorkTrees: first(all.WorkTrees)}
	kept.MoreLeftOut = max(all.MoreLeftOut, len(all.LeftOut)-api.MaxOmissions, 0)
	for _, left := range all.LeftOut[:min(len(all.LeftOut), api.MaxOmissions)] {
		kept.LeftOut = append(kept.LeftOut, api.LeftOut{Path: shortPath(left.Path), Why: short(left.Why)})
	}
	return kept
}

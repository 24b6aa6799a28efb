package snapstore

import "strings"

// merge returns one entry that has the effect of upper on top of lower. Either may be nil.
func merge(lower, upper *entry) *entry {
	switch {
	case upper == nil:
		return lower
	case lower == nil || !upper.isFolder() || upper.opaque:
		return upper
	}
	merged := *upper
	merged.opaque = !lower.isFolder() || lower.opaque
	merged.children = make([]*entry, 0, max(len(lower.children), len(upper.children)))
	for below, above := range pairs(lower.children, upper.children) {
		merged.children = append(merged.children, merge(below, above))
	}
	return &merged
}

// trimWhiteouts drops the whiteouts that hide nothing in below, which has none itself. An overlay
// would list them as entries, in a folder that only one layer has. With onHost, files that are not
// known here lie further down.
func trimWhiteouts(e, below *entry, onHost bool) *entry {
	if !e.isFolder() {
		return e
	}
	if e.opaque {
		below, onHost = nil, false
	}
	trimmed := *e
	trimmed.children = make([]*entry, 0, len(e.children))
	for _, child := range e.children {
		if hidden := below.child(child.name); child.kind != kindWhiteout || hidden != nil || (onHost && !child.socket) {
			trimmed.children = append(trimmed.children, trimWhiteouts(child, hidden, onHost))
		}
	}
	return &trimmed
}

func hasWhiteouts(root *entry) (found bool) {
	root.walk(func(e *entry) { found = found || e.kind == kindWhiteout })
	return found
}

// resolveRedirects turns each renamed folder into an opaque one that lists all that it shows.
// lowerRoot is the flattened layers below, and origin is the folder in them that e merges with.
func resolveRedirects(e, origin, lowerRoot *entry) *entry {
	resolved := *e
	resolved.children = make([]*entry, len(e.children))
	for index, child := range e.children {
		if child.isFolder() {
			child = resolveRedirects(child, originOf(child, origin, lowerRoot), lowerRoot)
		}
		resolved.children[index] = child
	}
	if e.redirect == "" {
		return &resolved
	}
	whole := merge(origin, &resolved)
	whole.opaque, whole.redirect = true, ""
	return whole
}

func originOf(folder, parentOrigin, lowerRoot *entry) *entry {
	path, absolute := strings.CutPrefix(folder.redirect, "/")
	switch {
	case folder.opaque:
		return nil
	case folder.redirect == "":
		return parentOrigin.child(folder.name)
	case !absolute:
		return parentOrigin.child(path)
	}
	origin := lowerRoot
	for name := range strings.SplitSeq(path, "/") {
		origin = origin.child(name)
	}
	return origin
}

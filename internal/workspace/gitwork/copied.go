package gitwork

import (
	"context"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// Copied has the files and folders that were copied into a workspace, by their paths in it. They often hold
// keys, so nothing at or below those paths is ever part of the work. A file has the id of its blob, by which it is
// known under another name too, and anything else has "".
type Copied map[string]string

// Holds reports whether a path is one of them, or lies below one.
func (c Copied) Holds(name string) bool {
	for len(c) > 0 {
		if _, found := c[name]; found {
			return true
		}
		end := strings.LastIndexByte(name, '/')
		if end < 0 {
			break
		}
		name = name[:end]
	}
	return false
}

func (c Copied) isUnchanged(version git.Entry) bool { return c[version.Path] == version.ID }

// inside returns them as a submodule sees them. Those outside it keep a path that no file has.
func (c Copied) inside(dir string) Copied {
	inner := Copied{}
	for name, id := range c {
		rest, found := strings.CutPrefix(name, dir+"/")
		if !found {
			rest = "../" + name
		}
		inner[rest] = id
	}
	return inner
}

// findCopied returns the new versions that are copied files, each with the reason to withhold it.
func (r *repository) findCopied(ctx context.Context) (map[git.Entry]string, error) {
	withheld, originals := map[git.Entry]string{}, map[string]string{}
	for name, id := range r.Copied {
		originals[id] = name
	}
	var duplicates []git.Entry
	for _, version := range r.versions {
		switch {
		case version.Mode == "":
		case r.Copied.Holds(version.Path):
			withheld[version] = "it came with --copy"
		case originals[version.ID] != "":
			duplicates = append(duplicates, version)
		}
	}
	// What the repository has anyway, as when .env is still .env.example, is no secret.
	known, err := r.inStore(ctx, idsOf(duplicates))
	for _, version := range slices.DeleteFunc(duplicates, func(version git.Entry) bool { return known[version.ID] }) {
		withheld[version] = "it is the same as " + originals[version.ID] + ", which came with --copy"
	}
	return withheld, err
}

package hosttool

import (
	"path/filepath"

	"godel.dev/godel/pkg/api"
)

// ResolveAll returns those of the paths that exist, with their links resolved.
func ResolveAll(paths []string) []string {
	var resolved []string
	for _, path := range paths {
		if found, err := filepath.EvalSymlinks(path); err == nil && filepath.IsAbs(found) {
			resolved = append(resolved, found)
		}
	}
	return resolved
}

// ResolveOutside resolves the links in a host path that a request's field names. It refuses a path that
// holds any of Godel's own state, or lies in it.
func ResolveOutside(field, path string, state []string) (string, error) {
	source, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", api.Invalidf(field, "%v", err)
	}
	for _, own := range ResolveAll(state) {
		if Within(own, source) || Within(source, own) {
			return "", api.FieldErrorf(api.CodeForbidden, field, "%s would show Godel's own state in %s; name a narrower path", path, own)
		}
	}
	return source, nil
}

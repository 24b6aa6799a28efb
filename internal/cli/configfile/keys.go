package configfile

import (
	"strings"

	"godel.dev/godel/internal/base/spelling"
)

// fieldName accepts a key as the flags spell it, and in American.
func fieldName(key string) string {
	return strings.Replace(strings.ReplaceAll(key, "-", "_"), "organization", "organisation", 1)
}

func unknownKey(entry entry, known []string) error {
	if near := spelling.Nearest(strings.ToLower(entry.name), known); near != "" {
		return faultf(entry.key.Line, "unknown key %.64q; did you mean %q?", entry.key.Value, near)
	}
	return faultf(entry.key.Line, "unknown key %.64q; the keys here are %s", entry.key.Value, strings.Join(known, ", "))
}

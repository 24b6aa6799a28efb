package snapstore

import (
	"slices"
	"strings"
)

const (
	// StoreMount is where the git repositories in a snapshot look for the objects that they borrow.
	StoreMount = "/run/godel/store"

	maxAlternates = 64 << 10
)

var alternatesPath = []string{"objects", "info", "alternates"}

// isAlternates reports whether the file at path lists the stores that a repository borrows from.
func isAlternates(path []string, size int64) bool {
	start := len(path) - len(alternatesPath)
	return start >= 0 && size <= maxAlternates && slices.Equal(path[start:], alternatesPath)
}

// repoint changes the lines that name a folder in from.
func repoint(alternates, from, to string) string {
	var out strings.Builder
	for line := range strings.Lines(alternates) {
		if rest, inside := strings.CutPrefix(line, strings.TrimSuffix(from, "/")+"/"); inside {
			line = strings.TrimSuffix(to, "/") + "/" + rest
		}
		out.WriteString(line)
	}
	return out.String()
}

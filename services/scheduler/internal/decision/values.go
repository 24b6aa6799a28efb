package decision

import (
	"bytes"
	"maps"

	"godel.dev/godel/pkg/api"
)

// Merged returns base with the entries of top, changing neither.
func Merged(base, top map[string]string) map[string]string {
	if len(base) == 0 {
		return top
	}
	merged := maps.Clone(base)
	maps.Copy(merged, top)
	return merged
}

// SameJSON reports whether two values would be logged alike.
func SameJSON(a, b any) bool {
	first, _ := api.Marshal(a)
	second, _ := api.Marshal(b)
	return bytes.Equal(first, second)
}

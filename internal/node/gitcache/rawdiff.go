package gitcache

import (
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// Modes in a raw diff.
const (
	absentMode     = "000000"
	treeMode       = "040000"
	executableMode = "100755"
	linkMode       = "120000"
)

func isFileMode(mode string) bool { return strings.HasPrefix(mode, "100") }

type rawChange struct{ oldMode, newMode, oldID, newID, path string }

// parseRawDiff reads the output of a diff with --raw -z --no-renames.
func parseRawDiff(raw string) []rawChange {
	var changes []rawChange
	for record := range slices.Chunk(git.Records(raw), 2) {
		if fields := strings.Fields(strings.TrimPrefix(record[0], ":")); len(fields) > 3 && len(record) == 2 {
			changes = append(changes, rawChange{oldMode: fields[0], newMode: fields[1], oldID: fields[2], newID: fields[3], path: record[1]})
		}
	}
	return changes
}

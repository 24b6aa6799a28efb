package gitcache

import (
	"context"
	"path"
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

// reachesFar reports whether a change has an effect beyond the changed file.
func (c rawChange) reachesFar() bool {
	name := path.Base(c.path)
	return name == ".gitattributes" || name == ".gitmodules" || c.oldMode == git.Gitlink || c.newMode == git.Gitlink
}

// maxSmallChange is how many changes are worth handling one by one, in a commit with so many files.
func maxSmallChange(files int) int { return 32 + files/8 }

// diffTrees lists the files and the folders that differ between two commits.
func diffTrees(ctx context.Context, runner git.Runner, from, to string) ([]rawChange, error) {
	raw, err := runner.Output(ctx, "diff-tree", "-r", "-t", "-z", "--raw", "--no-renames", "--ignore-submodules=none", from, to)
	return parseRawDiff(raw), err
}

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

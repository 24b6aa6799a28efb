package gitwork

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

const (
	tipRef    = "refs/godel/work"
	extrasRef = "refs/godel/extras"

	// The folders of the extras commit.
	lfsFolder        = "lfs/"
	submodulesFolder = "submodules/"

	signatureV2 = "# v2 git bundle"
	signatureV3 = "# v3 git bundle"

	maxHeaderLines = 10_000
)

// header is what comes before the pack in a bundle. See gitformat-bundle(5).
type header struct {
	prerequisites []string
	tip, extras   string
	others        []branch
}

func (h header) String() string {
	var text strings.Builder
	if format := git.FormatOf(h.tip); format == git.SHA1 {
		fmt.Fprintln(&text, signatureV2)
	} else {
		fmt.Fprintf(&text, "%s\n@object-format=%s\n", signatureV3, format)
	}
	for _, id := range h.prerequisites {
		fmt.Fprintf(&text, "-%s base\n", id)
	}
	fmt.Fprintln(&text, h.tip, tipRef)
	for _, other := range h.others {
		fmt.Fprintln(&text, other.commit, "refs/heads/"+other.name)
	}
	if h.extras != "" {
		fmt.Fprintln(&text, h.extras, extrasRef)
	}
	return text.String() + "\n"
}

// commits returns what the refs point at.
func (h header) commits() []string {
	ids := []string{h.tip}
	if h.extras != "" {
		ids = append(ids, h.extras)
	}
	for _, other := range h.others {
		ids = append(ids, other.commit)
	}
	return ids
}

// readHeader leaves from at the start of the pack. The buffer's size bounds a line.
func readHeader(from *bufio.Reader) (header, error) {
	var h header
	for i := range maxHeaderLines {
		raw, err := from.ReadSlice('\n')
		if err != nil {
			return h, fmt.Errorf("reading its header: %w", err)
		}
		switch line := string(raw[:len(raw)-1]); {
		case i == 0:
			if line != signatureV2 && line != signatureV3 {
				return h, errors.New("it is not a git bundle")
			}
		case line == "" && h.tip == "":
			return h, errors.New("it has no " + tipRef)
		case line == "":
			return h, nil
		case strings.HasPrefix(line, "@object-format="):
		case !h.add(line):
			return h, fmt.Errorf("its header has the line %q", line)
		}
	}
	return h, fmt.Errorf("it has more than %d refs", maxHeaderLines)
}

// add reports whether line is a prerequisite or a ref that saved work may have.
func (h *header) add(line string) bool {
	line, isPrerequisite := strings.CutPrefix(line, "-")
	id, ref, _ := strings.Cut(line, " ")
	name, isBranch := strings.CutPrefix(ref, "refs/heads/")
	switch {
	case !git.IsID(id):
		return false
	case isPrerequisite:
		h.prerequisites = append(h.prerequisites, id)
	case ref == tipRef:
		h.tip = id
	case ref == extrasRef:
		h.extras = id
	case isBranch && git.ValidRef(ref):
		h.others = append(h.others, branch{name, id})
	default:
		return false
	}
	return true
}

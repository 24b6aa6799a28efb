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

	// The prefixes of a bundle's other refs.
	branchRefs, tagRefs, noteRefs, otherRefs = "refs/heads/", "refs/tags/", "refs/notes/", "refs/godel/refs/"

	// The folders of the extras commit.
	lfsFolder        = "lfs/"
	submodulesFolder = "submodules/"

	signatureV2 = "# v2 git bundle"
	signatureV3 = "# v3 git bundle"

	maxHeaderLines = 1_000_000
)

// header is what comes before the pack in a bundle. See gitformat-bundle(5).
type header struct {
	prerequisites []string
	tip, extras   string
	others        []ref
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
		fmt.Fprintln(&text, other.id, other.name)
	}
	if h.extras != "" {
		fmt.Fprintln(&text, h.extras, extrasRef)
	}
	return text.String() + "\n"
}

// objects returns what the refs point at: the commits, and those that may be of any type.
func (h header) objects() (commits, others []string) {
	commits = []string{h.tip}
	if h.extras != "" {
		commits = append(commits, h.extras)
	}
	for _, other := range h.others {
		if strings.HasPrefix(other.name, branchRefs) {
			commits = append(commits, other.id)
		} else {
			others = append(others, other.id)
		}
	}
	return commits, others
}

// splitRef returns no prefix for a name that is not among a bundle's other refs.
func splitRef(name string) (prefix, rest string) {
	for _, prefix := range []string{branchRefs, tagRefs, noteRefs, otherRefs} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			return prefix, rest
		}
	}
	return "", name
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
	id, name, _ := strings.Cut(line, " ")
	prefix, _ := splitRef(name)
	switch {
	case !git.IsID(id):
		return false
	case isPrerequisite:
		h.prerequisites = append(h.prerequisites, id)
	case name == tipRef:
		h.tip = id
	case name == extrasRef:
		h.extras = id
	case prefix != "" && git.ValidRef(name):
		h.others = append(h.others, ref{name, id})
	default:
		return false
	}
	return true
}

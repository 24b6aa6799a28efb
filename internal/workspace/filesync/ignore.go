package filesync

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

const ignoreFile = ".gitignore"

// pattern is one line of an ignore file.
type pattern struct {
	// segments are matched against the path below the file's folder if anchored, and else the one
	// segment is matched against the last name.
	segments                           []string
	anchored, negated, onlyDirectories bool
	// suffix is how every match ends. It turns most names away at once.
	suffix string
}

// rules are one ignore file's patterns, which override those further out. Nil ignores nothing.
type rules struct {
	outer    *rules
	patterns []pattern
	// A path below the root is, to this file, prefix + path[skip:].
	prefix string
	skip   int
}

func (r *rules) with(content []byte, prefix string, skip int) *rules {
	inner := &rules{outer: r, prefix: prefix, skip: skip}
	for line := range strings.Lines(strings.TrimPrefix(string(content), "\uFEFF")) {
		if parsed, ok := parsePattern(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")); ok {
			inner.patterns = append(inner.patterns, parsed)
		}
	}
	if len(inner.patterns) == 0 {
		return r
	}
	return inner
}

func parsePattern(line string) (p pattern, ok bool) {
	if strings.HasPrefix(line, "#") {
		return p, false
	}
	trimmed := strings.TrimRight(line, " ")
	if escapes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); escapes%2 == 1 && trimmed != line {
		trimmed += " "
	}
	line, p.negated = strings.CutPrefix(trimmed, "!")
	line, p.onlyDirectories = strings.CutSuffix(line, "/")
	p.anchored = strings.Contains(line, "/")
	p.segments = splitPattern(strings.TrimPrefix(line, "/"))
	for index, segment := range p.segments {
		if len(segment) > 2 && strings.Trim(segment, "*") == "" {
			p.segments[index] = "**"
		}
	}
	last := p.segments[len(p.segments)-1]
	if last == "**" && p.anchored {
		// That is all inside a folder, and not the folder itself.
		p.segments = append(p.segments, "*")
	}
	p.suffix = last[strings.LastIndexAny(last, `*?]\`)+1:]
	return p, line != ""
}

// ignores does not look at the path's parents: an ignored folder has the rules everything.
func (r *rules) ignores(path string, isDirectory bool) bool {
	name := path[strings.LastIndexByte(path, '/')+1:]
	for ; r != nil; r = r.outer {
		var names []string
		for index := range slices.Backward(r.patterns) {
			p := &r.patterns[index]
			if (p.onlyDirectories && !isDirectory) || !strings.HasSuffix(name, p.suffix) {
				continue
			}
			if p.anchored && names == nil {
				names = strings.Split(r.prefix+path[r.skip:], "/")
			}
			if (p.anchored && matchSegments(p.segments, names)) || (!p.anchored && matchName(p.segments[0], name)) {
				return !p.negated
			}
		}
	}
	return false
}

// everything is in force in an ignored folder, which is entered only for its tracked files.
var everything = (*rules)(nil).with([]byte("*"), "", 0)

// repositoryAt finds the repository whose work tree is dir.
func repositoryAt(dir string) (git.Layout, bool) {
	layout, found := git.Locate(dir)
	return layout, found && layout.WorkTree != ""
}

// repositoryAround finds the nearest repository, and the names that lead from it to root. There are none
// if it is root's own, or if there is no repository.
func repositoryAround(root string) (layout git.Layout, names []string) {
	for dir := root; ; dir = filepath.Dir(dir) {
		if layout, found := repositoryAt(dir); found {
			return layout, names
		}
		if dir == filepath.Dir(dir) {
			return git.Layout{}, nil
		}
		names = slices.Insert(names, 0, filepath.Base(dir))
	}
}

func excludesOf(layout git.Layout) []byte {
	content, _ := os.ReadFile(filepath.Join(layout.CommonDir, "info", "exclude"))
	return content
}

// rulesAbove are those that reach root from outside: the user's own, and those of a repository around
// it. If the repository ignores root itself, the user who named it wants it all the same.
func rulesAbove(root string, personal []byte) *rules {
	alone := (*rules)(nil).with(personal, "", 0)
	layout, names := repositoryAround(root)
	if len(names) == 0 {
		return alone
	}
	dir, excludes := layout.WorkTree, excludesOf(layout)
	// The same files, as the top of the repository and as root see them.
	fromTop := alone.with(excludes, "", 0)
	way := strings.Join(names, "/") + "/"
	fromRoot := (*rules)(nil).with(personal, way, 0).with(excludes, way, 0)
	walked := 0
	for _, name := range names {
		content, _ := os.ReadFile(filepath.Join(dir, ignoreFile))
		fromTop, fromRoot = fromTop.with(content, "", walked), fromRoot.with(content, way[walked:], 0)
		if fromTop.ignores(way[:walked+len(name)], true) {
			return alone
		}
		dir, walked = filepath.Join(dir, name), walked+len(name)+1
	}
	return fromRoot
}

package gitwork

import (
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// MaxWritten bounds Request.Written, since git compares each path that it sees with all of them.
const MaxWritten = 256

// scope is the files and folders in which a work tree may differ from its index. Nil stands for all.
type scope map[string]bool

func newScope(paths []string) scope {
	s := scope{}
	for _, name := range paths {
		s[name] = true
	}
	return s
}

// findScope adds what the index has changed to what was written, as after `git rm --cached`.
func (w *workTree) findScope(ctx context.Context) (scope, error) {
	if len(w.written) == 0 {
		return nil, nil
	}
	output, err := w.git.Output(ctx, "diff-index", "--cached", "-z", "--name-only", "--no-renames", w.repo.base)
	s := newScope(w.written)
	for _, name := range git.Records(output) {
		if !s.holds(name) {
			s[name] = true
		}
	}
	if len(s) > 2*MaxWritten {
		return nil, err
	}
	return s, err
}

func (s scope) holds(name string) bool {
	for !s[name] {
		end := strings.LastIndexByte(name, '/')
		if end < 0 {
			return false
		}
		name = name[:end]
	}
	return true
}

func (s scope) paths() []string { return slices.Sorted(maps.Keys(s)) }

func (s scope) withParents() []string {
	all := scope{}
	for name := range s {
		for ; name != "."; name = path.Dir(name) {
			all[name] = true
		}
	}
	return all.paths()
}

// inside returns what was written to the submodule in dir, as Request.Written has it, and whether anything was.
func (s scope) inside(dir string) (written []string, touched bool) {
	if s == nil || s.holds(dir) {
		return nil, true
	}
	for _, name := range s.paths() {
		if rest, found := strings.CutPrefix(name, dir+"/"); found {
			written = append(written, rest)
		}
		touched = touched || name == ".git" || strings.HasPrefix(name, ".git/modules")
	}
	if touched {
		written = append(written, ".git")
	}
	return written, len(written) > 0
}

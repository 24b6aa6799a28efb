package filesync

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const maxIgnoreFile = 16 << 20

// listing is all that one side has, parents first. Of what is ignored and not tracked it has only the top.
type listing struct {
	missing bool
	entries []listed
	tracked tracked
	// rules has those in force in each directory. They stay on their own side, and so does excluded.
	rules map[string]*rules
	// excluded are the entries that the rules ignore, and that are listed because a side tracks them.
	excluded map[string]bool
}

// ignores judges a path that this side lacks.
func (l *listing) ignores(path string, isDirectory bool) bool {
	for dir := parentOf(path); ; dir = parentOf(dir) {
		if found, known := l.rules[dir]; known || dir == "" {
			return found.ignores(path, isDirectory)
		}
	}
}

type scanner struct {
	*folder
	listing
	// asked is what the other side tracks.
	asked tracked
	began time.Time
}

// scan lists a folder, which need not exist. It takes the paths that it is asked for as tracked.
func (d localSide) scan(asked tracked) (listing, error) {
	f, err := openFolder(d.ctx, d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return listing{missing: true, tracked: trackedAround(d.path), rules: map[string]*rules{"": rulesAbove(d.path, d.personal)}}, nil
	} else if err != nil {
		return listing{}, err
	}
	defer f.close()
	if f.path, err = filepath.EvalSymlinks(f.path); err != nil {
		return listing{}, err
	}
	s := &scanner{folder: f, asked: asked, began: time.Now()}
	s.tracked, s.rules, s.excluded = trackedAround(f.path), map[string]*rules{}, map[string]bool{}
	err = s.walk(place{f.root, "."}, "", rulesAbove(f.path, d.personal))
	if len(s.entries) > maxEntries {
		err = fmt.Errorf("it has more than %d files; ignore some folders", maxEntries)
	} else if f.ctx.Err() != nil {
		err = f.ctx.Err()
	}
	if err != nil {
		return listing{}, &os.PathError{Op: "list", Path: d.path, Err: err}
	}
	return s.listing, nil
}

// walk adds nothing if it fails.
func (s *scanner) walk(at place, path string, inForce *rules) error {
	descriptor, err := at.openDirectory()
	if err != nil {
		return err
	}
	opened := os.NewFile(uintptr(descriptor), at.name)
	defer opened.Close()
	names, err := opened.Readdirnames(-1)
	if err != nil {
		return err
	}
	slices.Sort(names)
	if slices.Contains(names, ".git") {
		inForce = s.enterRepository(path, inForce)
	}
	if s.excluded[path] {
		inForce = everything
	} else if inForce, err = s.rulesIn(descriptor, path, names, inForce); err != nil {
		return err
	}
	s.rules[path] = inForce
	own := len(s.entries) - 1
	for _, name := range names {
		child := childOf(path, name)
		switch {
		case len(s.entries) > maxEntries || s.ctx.Err() != nil:
			return nil
		case strings.HasPrefix(name, temporaryPrefix):
			place{descriptor, name}.removeIfAbandoned(s.began)
		case len(child) <= maxPath && isSyncable(name):
			s.visit(place{descriptor, name}, child, inForce)
		case path != "":
			s.entries[own].size++
		}
	}
	return nil
}

func (s *scanner) visit(at place, path string, inForce *rules) {
	found, err := at.look(s.began)
	if err == nil && inForce.ignores(path, found.kind == directory) {
		if s.tracked.covers(path, found.kind) || s.asked.covers(path, found.kind) {
			s.excluded[path] = true
		} else {
			found = entry{kind: ignored}
		}
	}
	index := len(s.entries)
	s.entries = append(s.entries, listed{path, found})
	if found.kind == directory {
		err = s.walk(at, path, inForce)
	}
	// What cannot be read must not pass for deleted.
	if errors.Is(err, fs.ErrNotExist) {
		s.entries = s.entries[:index]
	} else if err != nil {
		s.entries[index].entry = unreadableFor(err)
	}
}

// enterRepository adds its tracked files and its excludes. It passes over an ignored clone that is no
// submodule, since the other side's asking may be all that led there.
func (s *scanner) enterRepository(path string, outer *rules) *rules {
	layout, found := repositoryAt(filepath.Join(s.path, path))
	if !found || (s.excluded[path] && !s.tracked.has(path+"/")) {
		return outer
	}
	s.tracked = s.tracked.with(layout, path)
	return outer.with(excludesOf(layout), "", len(childOf(path, "")))
}

func (s *scanner) rulesIn(dir int, path string, names []string, outer *rules) (*rules, error) {
	if !slices.Contains(names, ignoreFile) {
		return outer, nil
	}
	at := place{dir, ignoreFile}
	found, err := at.look(s.began)
	var content bytes.Buffer
	if err == nil && found.size > maxIgnoreFile {
		err = unix.EFBIG
	} else if err == nil && found.kind == file {
		err = s.read(at, &content)
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = errChanged
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ignoreFile, err)
	}
	return outer.with(content.Bytes(), "", len(childOf(path, ""))), nil
}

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

// listing is all that one side has, parents first. Of what is ignored it has only the top.
type listing struct {
	missing bool
	entries []listed
	// rules has those in force in each directory. They stay on their own side.
	rules map[string]*rules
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
	began time.Time
}

// scan lists a folder, which need not exist.
func (d localSide) scan() (listing, error) {
	f, err := openFolder(d.ctx, d.path)
	if errors.Is(err, fs.ErrNotExist) {
		return listing{missing: true, rules: map[string]*rules{"": rulesAbove(d.path, d.personal)}}, nil
	} else if err != nil {
		return listing{}, err
	}
	defer f.close()
	if f.path, err = filepath.EvalSymlinks(f.path); err != nil {
		return listing{}, err
	}
	s := &scanner{folder: f, listing: listing{rules: map[string]*rules{}}, began: time.Now()}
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
	if inForce, err = s.rulesIn(descriptor, path, names, inForce); err != nil {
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
		found = entry{kind: ignored}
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

func (s *scanner) rulesIn(dir int, path string, names []string, outer *rules) (*rules, error) {
	skip := len(childOf(path, ""))
	if slices.Contains(names, ".git") {
		excludes, _ := excludesOf(filepath.Join(s.path, path))
		outer = outer.with(excludes, "", skip)
	}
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
	return outer.with(content.Bytes(), "", skip), nil
}

package filesync

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	temporaryPrefix = ".godel-sync-"
	conflictMark    = ".conflict-"
	// abandonedAfter is how long a temporary file goes untouched before its writer is taken for dead.
	abandonedAfter = 10 * time.Minute
)

var (
	errInUse = errors.New("a program has it open for writing")
	errTaken = errors.New("the name is taken, perhaps by one that differs only in case")
)

func taken(err error) error {
	if errors.Is(err, unix.EEXIST) {
		return errTaken
	}
	return err
}

func (p place) temporary() place {
	return place{p.dir, temporaryPrefix + strconv.FormatUint(rand.Uint64(), 36)}
}

func (p place) unlink() error { return unix.Unlinkat(p.dir, p.name, 0) }

func (p place) removeIfAbandoned(now time.Time) {
	var stat unix.Stat_t
	if unix.Fstatat(p.dir, p.name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && now.UnixNano()-stat.Ctim.Nano() > int64(abandonedAfter) {
		_ = p.unlink()
	}
}

// install gives a temporary file its name in place of what was seen there, or else removes it.
func (f *folder) install(temporary, at place, c change) (aside string, err error) {
	exchanged := false
	if c.seen.kind != absent {
		aside, err = f.displace(at, c, func() (place, error) {
			err := exchange(at.dir, temporary.name, at.name)
			if isUnsupported(err) {
				// Without an exchange, the name is free for a moment.
				return at.renameToTemporary()
			}
			exchanged = err == nil
			return temporary, err
		})
	}
	if exchanged {
		return aside, err
	}
	if err == nil {
		err = temporary.renameToFree(at.name)
	}
	if err != nil {
		_ = temporary.unlink()
	}
	return aside, err
}

// discard removes what was seen at a place.
func (f *folder) discard(at place, c change) (aside string, err error) {
	return f.displace(at, c, at.renameToTemporary)
}

func (p place) renameToTemporary() (place, error) {
	renamed := p.temporary()
	return renamed, unix.Renameat(p.dir, p.name, p.dir, renamed.name)
}

// displace gets rid of what was seen at a place, once the trash has it. move takes its name away.
func (f *folder) displace(at place, c change, move func() (place, error)) (aside string, err error) {
	if err := at.checkUnchanged(c.seen); err != nil {
		return "", err
	}
	undo, err := f.trash.keep(f, at, c.path, c.seen)
	if err != nil {
		return "", err
	}
	displaced, err := move()
	if err != nil {
		undo()
		return "", err
	}
	if aside, err = f.dispose(displaced, at.name, c.seen); aside != "" {
		undo()
	}
	return aside, err
}

func (p place) checkUnchanged(seen entry) error {
	found, err := p.look(time.Now())
	switch {
	case err != nil:
		return err
	case found.kind != seen.kind || found.stamp != seen.stamp || (found.kind == link && found.content != seen.content):
		return errChanged
	case found.kind == file && p.isOpenForWriting():
		return errInUse
	}
	return nil
}

// dispose is what makes replacing safe. An edit can slip in after any check, but not once the file has
// lost its name and has no writer. So it is compared again now, and kept as a conflict if it differs.
func (f *folder) dispose(displaced place, name string, seen entry) (aside string, err error) {
	found, err := displaced.look(time.Now())
	if err == nil && found.kind == file && !displaced.isOpenForWriting() {
		// An interruption must not pass for a difference.
		sum, bounded := sha256.New(), folder{ctx: context.WithoutCancel(f.ctx), buffer: f.buffer}
		err = bounded.read(displaced, sum)
		found.content = string(sum.Sum(nil))
	}
	if err == nil && found.sameAs(seen) {
		return "", displaced.unlink()
	}
	return displaced.moveAside(name)
}

// moveAside gives a file a name that shows it to be the other version of the one with that name. The
// mark comes last, so that no build takes the copy for a source file.
func (p place) moveAside(name string) (string, error) {
	const longest = 220
	if len(name) > longest {
		name = strings.ToValidUTF8(name[:longest], "")
	}
	first := name + conflictMark + time.Now().UTC().Format("20060102-150405")
	for aside, count := first, 2; ; aside, count = fmt.Sprint(first, "-", count), count+1 {
		if err := p.renameToFree(aside); err == nil {
			return aside, nil
		} else if !errors.Is(err, errTaken) {
			return "", err
		}
	}
}

// originalOf is the path of which moveAside has made this one, or else the path itself.
func originalOf(path string) string {
	if at := strings.LastIndex(path, conflictMark); at > 0 && strings.Trim(path[at+len(conflictMark):], "0123456789-") == "" {
		return path[:at]
	}
	return path
}

// renameToFree never replaces anything.
func (p place) renameToFree(name string) error {
	err := renameExclusive(p.dir, p.name, name)
	if !isUnsupported(err) {
		return taken(err)
	}
	if err = unix.Linkat(p.dir, p.name, p.dir, name, 0); err == nil {
		return p.unlink()
	}
	// With no hard links either, looking first is all that can be done.
	if _, err := (place{p.dir, name}).look(time.Now()); err == nil {
		return errTaken
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return unix.Renameat(p.dir, p.name, p.dir, name)
}

func isUnsupported(err error) bool {
	return errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported)
}

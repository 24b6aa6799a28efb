package filesync

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// TrashDays is how long the trash keeps a file.
	TrashDays = 30
	// trashDir is in Config.StateDir. It has a folder for each day, and in that one for each pass.
	trashDir = "trash"
)

// trash keeps the local files that one pass deletes or overwrites, under their paths. A pass has each
// path once, so no version takes the place of another. A nil trash keeps nothing.
type trash struct {
	// top is the trashDir, and name that of the synced folder.
	top, name string
	// folder is made for the first file.
	folder *folder
	paths  []string
}

// keep puts what was seen at a place in the trash, and leaves it where it is too. undo is for a file
// that then stays after all.
func (t *trash) keep(source *folder, at place, path string, seen entry) (undo func(), err error) {
	if t == nil {
		return func() {}, nil
	}
	kept, err := t.makePlace(source, path)
	if err == nil {
		err = source.duplicate(at, kept, seen)
	}
	if errors.Is(err, errChanged) {
		return nil, err
	} else if err != nil {
		// Unwrapped, so that a missing folder of the trash does not pass for an edit of the file.
		return nil, fmt.Errorf("its old version cannot be put in the trash %s: %s", t.top, err.Error())
	}
	t.paths = append(t.paths, path)
	return func() {
		_ = kept.unlink()
		t.paths = t.paths[:len(t.paths)-1]
	}, nil
}

// makePlace follows no link, since the trash holds links that a sandbox made.
func (t *trash) makePlace(source *folder, path string) (place, error) {
	if t.folder == nil {
		now := time.Now().UTC()
		pruneTrash(t.top, now)
		day := filepath.Join(t.top, now.Format(time.DateOnly))
		if err := os.MkdirAll(day, 0o700); err != nil {
			return place{}, err
		}
		dir, err := os.MkdirTemp(day, fmt.Sprintf("%s-%.40s-", now.Format("150405.000"), t.name))
		if err != nil {
			return place{}, err
		}
		if t.folder, err = openFolder(source.ctx, dir); err != nil {
			return place{}, err
		}
	}
	if at, err := t.folder.locate(path); err == nil {
		return at, nil
	}
	var parent string
	for part := range strings.SplitSeq(parentOf(path), "/") {
		parent = childOf(parent, part)
		at, err := t.folder.locate(parent)
		if err == nil {
			err = unix.Mkdirat(at.dir, at.name, 0o700)
		}
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return place{}, err
		}
	}
	return t.folder.locate(path)
}

// duplicate makes a hard link where it can. The file is about to lose its only other name.
func (f *folder) duplicate(from, to place, seen entry) error {
	var stat unix.Stat_t
	if unix.Fstatat(from.dir, from.name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return errChanged
	}
	var err error
	switch {
	case seen.kind == link:
		err = unix.Symlinkat(seen.content, to.dir, to.name)
	case stat.Nlink == 1 && unix.Linkat(from.dir, from.name, to.dir, to.name, 0) == nil:
		return nil
	default:
		err = f.copyFile(from, to, seen.mode, stat.Mtim)
	}
	if err != nil {
		return err
	}
	// Another file system does not order these writes before the removal.
	if err := unix.Fsync(to.dir); !isUnsupported(err) {
		return err
	}
	return nil
}

func (f *folder) copyFile(from, to place, mode uint32, modified unix.Timespec) error {
	descriptor, err := openAt(to.dir, to.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	copied := os.NewFile(uintptr(descriptor), to.name)
	readErr := f.read(from, copied)
	// Some file systems have no modes or times.
	_ = unix.Fchmod(descriptor, mode)
	_ = unix.UtimesNanoAt(to.dir, to.name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
	syncErr := copied.Sync()
	closeErr := copied.Close()
	if err = cmp.Or(readErr, syncErr, closeErr); err != nil {
		_ = to.unlink()
	}
	return err
}

// close adds what was kept to report.
func (t *trash) close(report *Report) {
	if t.folder == nil {
		return
	}
	if t.folder.close(); len(t.paths) > 0 {
		report.Trash = append(report.Trash, Trash{t.folder.path, t.paths})
	} else {
		_ = os.RemoveAll(t.folder.path)
	}
}

func pruneTrash(top string, now time.Time) {
	days, _ := os.ReadDir(top)
	for _, day := range days {
		// A file may be from the day's last second.
		if began, err := time.Parse(time.DateOnly, day.Name()); err == nil && now.After(began.AddDate(0, 0, TrashDays+1)) {
			_ = os.RemoveAll(filepath.Join(top, day.Name()))
		}
	}
}

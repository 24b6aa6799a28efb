package overlaystream

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/driver"
)

// The attributes with which an overlay marks its layers, with and without root.
var markPrefixes = []string{"user.overlay.", "trusted.overlay."}

// Apply lays a stream over a folder, which then holds what an overlay of the two would show. Nothing
// else may write there meanwhile. Folders of other users, such as mount points, keep their modes.
func Apply(from io.Reader, dir string) error {
	a := applier{from: NewReader(from), links: map[int64]string{}, buffer: make([]byte, 64<<10)}
	top, err := a.from.Next()
	if err != nil {
		return err
	}
	if top.Kind != Folder {
		return errDamaged
	}
	return a.folder(top, dir)
}

type applier struct {
	from   *Reader
	links  map[int64]string
	buffer []byte
}

func (a *applier) folder(e Entry, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if unix.Access(dir, unix.R_OK|unix.W_OK|unix.X_OK) != nil {
		_ = unix.Chmod(dir, 0o700)
	}
	earlier, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	present := make(map[string]fs.DirEntry, len(earlier))
	for _, entry := range earlier {
		if !isOpaque(e) {
			present[entry.Name()] = entry
		} else if err := remove(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	for {
		child, err := a.from.Next()
		switch {
		case err != nil:
			return err
		case child.Kind == End:
			if err := setMetadata(e, dir); !errors.Is(err, fs.ErrPermission) && !errors.Is(err, unix.EROFS) {
				return err
			}
			return nil
		case child.Name == "." || !filepath.IsLocal(child.Name) || strings.Contains(child.Name, "/"):
			return errDamaged
		}
		name := filepath.Join(dir, child.Name)
		if old := present[child.Name]; old != nil && (!old.IsDir() || child.Kind != Folder) {
			if err := remove(name); err != nil {
				return err
			}
		}
		if err := a.entry(child, name); err != nil {
			return err
		}
	}
}

func isOpaque(e Entry) bool {
	return slices.ContainsFunc(markPrefixes, func(prefix string) bool { return slices.Contains(e.Xattrs, Xattr{prefix + "opaque", "y"}) })
}

func remove(name string) error {
	Part{Dir: name}.OpenUp()
	return os.RemoveAll(name)
}

func (a *applier) entry(e Entry, name string) (err error) {
	switch e.Kind {
	case Folder:
		return a.folder(e, name)
	case Other:
		return nil
	case Again:
		return os.Link(a.links[e.Link], name)
	case File:
		err = a.file(e, name)
	case Symlink:
		err = os.Symlink(e.Target, name)
	case FIFO:
		err = os.NewSyscallError("mkfifo", unix.Mkfifo(name, 0o600))
	default:
		err = errDamaged
	}
	if err != nil {
		return err
	}
	if e.Link != 0 {
		a.links[e.Link] = name
	}
	return setMetadata(e, name)
}

func (a *applier) file(e Entry, name string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	var end int64
	err = a.from.Extents(e, func(at, size int64, data io.Reader) error {
		end = at + size
		_, err := io.CopyBuffer(io.NewOffsetWriter(file, at), data, a.buffer)
		return err
	})
	if err == nil && end < e.Size {
		err = file.Truncate(e.Size)
	}
	return errors.Join(err, file.Close())
}

// setMetadata gives an entry its attributes, its mode and its time, and if this process is root's its owner.
func setMetadata(e Entry, name string) error {
	if os.Geteuid() == 0 {
		if err := os.Lchown(name, e.Owner.User.Number(0), e.Owner.Group.Number(os.Getegid())); err != nil {
			return err
		}
	} else if e.Kind == File && e.Owner != (driver.Owner{}) {
		e.Mode &^= unix.S_ISUID | unix.S_ISGID
	}
	for _, x := range e.Xattrs {
		if strings.HasPrefix(x.Name, "user.") && !strings.HasPrefix(x.Name, markPrefixes[0]) {
			// Not every file system has them.
			_ = unix.Setxattr(name, x.Name, []byte(x.Value), 0)
		}
	}
	if e.Kind != Symlink {
		if err := unix.Chmod(name, e.Mode); err != nil {
			return &fs.PathError{Op: "chmod", Path: name, Err: err}
		}
	}
	modified := unix.Timespec{Sec: e.Seconds, Nsec: e.Nanoseconds}
	return os.NewSyscallError("utimensat", unix.UtimesNanoAt(unix.AT_FDCWD, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW))
}

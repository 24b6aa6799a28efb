package snapstore

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/pkg/driver"
)

// scanner lists one folder and packs its files. It trusts nothing in it, and reaches each entry by
// its parent's descriptor, so links are never followed and paths can be of any length.
type scanner struct {
	packer   *packer
	marks    marks
	ids      driver.HostIDs
	gitStore string
	// owners, if set, is the listing that the folder was made from.
	owners *entry
	// shared says that git may be adding files.
	shared bool
	// before are the files that need not be read. after, unless nil, gets those for the next time.
	before, after map[stamp]*entry

	// denied says that the scan failed on a file that this process may not read.
	denied bool
	// needsLower says that the listing is right only once it is resolved against the layers below.
	needsLower bool
	// unsettled says that something could still change without its stamp showing it.
	unsettled bool
	// folders has the stamps of a shared tree's folders, by path.
	folders map[string]stamp

	root    string
	began   time.Time
	path    []string
	links   map[inode]*entry
	entries int
	scratch []byte
}

func (s *scanner) scan(dir string) (*entry, error) {
	s.began, s.links, s.folders, s.scratch = time.Now(), map[inode]*entry{}, map[string]stamp{}, make([]byte, scratchSize)
	s.root = filepath.Clean(dir)
	root, err := s.entry(unix.AT_FDCWD, s.root)
	if err == nil && !root.isFolder() {
		err = unix.ENOTDIR
	}
	if err != nil {
		s.denied = errors.Is(err, fs.ErrPermission)
		// After a failure s.path is where it happened.
		return nil, diskFault(fmt.Sprintf("reading %.300q", s.where()), err)
	}
	root.name, root.opaque, root.redirect = "", false, ""
	return root, nil
}

func (s *scanner) where() string { return filepath.Join(s.root, filepath.Join(s.path...)) }

// entry returns nil for what snapshots leave out.
func (s *scanner) entry(dir int, name string) (*entry, error) {
	if s.entries++; s.entries > maxEntries {
		return nil, errTooMany
	}
	if len(s.path) > maxDepth {
		return nil, errTooDeep
	}
	var stat unix.Stat_t
	if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return nil, err
	}
	key := stampOf(&stat)
	if first := s.links[key.inode]; first != nil && stat.Nlink > 1 {
		return first.named(name), nil
	}
	e := &entry{name: name, mode: uint32(stat.Mode & 0o7777), owner: s.ids.OwnerOf(stat.Uid, stat.Gid), modified: key.modified} //nolint:unconvert // 16 bits on macOS
	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		e.kind = kindFolder
		return e, s.open(dir, e, func(folder int) error { return s.folder(folder, e, key) })
	case unix.S_IFREG:
		e.kind, e.size = kindFile, stat.Size
		err = s.file(dir, e, key)
	case unix.S_IFLNK:
		var size int
		size, err = unix.Readlinkat(dir, name, s.scratch)
		e.kind, e.mode, e.data = kindSymlink, 0o777, string(s.scratch[:max(size, 0)])
	case unix.S_IFIFO:
		e.kind = kindFIFO
	default:
		if s.marks == "" {
			return nil, nil
		}
		// A socket is left out, but what it took the place of must stay hidden.
		socket := stat.Mode&unix.S_IFMT != unix.S_IFCHR || stat.Rdev != 0
		s.needsLower = s.needsLower || socket
		return &entry{name: name, kind: kindWhiteout, socket: socket}, nil
	}
	if err == nil && stat.Nlink > 1 {
		e.link, s.links[key.inode] = new(linkGroup), e
	}
	return e, err
}

// open calls read with a file or folder. Without root, one that shuts out its owner has another
// mode meanwhile.
func (s *scanner) open(dir int, e *entry, read func(descriptor int) error) (err error) {
	flags, needed := unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, uint32(0o400)
	if e.isFolder() {
		flags, needed = folderFlags, 0o500
	}
	if e.mode&needed != needed && os.Geteuid() != 0 && chmodEntry(dir, e.name, e.mode|needed) == nil {
		defer func() {
			if failed := chmodEntry(dir, e.name, e.mode); err == nil {
				err = os.NewSyscallError("chmod", failed)
			}
		}()
	}
	descriptor, err := openAt(dir, e.name, flags|noAccessTime, 0)
	if errors.Is(err, unix.EPERM) {
		descriptor, err = openAt(dir, e.name, flags, 0)
	}
	if err != nil {
		return err
	}
	defer unix.Close(descriptor)
	if err := s.marks.read(descriptor, e, s.scratch); err != nil {
		return err
	}
	return read(descriptor)
}

func (s *scanner) folder(dir int, e *entry, key stamp) error {
	s.needsLower = s.needsLower || e.redirect != ""
	if s.shared {
		s.folders[s.where()] = key
		s.unsettled = s.unsettled || !key.settled(s.began)
	}
	names, err := readNames(dir, s.scratch)
	if err != nil {
		return err
	}
	depth := len(s.path)
	for _, name := range names {
		if err := s.packer.upload.ctx.Err(); err != nil {
			return err
		}
		if s.shared && (strings.HasPrefix(name, "tmp_") || strings.HasPrefix(name, ".tmp-")) {
			continue
		}
		s.path = append(s.path, name)
		// Entries can vanish from a folder that is not held.
		if child, err := s.entry(dir, name); err == nil && child != nil {
			e.children = append(e.children, child)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		s.path = s.path[:depth]
	}
	return nil
}

func (s *scanner) file(dir int, e *entry, key stamp) error {
	repointed := s.gitStore != "" && isAlternates(s.path, e.size)
	if cached := s.before[key]; cached != nil && !repointed {
		e.data, e.extents, e.xattrs = cached.data, cached.extents, cached.xattrs
		s.after[key] = e
		return nil
	}
	return s.open(dir, e, func(file int) error {
		var stat unix.Stat_t
		if err := unix.Fstat(file, &stat); err != nil {
			return err
		}
		if stat.Mode&unix.S_IFMT != unix.S_IFREG {
			return errors.New("it was replaced while it was being read")
		}
		e.size = stat.Size
		if repointed {
			return s.alternates(file, e)
		}
		settled := s.after != nil && stampOf(&stat) == key && key.settled(s.began) && !hasWriter(file)
		var err error
		if stat.Blocks*512 < stat.Size {
			err = s.sparse(file, e)
		} else {
			err = s.packer.addFile(e, &fileReader{descriptor: file})
		}
		if settled && err == nil {
			s.after[key] = e
		} else {
			s.unsettled = true
		}
		return err
	})
}

func (s *scanner) alternates(file int, e *entry) error {
	content, err := io.ReadAll(io.LimitReader(&fileReader{descriptor: file}, maxAlternates))
	e.data = repoint(string(content), s.gitStore, StoreMount)
	e.size = int64(len(e.data))
	return err
}

func (s *scanner) sparse(file int, e *entry) error {
	for end := int64(0); end < e.size; {
		start, err := unix.Seek(file, end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || (err == nil && start >= e.size) {
			return nil
		}
		if err != nil && end == 0 {
			// The file system does not tell where holes are.
			return s.packer.addFile(e, &fileReader{descriptor: file})
		}
		if err == nil {
			end, err = unix.Seek(file, start, unix.SEEK_HOLE)
		}
		if err != nil {
			return os.NewSyscallError("seek", err)
		}
		end = min(max(end, start+1), e.size)
		if _, err := s.packer.addRange(e, start, end-start, &fileReader{file, start}); err != nil {
			return err
		}
	}
	return nil
}

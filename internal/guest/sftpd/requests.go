package sftpd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// action carries out a request whose fields have all been read, and returns the kind of its reply and the reply.
type action func() (byte, reply)

// done is an action whose reply is only success or failure.
func done(work func() error) action { return func() (byte, reply) { return status(work()) } }

var extensions = []string{"posix-rename@openssh.com", "hardlink@openssh.com", "fsync@openssh.com", "limits@openssh.com"}

func (s *server) parse(kind byte, r *request) action {
	switch kind {
	case kindInit:
		return func() (_ byte, offered reply) {
			for _, name := range extensions {
				offered = offered.string(name).string("1")
			}
			return kindVersion, offered
		}
	case kindExtended:
		return s.parseExtension(r)
	case kindClose, kindRead, kindWrite, kindFstat, kindFsetstat, kindReaddir:
		return s.parseOnFile(kind, r)
	case kindSymlink:
		// OpenSSH sends these in the opposite order to the specification's, and other clients have followed.
		target, link := r.string(), s.resolve(r.string())
		return done(func() error { return os.Symlink(target, link) })
	case kindOpen, kindOpendir, kindStat, kindLstat, kindSetstat, kindRemove, kindMkdir, kindRmdir, kindRealpath, kindRename, kindReadlink:
		return s.parseOnPath(kind, r)
	}
	return done(func() error { return errors.ErrUnsupported })
}

func (s *server) parseOnPath(kind byte, r *request) action {
	switch path := s.resolve(r.string()); kind {
	case kindOpen:
		flags, wanted := openFlags(r.uint32()), r.attributes()
		return s.open(path, flags, wanted.modeOr(0o666))
	case kindOpendir:
		return s.open(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	case kindStat:
		return describe(func(stat *unix.Stat_t) error { return unix.Stat(path, stat) })
	case kindLstat:
		return describe(func(stat *unix.Stat_t) error { return unix.Lstat(path, stat) })
	case kindSetstat:
		wanted := r.attributes()
		return done(func() error { return wanted.apply(path, nil) })
	case kindRemove:
		return done(func() error { return syscall.Unlink(path) })
	case kindMkdir:
		wanted := r.attributes()
		return done(func() error { return syscall.Mkdir(path, wanted.modeOr(0o777)) })
	case kindRmdir:
		return done(func() error { return syscall.Rmdir(path) })
	case kindRealpath:
		return oneName(func() (string, error) { return realPath(path) })
	case kindReadlink:
		return oneName(func() (string, error) { return os.Readlink(path) })
	default:
		to := s.resolve(r.string())
		return done(func() error {
			// SFTP's own rename replaces nothing.
			if _, err := os.Lstat(to); err == nil {
				return fs.ErrExist
			}
			return syscall.Rename(path, to)
		})
	}
}

func (s *server) parseOnFile(kind byte, r *request) action {
	handle := r.string()
	file := s.files[handle]
	if file == nil {
		return done(func() error { return fs.ErrClosed })
	}
	switch kind {
	case kindClose:
		delete(s.files, handle)
		return done(file.Close)
	case kindRead:
		return s.read(file, int64(r.uint64()), r.uint32())
	case kindWrite:
		offset, data := int64(r.uint64()), r.bytes()
		return done(func() error { return file.write(data, offset) })
	case kindFstat:
		return describe(func(stat *unix.Stat_t) error { return unix.Fstat(int(file.Fd()), stat) })
	case kindFsetstat:
		wanted := r.attributes()
		return done(func() error { return wanted.apply("", file.File) })
	default:
		return file.list
	}
}

func (s *server) parseExtension(r *request) action {
	switch r.string() {
	case "posix-rename@openssh.com":
		from, to := s.resolve(r.string()), s.resolve(r.string())
		return done(func() error { return syscall.Rename(from, to) })
	case "hardlink@openssh.com":
		from, to := s.resolve(r.string()), s.resolve(r.string())
		return done(func() error { return os.Link(from, to) })
	case "fsync@openssh.com":
		if file := s.files[r.string()]; file != nil {
			return done(file.Sync)
		}
		return done(func() error { return fs.ErrClosed })
	case "limits@openssh.com":
		const anyNumberOfFiles = 0
		return func() (byte, reply) {
			return kindExtendedReply, reply{}.uint64(maxPacket).uint64(maxData).uint64(maxData).uint64(anyNumberOfFiles)
		}
	}
	return done(func() error { return errors.ErrUnsupported })
}

func openFlags(wanted uint32) int {
	flags := [...]int{os.O_RDONLY, os.O_RDONLY, os.O_WRONLY, os.O_RDWR}[wanted&3]
	for index, flag := range []int{os.O_APPEND, os.O_CREATE, os.O_TRUNC, os.O_EXCL} {
		if wanted&(4<<index) != 0 {
			flags |= flag
		}
	}
	return flags
}

func (s *server) open(path string, flags int, mode uint32) action {
	return func() (byte, reply) {
		file, err := os.OpenFile(path, flags, fs.FileMode(mode).Perm())
		if err != nil {
			return status(err)
		}
		s.opened++
		handle := strconv.Itoa(s.opened)
		s.files[handle] = &openFile{file, flags&os.O_APPEND != 0}
		return kindHandle, reply{}.string(handle)
	}
}

func (s *server) read(file *openFile, offset int64, most uint32) action {
	return func() (byte, reply) {
		count, err := file.ReadAt(s.buffer[4:4+min(most, maxData)], offset)
		if count == 0 && err != nil {
			return status(err)
		}
		return kindData, s.buffer[:0].uint32(uint32(count))[:4+count]
	}
}

func (f *openFile) write(data []byte, offset int64) (err error) {
	if f.appends {
		_, err = f.Write(data)
	} else {
		_, err = f.WriteAt(data, offset)
	}
	return err
}

func (f *openFile) list() (byte, reply) {
	// So many of the longest names still fit in a packet.
	names, err := f.Readdirnames(256)
	if len(names) == 0 {
		return status(err)
	}
	entries := reply{}.uint32(uint32(len(names)))
	for _, name := range names {
		var stat unix.Stat_t
		if unix.Fstatat(int(f.Fd()), name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil {
			entries = entries.string(name).string(name).uint32(0)
			continue
		}
		modified := time.Unix(stat.Mtim.Unix()).Format("Jan _2 15:04")
		long := fmt.Sprintf("%s %4d %-8d %-8d %8d %s %s", modeText(&stat), stat.Nlink, stat.Uid, stat.Gid, stat.Size, modified, name)
		entries = entries.string(name).string(long).attributes(&stat)
	}
	return kindName, entries
}

func describe(find func(*unix.Stat_t) error) action {
	return func() (byte, reply) {
		var stat unix.Stat_t
		if err := find(&stat); err != nil {
			return status(err)
		}
		return kindAttrs, reply{}.attributes(&stat)
	}
}

func oneName(find func() (string, error)) action {
	return func() (byte, reply) {
		name, err := find()
		if err != nil {
			return status(err)
		}
		return kindName, reply{}.uint32(1).string(name).string(name).uint32(0)
	}
}

// realPath lets the last name be missing, since clients ask about a folder that they are about to make.
func realPath(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	folder, name := filepath.Split(strings.TrimRight(path, "/"))
	resolved, err = filepath.EvalSymlinks(folder)
	return filepath.Join(resolved, name), err
}

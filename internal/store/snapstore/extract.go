package snapstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	// downloadsAtOnce bounds one extraction's memory: each takes two buffers.
	downloadsAtOnce = 4
	// longestPath is the most that one system call is given. macOS takes 1,024 bytes.
	longestPath = 1000
)

// extractor writes a listing's files into an empty folder that nobody else is using. It goes chunk
// by chunk, so each is read once however its bytes are spread. Every folder on a path is one that it
// made, so no path leads through a link.
type extractor struct {
	from     teamStore
	owner    int
	marks    marks
	gitStore string

	dir  string
	root int
	// The plan. folders has parents before their children.
	folders, pieced, others []*place
	links                   [][2]*place
	chunks                  []chunk
	pieces                  map[chunk][]piece
	firstNames              map[*linkGroup]*place
}

// place is an entry at a path.
type place struct {
	*entry
	parent *place
	// A folder, or a file of several pieces, is made by the first who needs it.
	once sync.Once
	err  error
}

type piece struct {
	file *place
	extent
}

func (p *place) names() []string {
	var names []string
	for ; p.parent != nil; p = p.parent {
		names = append(names, p.name)
	}
	slices.Reverse(names)
	return names
}

func (x *extractor) extract(ctx context.Context, root *entry, dir string) (err error) {
	x.dir, x.pieces, x.firstNames = dir, map[chunk][]piece{}, map[*linkGroup]*place{}
	if x.root, err = openAt(unix.AT_FDCWD, dir, folderFlags&^unix.O_NOFOLLOW, 0); err != nil {
		return &os.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(x.root)
	if names, err := readNames(x.root, make([]byte, 4096)); err != nil {
		return err
	} else if len(names) > 0 {
		return api.Errorf(api.CodeConflict, "%s is not empty", dir)
	}
	if err := x.plan(ctx, &place{entry: root}); err != nil {
		return err
	}
	// Files that took next to nothing in the store can be of any size.
	sums := root.totals()
	if err := diskspace.Check(dir, diskspace.Amount{Bytes: sums.bytes, Inodes: int64(sums.files - len(x.links) + len(x.folders))}); err != nil {
		return err
	}
	if err := x.write(ctx); err != nil {
		_ = unix.Fchmod(x.root, 0o700)
		if again, err := openAt(x.root, ".", folderFlags, 0); err == nil {
			_ = removeContent(again, make([]byte, scratchSize))
			_ = unix.Close(again)
		}
		return err
	}
	return nil
}

func (x *extractor) plan(ctx context.Context, p *place) error {
	if first := x.firstNames[p.link]; first != nil {
		x.links = append(x.links, [2]*place{first, p})
		return nil
	} else if p.link != nil {
		x.firstNames[p.link] = p
	}
	if x.gitStore != "" && p.kind == kindFile && p.name == "alternates" && isAlternates(p.names(), p.size) {
		reader := chunkReader{from: x.from}
		defer reader.close()
		content, err := io.ReadAll(reader.file(ctx, p.entry))
		if err != nil {
			return err
		}
		p.entry = p.named(p.name)
		p.data = repoint(string(content), StoreMount, x.gitStore)
		p.size, p.extents = int64(len(p.data)), nil
	}
	switch {
	case p.isFolder():
		x.folders = append(x.folders, p)
	case len(p.extents) == 0:
		x.others = append(x.others, p)
	case len(p.extents) > 1:
		x.pieced = append(x.pieced, p)
	}
	for _, part := range p.extents {
		if x.pieces[*part.chunk] == nil {
			x.chunks = append(x.chunks, *part.chunk)
		}
		x.pieces[*part.chunk] = append(x.pieces[*part.chunk], piece{p, part})
	}
	for _, child := range p.children {
		if err := x.plan(ctx, &place{entry: child, parent: p}); err != nil {
			return err
		}
	}
	return nil
}

func (x *extractor) write(ctx context.Context) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(downloadsAtOnce)
	for _, c := range x.chunks {
		group.Go(func() error { return x.writeChunk(running, c) })
	}
	group.Go(func() error { return eachInBatches(running, x.others, x.writeOther) })
	if err := group.Wait(); err != nil {
		return err
	}
	if err := each(ctx, x.folders, x.ensure); err != nil {
		return err
	}
	if err := each(ctx, x.links, x.link); err != nil {
		return err
	}
	// Folders whose modes shut out this process come last, and children first.
	open, shut := x.pieced, []*place(nil)
	for _, folder := range slices.Backward(x.folders) {
		if folder.mode&0o500 == 0o500 {
			open = append(open, folder)
		} else {
			shut = append(shut, folder)
		}
	}
	if err := eachInBatches(ctx, open, x.finish); err != nil {
		return err
	}
	return each(ctx, shut, x.finish)
}

// at calls do with a folder and a path from there to p that is short enough for a system call.
func (x *extractor) at(p *place, do func(dir int, path string) error) error {
	whole := strings.Join(p.names(), "/")
	if whole == "" {
		whole = "."
	}
	dir, path := x.root, whole
	var err error
	for len(path) > longestPath && err == nil {
		cut := strings.LastIndexByte(path[:longestPath], '/')
		if cut < 0 {
			err = unix.ENAMETOOLONG
			break
		}
		above := dir
		dir, err = openAt(above, path[:cut], folderFlags, 0)
		if path = path[cut+1:]; above != x.root {
			_ = unix.Close(above)
		}
	}
	if err == nil {
		err = do(dir, path)
	}
	if dir != x.root && dir >= 0 {
		_ = unix.Close(dir)
	}
	if err != nil {
		return fmt.Errorf("writing %.300q: %w", whole, err)
	}
	return nil
}

// create is at for an entry whose folder may not be there yet.
func (x *extractor) create(p *place, do func(dir int, path string) error) error {
	if err := x.ensure(p.parent); err != nil {
		return err
	}
	return x.at(p, do)
}

// ensure makes a folder or a file of several pieces.
func (x *extractor) ensure(p *place) error {
	if p.parent == nil {
		return nil
	}
	p.once.Do(func() {
		p.err = x.create(p, func(dir int, path string) error {
			if p.isFolder() {
				return unix.Mkdirat(dir, path, 0o700)
			}
			return withFile(dir, path, unix.O_CREAT|unix.O_EXCL, func(file int) error { return unix.Ftruncate(file, p.size) })
		})
	})
	return p.err
}

func withFile(dir int, path string, flags int, do func(file int) error) error {
	file, err := openAt(dir, path, flags|unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(do(file), unix.Close(file))
}

func (x *extractor) writeChunk(ctx context.Context, c chunk) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	space := newBuffer()
	defer space.free()
	data, err := x.from.readChunk(ctx, c, space)
	if err != nil {
		return err
	}
	return eachInBatches(ctx, x.pieces[c], func(p piece) error {
		part := data[p.offset : p.offset+p.size]
		if len(p.file.extents) == 1 {
			return x.writeFile(p.file, part, p.at)
		}
		if err := x.ensure(p.file); err != nil {
			return err
		}
		return x.at(p.file, func(dir int, path string) error {
			return withFile(dir, path, 0, func(file int) error { return writeAt(file, part, p.at) })
		})
	})
}

// writeFile makes a file that has no other data.
func (x *extractor) writeFile(p *place, data []byte, at int64) error {
	return x.create(p, func(dir int, path string) error {
		err := withFile(dir, path, unix.O_CREAT|unix.O_EXCL, func(file int) error {
			if err := writeAt(file, data, at); err != nil {
				return err
			}
			if at+int64(len(data)) < p.size {
				if err := unix.Ftruncate(file, p.size); err != nil {
					return err
				}
			}
			return x.describe(file, p.entry)
		})
		if err != nil {
			return err
		}
		return setTime(dir, path, p.modified)
	})
}

func (x *extractor) writeOther(p *place) error {
	if p.kind == kindFile {
		return x.writeFile(p, []byte(p.data), 0)
	}
	return x.create(p, func(dir int, path string) (err error) {
		switch p.kind {
		case kindWhiteout:
			return makeWhiteout(dir, path)
		case kindSymlink:
			err = unix.Symlinkat(p.data, dir, path)
		default:
			if err = makeFIFO(dir, path, filepath.Join(x.dir, filepath.Join(p.names()...))); err == nil {
				err = unix.Fchmodat(dir, path, p.mode&0o777, 0)
			}
		}
		if err == nil && x.owner >= 0 {
			err = unix.Fchownat(dir, path, x.owner, x.owner, unix.AT_SYMLINK_NOFOLLOW)
		}
		if err != nil {
			return err
		}
		return setTime(dir, path, p.modified)
	})
}

func (x *extractor) link(names [2]*place) error {
	return x.at(names[0], func(fromDir int, from string) error {
		return x.at(names[1], func(dir int, path string) error { return unix.Linkat(fromDir, from, dir, path, 0) })
	})
}

// finish completes what ensure made.
func (x *extractor) finish(p *place) error {
	return x.at(p, func(dir int, path string) error {
		descriptor, err := openAt(dir, path, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(descriptor)
		if err := setTime(dir, path, p.modified); err != nil {
			return err
		}
		return x.describe(descriptor, p.entry)
	})
}

// describe sets the attributes, the owner and the mode.
func (x *extractor) describe(descriptor int, e *entry) error {
	if err := x.marks.write(descriptor, e); err != nil {
		return err
	}
	if x.owner >= 0 {
		if err := unix.Fchown(descriptor, x.owner, x.owner); err != nil {
			return os.NewSyscallError("chown", err)
		}
	}
	mode := e.mode
	if e.kind == kindFile && (e.owner != driver.Owner{} || (x.owner <= 0 && os.Geteuid() == 0)) {
		// A sandbox's program must not come back as one that runs as root, or as any but its owner.
		mode &^= setID
	}
	return os.NewSyscallError("chmod", unix.Fchmod(descriptor, mode))
}

func setTime(dir int, path string, modified timestamp) error {
	spec := unix.Timespec{Sec: modified.seconds, Nsec: modified.nanoseconds}
	return os.NewSyscallError("utimensat", unix.UtimesNanoAt(dir, path, []unix.Timespec{spec, spec}, unix.AT_SYMLINK_NOFOLLOW))
}

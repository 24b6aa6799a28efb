package guest

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

const attributePrefix = "user."

// describer makes entries, and looks each owner up once.
type describer struct{ users, groups map[uint32]string }

func newDescriber() describer { return describer{map[uint32]string{}, map[uint32]string{}} }

func kindOf(mode uint32) api.FileKind {
	return cmp.Or(map[uint32]api.FileKind{unix.S_IFREG: api.KindFile, unix.S_IFDIR: api.KindFolder, unix.S_IFLNK: api.KindLink}[mode&unix.S_IFMT], api.KindOther)
}

func (d describer) describe(path, shown string) (api.Entry, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return api.Entry{}, err
	}
	mode := uint32(stat.Mode) //nolint:unconvert // It is narrower on macOS.
	entry := api.Entry{
		Path: shown, Kind: kindOf(mode), Size: stat.Size, Mode: mode &^ unix.S_IFMT, UID: stat.Uid, GID: stat.Gid,
		ModifiedAt: timeOf(stat.Mtim), AccessedAt: timeOf(stat.Atim), ChangedAt: timeOf(stat.Ctim),
	}
	entry.Owner, entry.Group = d.names(stat.Uid, stat.Gid)
	if entry.Kind != api.KindLink {
		entry.Attributes = attributesOf(path)
		return entry, nil
	}
	if entry.Target, _ = os.Readlink(path); unix.Stat(path, &stat) == nil {
		entry.TargetKind = kindOf(uint32(stat.Mode)) //nolint:unconvert // It is narrower on macOS.
	}
	return entry, nil
}

// timeOf keeps within the years that JSON can carry.
func timeOf(stamp unix.Timespec) time.Time {
	const year9999 = 253402214400
	return time.Unix(min(max(stamp.Sec, 0), year9999), stamp.Nsec).UTC()
}

func (d describer) names(uid, gid uint32) (owner, group string) {
	if d.users[uid] == "" {
		d.users[uid] = strconv.FormatUint(uint64(uid), 10)
		if found, err := user.LookupId(d.users[uid]); err == nil {
			d.users[uid] = found.Username
		}
	}
	if d.groups[gid] == "" {
		d.groups[gid] = strconv.FormatUint(uint64(gid), 10)
		if found, err := user.LookupGroupId(d.groups[gid]); err == nil {
			d.groups[gid] = found.Name
		}
	}
	return d.users[uid], d.groups[gid]
}

// attributesOf leaves out what is too large to be a file's note about itself.
func attributesOf(path string) (attributes map[string]string) {
	var buffer [4 << 10]byte
	length, err := unix.Llistxattr(path, buffer[:])
	if err != nil {
		return nil
	}
	for name := range strings.SplitSeq(string(buffer[:length]), "\x00") {
		short, public := strings.CutPrefix(name, attributePrefix)
		if !public {
			continue
		}
		if length, err := unix.Lgetxattr(path, name, buffer[:]); err == nil {
			if attributes == nil {
				attributes = map[string]string{}
			}
			attributes[short] = string(buffer[:length])
		}
	}
	return attributes
}

func (g *guest) stat(c *call, path string) error {
	if !c.view.showsEntry(path) {
		return errClosedToViewers
	}
	entry, err := newDescriber().describe(path, string(c.Path))
	if err != nil {
		return err
	}
	return c.replies.WriteJSON(frame.Data, entry)
}

func (g *guest) listFolder(c *call, path string) error {
	if !c.view.showsTarget(path) {
		return errClosedToViewers
	}
	names := newDescriber()
	var walk func(dir, shown string, depth int) error
	walk = func(dir, shown string, depth int) error {
		found, err := os.ReadDir(dir)
		for _, item := range found {
			inner, innerShown := dir+"/"+item.Name(), strings.TrimSuffix(shown, "/")+"/"+item.Name()
			entry, err := names.describe(inner, innerShown)
			if err != nil {
				// It has gone since.
				continue
			}
			if err = c.replies.WriteJSON(frame.Data, entry); err == nil && depth > 1 && entry.Kind == api.KindFolder && c.view.showsTarget(inner) {
				err = walk(inner, innerShown, depth-1)
			}
			if err != nil && !isAny(err, fs.ErrNotExist, fs.ErrPermission) {
				return err
			}
		}
		return err
	}
	return walk(path, string(c.Path), c.Depth)
}

func (g *guest) makeFolder(c *call, path string) error {
	path = filepath.Clean(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o777); err != nil {
		return err
	}
	return g.stat(c, path)
}

func (g *guest) changeEntry(c *call, path string) error {
	change := cmp.Or(c.Change, &api.EntryChange{})
	id := func(given *uint32) int {
		if given == nil {
			return -1
		}
		return int(*given)
	}
	var errs []error
	if change.UID != nil || change.GID != nil {
		err := unix.Chown(path, id(change.UID), id(change.GID))
		if errors.Is(err, syscall.EINVAL) {
			err = api.Errorf(api.CodeUnsupported, "this sandbox has one account, which owns all of its files")
		}
		errs = append(errs, err)
	}
	for name, value := range change.Attributes {
		errs = append(errs, unix.Setxattr(path, attributePrefix+name, []byte(value), 0))
	}
	if change.Mode != nil {
		errs = append(errs, unix.Chmod(path, *change.Mode))
	}
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	return g.stat(c, path)
}

func (g *guest) move(c *call, from string) error {
	from, to := filepath.Clean(from), filepath.Clean(g.workspace.resolve(string(c.Target)))
	if _, err := os.Lstat(from); err != nil {
		return err
	}
	err := os.MkdirAll(filepath.Dir(to), 0o777)
	if err == nil {
		err = unix.Rename(from, to)
	}
	// The home, /tmp and the workspace are file systems of their own, and an overlay's layers count as others.
	if errors.Is(err, syscall.EXDEV) {
		err = moveByCopy(from, to)
	}
	if err != nil {
		return err
	}
	c.Path = c.Target
	return g.stat(c, to)
}

// moveByCopy removes from only once all of it is at to.
func moveByCopy(from, to string) error {
	if strings.HasPrefix(to, from+"/") {
		return syscall.EINVAL
	}
	stage, err := os.MkdirTemp(filepath.Dir(to), freshPrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	archive, packing := io.Pipe()
	defer archive.Close()
	go func() { packing.CloseWithError(tarcopy.Pack(packing, from)) }()
	if err := tarcopy.Unpack(archive, stage+"/copy"); err != nil {
		return err
	}
	if err := unix.Rename(stage+"/copy", to); err != nil {
		return err
	}
	return os.RemoveAll(from)
}

func (g *guest) deleteEntry(_ *call, path string) error {
	if path = filepath.Clean(path); path == "/" || strings.HasPrefix(string(g.workspace)+"/", path+"/") {
		return api.Errorf(api.CodeInvalid, "that would remove the workspace")
	}
	if _, err := os.Lstat(path); err != nil {
		return err
	}
	return os.RemoveAll(path)
}

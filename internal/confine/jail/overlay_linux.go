package jail

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// layers are the folders that an overlay is being made of. Descriptors stand in for their paths: an option is
// short, and gives ':' and ',' a meaning.
type layers struct {
	open []int
	// staged are mounts in the jailer's own namespace. Before Linux 6.15 an overlay takes no detached one.
	staged []string
}

func (l *layers) close() {
	closeAll(l.open)
	// Unmounting waits for the kernel's readers, which the sandbox need not.
	go func() {
		for _, point := range l.staged {
			_, _ = unix.Unmount(point, unix.MNT_DETACH), unix.Rmdir(point)
		}
	}()
}

func (l *layers) add(dir string) (string, error) {
	descriptor, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &os.PathError{Op: "open", Path: dir, Err: err}
	}
	l.open = append(l.open, descriptor)
	return stagedDescriptors + "/" + strconv.Itoa(descriptor), nil
}

// stage takes over a detached mount, and returns its path.
func (l *layers) stage(tree int) (string, error) {
	defer unix.Close(tree)
	point := stagedViews + "/" + rand.Text()
	if err := unix.Mkdir(point, 0o755); err != nil {
		return "", err
	}
	l.staged = append(l.staged, point)
	return point, moveMount(tree, point)
}

func (s *server) mountOverlay(overlay *Overlay, ids jailIDs) (int, error) {
	for dir, owner := range overlay.Owners {
		if uid, gid := ids.from(s.HostID, owner); os.Lchown(filepath.Join(overlay.Upper, dir), uid, gid) != nil {
			return -1, fmt.Errorf("%s cannot be given to its owner", dir)
		}
	}
	var made layers
	defer made.close()
	dirs, err := s.viewOwned(&made, append([]string{overlay.Upper, overlay.Work}, overlay.Lower...), ids)
	if err == nil && overlay.Host != "" {
		var host string
		host, err = s.viewPublic(&made, overlay.Host, ids)
		dirs = append(dirs, host)
	}
	for index := 0; index < len(dirs) && err == nil; index++ {
		dirs[index], err = made.add(dirs[index])
	}
	if err != nil {
		return -1, err
	}
	options := map[string]string{"upperdir": dirs[0], "workdir": dirs[1], "index": "off", "metacopy": "off", "xino": "on", "redirect_dir": "on"}
	if s.HostID == 0 && !s.OwnKernel {
		delete(options, "redirect_dir")
		options["userxattr"] = ""
	} else if overlay.OnHost {
		options["redirect_dir"] = "off"
	}
	// The overlay makes its own files as whoever mounted it, who must be someone in an idmapped folder.
	uid, gid := ids.root()
	if !s.OwnRanges {
		uid, gid = 0, 0
	}
	tree, err := newOverlay(options, dirs[2:], uid, gid, true)
	// If Linux cannot make its own folder in Work, it mounts the overlay read-only and tells only its log.
	if stat := new(unix.Statfs_t); err == nil && unix.Fstatfs(tree, stat) == nil && stat.Flags&unix.ST_RDONLY != 0 {
		_ = unix.Close(tree)
		return -1, fmt.Errorf("its work folder cannot be made: %w", unix.ENOSPC)
	}
	return tree, err
}

// viewOwned returns other paths for folders with sandboxes' files, in which those have a jail's ids.
func (s *server) viewOwned(made *layers, dirs []string, ids jailIDs) (viewed []string, err error) {
	if ids.first == s.HostID {
		return dirs, nil
	}
	// One view of the folder that holds them all serves those on the same mount.
	mounts, tops, views := make([]uint64, len(dirs)), map[uint64]string{}, map[uint64]string{}
	for index, dir := range dirs {
		link, err := made.add(dir)
		if err != nil {
			return nil, err
		}
		var stat unix.Statx_t
		if dirs[index], err = os.Readlink(link); err != nil || unix.Statx(unix.AT_FDCWD, link, 0, unix.STATX_MNT_ID, &stat) != nil {
			return nil, fmt.Errorf("%s cannot be found again", dir)
		}
		top := tops[stat.Mnt_id]
		for top = cmp.Or(top, dirs[index]); top != "/" && !strings.HasPrefix(dirs[index]+"/", top+"/"); {
			top = filepath.Dir(top)
		}
		mounts[index], tops[stat.Mnt_id] = stat.Mnt_id, top
	}
	for id, top := range tops {
		tree, err := s.cloneOwned(top, ids)
		if err != nil {
			return nil, err
		}
		if views[id], err = made.stage(tree); err != nil {
			return nil, err
		}
	}
	for index, dir := range dirs {
		viewed = append(viewed, filepath.Join(views[mounts[index]], strings.TrimPrefix(dir, tops[mounts[index]])))
	}
	return viewed, nil
}

// viewPublic returns another path for a folder of the host, in which it has its owners if that can be.
//
// An overlay reads its layers with the rights of whoever mounted it, and so would let the jail's root have
// the host's private files. Another overlay therefore lies between, which nobody in particular has mounted.
func (s *server) viewPublic(made *layers, dir string, ids jailIDs) (string, error) {
	if s.HostID == 0 {
		return dir, nil
	}
	lower := dir
	if s.OwnRanges {
		tree, err := unix.OpenTree(unix.AT_FDCWD, dir, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return "", &os.PathError{Op: "opening", Path: dir, Err: err}
		}
		namespace, err := openNamespace(ids.pid)
		if err == nil {
			err = errors.Join(setIDMap(tree, namespace), unix.Close(namespace))
		}
		if err != nil {
			// Without an owner in the jail's range, no file can be read by privilege, or copied up.
			return dir, unix.Close(tree)
		}
		if lower, err = made.stage(tree); err != nil {
			return "", err
		}
	}
	lower, err := made.add(lower)
	if err != nil {
		return "", err
	}
	// A lone layer is refused, so an empty one comes with it.
	tree, err := newOverlay(nil, []string{lower, stagedRoot}, s.HostID, s.HostID, false)
	if err != nil {
		return "", err
	}
	return made.stage(tree)
}

// newOverlay mounts one as a user, who if privileged may yet do anything to its layers.
func newOverlay(options map[string]string, lower []string, uid, gid int, privileged bool) (tree int, err error) {
	filesystem, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(filesystem)
	err = setLower(filesystem, lower)
	for key, value := range options {
		if value == "" {
			err = errors.Join(err, unix.FsconfigSetFlag(filesystem, key))
		} else {
			err = errors.Join(err, unix.FsconfigSetString(filesystem, key, value))
		}
	}
	if err != nil {
		return -1, err
	}
	asUser(uid, gid, func() {
		if privileged {
			err = regainCapabilities()
		}
		err = errors.Join(err, unix.FsconfigCreate(filesystem))
	})
	if err != nil {
		return -1, err
	}
	return unix.Fsmount(filesystem, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NODEV)
}

func setLower(filesystem int, layers []string) error {
	const longestOption = 255
	if joined := strings.Join(layers, ":"); len(joined) <= longestOption {
		return unix.FsconfigSetString(filesystem, "lowerdir", joined)
	}
	for _, layer := range layers {
		if err := unix.FsconfigSetString(filesystem, "lowerdir+", layer); err != nil {
			return fmt.Errorf("%d layers are too many (Linux takes about 40 before 6.8, and 500 since): %w", len(layers), err)
		}
	}
	return nil
}

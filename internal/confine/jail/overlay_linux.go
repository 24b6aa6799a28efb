package jail

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func (s *server) mountOverlay(overlay *Overlay, attributes int) (int, error) {
	// Descriptors stand in for the paths: an option is short, and gives ':' and ',' a meaning.
	var paths []string
	for _, dir := range append([]string{overlay.Upper, overlay.Work}, overlay.Lower...) {
		descriptor, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return -1, &os.PathError{Op: "open", Path: dir, Err: err}
		}
		defer unix.Close(descriptor)
		paths = append(paths, stagedDescriptors+"/"+strconv.Itoa(descriptor))
	}
	filesystem, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(filesystem)
	set := func(key, value string) error { return unix.FsconfigSetString(filesystem, key, value) }
	if s.HostID != 0 || s.OwnKernel {
		err = set("redirect_dir", "on")
	} else {
		err = unix.FsconfigSetFlag(filesystem, "userxattr")
	}
	if err != nil {
		return -1, err
	}
	if err := errors.Join(
		set("upperdir", paths[0]), set("workdir", paths[1]), setLower(filesystem, paths[2:]),
		set("index", "off"), set("metacopy", "off"),
	); err != nil {
		return -1, err
	}
	if err := unix.FsconfigCreate(filesystem); err != nil {
		return -1, err
	}
	tree, err := unix.Fsmount(filesystem, unix.FSMOUNT_CLOEXEC, attributes)
	// If Linux cannot make its own folder in Work, it mounts the overlay read-only and tells only its log.
	if stat := new(unix.Statfs_t); err == nil && unix.Fstatfs(tree, stat) == nil && stat.Flags&unix.ST_RDONLY != 0 {
		_ = unix.Close(tree)
		return -1, fmt.Errorf("its work folder cannot be made: %w", unix.ENOSPC)
	}
	return tree, err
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

package jail

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// enterRoot runs inside a jail, and swaps its root for another. The mounts at the top of the old one
// come along. The kernel moves the guest too.
func enterRoot(root int) error {
	entries, err := os.ReadDir("/")
	if err != nil {
		return err
	}
	kept := map[string]int{}
	defer func() { closeAll(slices.Collect(maps.Values(kept))) }()
	for _, entry := range entries {
		var stat unix.Statx_t
		path := "/" + entry.Name()
		if entry.IsDir() && unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat) == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
			if kept[path], err = cloneFolder(path, unix.AT_RECURSIVE); err != nil {
				return err
			}
		}
	}
	// Any folder of the old root will do to hold the new one for a moment.
	if err := errors.Join(moveMount(root, "/dev"), unix.Fchdir(root)); err != nil {
		return err
	}
	if err := pivotHere(); err != nil {
		return err
	}
	for path, tree := range kept {
		if err := placeMount(Mount{Target: path, ReplacesTarget: true}, tree); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// aptSettings let apt fetch as root in a jail that has no other user.
const aptSettings = "APT::Sandbox::User \"root\";\n"

// resetEtc replaces what an image remembers of the machine that built it. It does so only once, so
// that a snapshot keeps what a sandbox has made of these files.
func resetEtc(ids jailIDs) error {
	if hasContent("/etc/hostname", WrittenEtc["hostname"]) {
		return nil
	}
	files := map[string]string{}
	for _, name := range []string{"hostname", "hosts", "resolv.conf"} {
		files["/etc/"+name] = WrittenEtc[name]
	}
	if dir, err := openPath("/etc/apt/apt.conf.d", 0); err == nil {
		if _ = unix.Close(dir); !ids.others {
			files["/etc/apt/apt.conf.d/00godel"] = aptSettings
		}
	}
	uid, gid := ids.root()
	for name, content := range files {
		if err := inParent(name, func(dir int, base string) error {
			return errors.Join(replaceAt(dir, base, content), unix.Fchownat(dir, base, uid, gid, unix.AT_SYMLINK_NOFOLLOW))
		}); err != nil {
			return fmt.Errorf("writing %s: %w", name, err)
		}
	}
	return nil
}

func hasContent(name, content string) bool {
	how := &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	file, err := unix.Openat2(unix.AT_FDCWD, name, how)
	if err != nil {
		return false
	}
	defer unix.Close(file)
	buffer := make([]byte, len(content)+1)
	length, err := unix.Read(file, buffer)
	return err == nil && string(buffer[:length]) == content
}

func replaceAt(dir int, base, content string) error {
	_ = unix.Unlinkat(dir, base, 0)
	file, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	_, err = unix.Write(file, []byte(content))
	return errors.Join(err, unix.Close(file))
}

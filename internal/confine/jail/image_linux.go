package jail

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// enterImage runs inside a jail, and swaps its root for the image, keeping /proc and /dev. The
// kernel moves the guest along.
func enterImage(image int) error {
	kept := []string{"/proc", "/dev"}
	var trees []int
	defer func() { closeAll(trees) }()
	for _, path := range kept {
		tree, err := cloneTree(path, 0)
		if err != nil {
			return err
		}
		trees = append(trees, tree)
	}
	// Any folder of the old root will do to hold the new one for a moment.
	if err := errors.Join(regainCapabilities(), moveMount(image, "/var"), unix.Fchdir(image)); err != nil {
		return err
	}
	if err := pivotHere(); err != nil {
		return err
	}
	if err := resetEtc(); err != nil {
		return err
	}
	for index, path := range kept {
		if err := placeMount(Mount{Target: path, ReplacesTarget: true}, trees[index]); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

// aptSettings keep apt from changing its user, which it would check and find unchanged.
const aptSettings = "APT::Sandbox::User \"root\";\n"

// resetEtc replaces what an image remembers of the machine that built it. It does so only once, so
// that a snapshot keeps what a sandbox has made of these files.
func resetEtc() error {
	if hasContent("/etc/hostname", writtenEtc["hostname"]) {
		return nil
	}
	files := map[string]string{
		"/etc/hostname": writtenEtc["hostname"], "/etc/hosts": writtenEtc["hosts"], "/etc/resolv.conf": "nameserver 127.0.0.1\n",
	}
	if dir, err := openPath("/etc/apt/apt.conf.d", 0); err == nil {
		_ = unix.Close(dir)
		files["/etc/apt/apt.conf.d/00godel"] = aptSettings
	}
	for name, content := range files {
		if err := inParent(name, func(dir int, base string) error { return replaceAt(dir, base, content) }); err != nil {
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

// protectProcFromRoot runs in the guest. User 0 owns the guest's part of /proc and some of /proc/sys.
func protectProcFromRoot() error {
	for _, path := range []string{"/proc/1", "/proc/sys"} {
		tree, err := cloneTree(path, readOnly)
		if err != nil {
			return err
		}
		if err := errors.Join(moveMount(tree, path), unix.Close(tree)); err != nil {
			return err
		}
	}
	return nil
}

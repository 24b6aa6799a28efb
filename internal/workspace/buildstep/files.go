package buildstep

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

type owner struct{ UID, GID int }

// actual is for a backend that runs nothing as root. The step's own user then stands for root.
func (o owner) actual() owner { return owner{cmp.Or(o.UID, os.Getuid()), cmp.Or(o.GID, os.Getgid())} }

func (o owner) set(path string) error {
	o = o.actual()
	return explainIDs(os.Lchown(path, o.UID, o.GID))
}

func explainIDs(err error) error {
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EPERM) {
		return fmt.Errorf("%w: a sandbox has the ids from 0 to 65535, or on some nodes only one user; `godel doctor` says which", err)
	}
	return err
}

// attributes has a mode as chmod takes it.
type attributes struct {
	owner
	Mode uint32
}

func attributesOf(info fs.FileInfo) attributes {
	stat := info.Sys().(*syscall.Stat_t)
	return attributes{owner{int(stat.Uid), int(stat.Gid)}, uint32(stat.Mode) & 0o7777} //nolint:unconvert // 16 bits on macOS
}

// set changes the owner first, since that clears the set-id bits.
func (a attributes) set(path string) error {
	if err := a.owner.set(path); err != nil {
		return err
	}
	if err := syscall.Chmod(path, a.Mode); err != nil {
		return &fs.PathError{Op: "chmod", Path: path, Err: err}
	}
	return nil
}

// makeFolders returns those that were missing, outermost first. They belong to root unless to is given.
func makeFolders(path string, to *owner) (made []string, err error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, nil
	} else if err == nil {
		return nil, fmt.Errorf("%s is a file, where a folder is needed", path)
	}
	// A link may lead to a folder that is yet to be made.
	resolved, err := Tree{Root: "/"}.resolve(path)
	if err != nil {
		return nil, err
	}
	path = filepath.Join("/", resolved)
	if made, err = makeFolders(filepath.Dir(path), to); err != nil {
		return nil, err
	}
	if err = os.Mkdir(path, 0o755); err == nil && to != nil {
		err = to.set(path)
	}
	return append(made, path), err
}

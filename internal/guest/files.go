package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

// A file is written under a name like these and then moved, which a watcher reports as a write.
const (
	stagedPrefix = ".godel-"
	// freshPrefix is for a path that did not exist.
	freshPrefix = stagedPrefix + "new-"
)

// onPath makes an operation of a function on the real path of the request.
func onPath(verb string, serve func(g *guest, c *call, path string) error) func(*guest, *call) error {
	return func(g *guest, c *call) error {
		if err := serve(g, c, g.workspace.resolve(string(c.Path))); err != nil {
			return cannot(verb, c.Path, err)
		}
		return nil
	}
}

// cannot names the path as the caller wrote it, in place of a real or temporary one.
func cannot(verb string, path []byte, err error) error {
	switch failure := err.(type) { //nolint:errorlint // A wrapped error has context worth keeping.
	case *fs.PathError:
		err = failure.Err
	case *os.LinkError:
		err = failure.Err
	}
	return fmt.Errorf("cannot %s %q: %w", verb, path, err)
}

func requireRegular(info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return syscall.EISDIR
	case !info.Mode().IsRegular():
		return api.Errorf(api.CodeInvalid, "it is not a regular file")
	}
	return nil
}

func (g *guest) readFile(c *call, path string) error {
	if !c.view.showsTarget(path) {
		return errClosedToViewers
	}
	// Merely opening a device or a FIFO has effects, so look first. It may still be swapped for one.
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if err := requireRegular(info); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err = file.Stat(); err != nil {
		return err
	}
	if err := requireRegular(info); err != nil {
		return err
	}
	if !c.view.showsFile(file) {
		return errClosedToViewers
	}
	return copyPooled(c.replies.Stream(frame.Data), file)
}

func (g *guest) writeFile(c *call, path string) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode, prefix := fs.FileMode(0o644), freshPrefix
	if existing, err := os.Stat(path); err == nil {
		if err := requireRegular(existing); err != nil {
			return err
		}
		mode, prefix = existing.Mode().Perm(), stagedPrefix
	}
	if c.Mode.Perm() != 0 {
		mode = c.Mode.Perm()
	}
	parent, name := filepath.Split(path)
	if name == "" || name == "." || name == ".." {
		return syscall.EISDIR
	}
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	file, err := os.CreateTemp(parent, prefix)
	if err != nil {
		return err
	}
	if err := fillAndRename(file, c.upload, mode, path); err != nil {
		_ = os.Remove(file.Name())
		return err
	}
	return nil
}

// fillAndRename closes file in any case.
func fillAndRename(file *os.File, content io.Reader, mode fs.FileMode, path string) error {
	defer file.Close()
	if err := copyPooled(file, content); err != nil {
		return err
	}
	if err := file.Chmod(mode); err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func (g *guest) readTree(c *call, path string) error {
	if !c.view.showsEntry(path) {
		return errClosedToViewers
	}
	return tarcopy.PackAs(c.replies.Stream(frame.Data), path, tarcopy.TopName(string(c.Path)), c.view.showsFile, time.Time{})
}

func (g *guest) writeTree(c *call, path string) error {
	if err := tarcopy.Unpack(c.upload, path); err != nil {
		return err
	}
	// Padding may follow the archive, and success tells the caller that its reader is done with.
	return copyPooled(io.Discard, c.upload)
}

func (g *guest) remove(c *call) error {
	for _, given := range c.Paths {
		path := filepath.Clean(g.workspace.resolve(string(given)))
		if path == "/" || strings.HasPrefix(string(g.workspace)+"/", path+"/") {
			return api.Invalidf("paths", "removing %q would remove the workspace", given)
		}
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		}
		if err := os.RemoveAll(path); err != nil {
			return cannot("remove", given, err)
		}
		parent := filepath.Dir(path)
		for g.workspace.holds(parent) && syscall.Rmdir(parent) == nil {
			parent = filepath.Dir(parent)
		}
	}
	return nil
}

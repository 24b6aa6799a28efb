package buildstep

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"godel.dev/godel/pkg/api"
)

// InstalledDir is where a Code leaves what the Dockerfile had installed beside the code.
const InstalledDir = "/tmp/.godel-installed"

// Code is an image's copy of a project's code, which gives way to a link to the sandbox's checkout. The input has
// one file, with the names of the project's own files, each ended by a zero byte.
type Code struct {
	Folder string `json:"folder"`
	// Checkout is the folder that it is a copy of, in the workspace.
	Checkout string `json:"checkout"`
}

func (c *Code) replace(input io.Reader, user owner) error {
	files, err := openArchive(input)
	if err != nil {
		return err
	}
	names, err := io.ReadAll(files)
	if err != nil {
		return err
	}
	// A RUN may have removed it, or made it a link already.
	if info, _ := os.Lstat(c.Folder); info == nil || !info.IsDir() {
		return nil
	}
	installed := InstalledDir + strings.TrimPrefix(c.Checkout, api.Workspace)
	if err := errors.Join(os.MkdirAll(installed, 0o755), moveContents(c.Folder, installed)); err != nil {
		return err
	}
	// A root follows no link out of the folder.
	root, err := os.OpenRoot(installed)
	if err != nil {
		return err
	}
	defer root.Close()
	for name := range strings.SplitSeq(string(names), "\x00") {
		for name != "." && root.Remove(name) == nil {
			name = path.Dir(name)
		}
	}
	if err := filepath.WalkDir(InstalledDir, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, user.set(path))
	}); err != nil || c.Folder == c.Checkout {
		return err
	}
	return errors.Join(os.Remove(c.Folder), os.Symlink(c.Checkout, c.Folder))
}

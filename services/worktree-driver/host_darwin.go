package worktree

import (
	"errors"
	"os"
	"path/filepath"
)

// isChildless cannot be known cheaply here.
func isChildless(int) bool { return false }

// withSocketPath gives use a name for the guest's socket that fits a socket address, however deep
// the state folder is.
func (i *instance) withSocketPath(use func(path string) error) error {
	short, err := os.MkdirTemp("/tmp", "godel")
	if err != nil {
		return err
	}
	defer os.RemoveAll(short)
	if err := os.Symlink(i.dir, filepath.Join(short, "i")); err != nil {
		return err
	}
	return use(filepath.Join(short, "i", socketFile))
}

// openMount has no use here, where no guest has mounts.
func openMount(int, string) (*os.File, error) { return nil, errors.ErrUnsupported }

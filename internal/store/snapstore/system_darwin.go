package snapstore

import (
	"errors"

	"golang.org/x/sys/unix"
)

const (
	errNoXattr   = unix.ENOATTR
	noAccessTime = 0
)

func bootID() (string, error) { return unix.Sysctl("kern.bootsessionuuid") }

func deviceOf(stat *unix.Stat_t) uint64 { return uint64(stat.Dev) }

// chmodEntry never follows a link.
func chmodEntry(dir int, name string, mode uint32) error {
	return unix.Fchmodat(dir, name, mode, unix.AT_SYMLINK_NOFOLLOW)
}

// hasWriter cannot be told without leases.
func hasWriter(int) bool { return false }

func makeFIFO(_ int, _, path string) error { return unix.Mkfifo(path, 0o600) }

func makeWhiteout(int, string) error { return errors.ErrUnsupported }

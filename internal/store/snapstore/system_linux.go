package snapstore

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	errNoXattr = unix.ENODATA
	// noAccessTime keeps reading from becoming writing, which a sync would then wait for.
	noAccessTime = unix.O_NOATIME
)

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id), err
}

func deviceOf(stat *unix.Stat_t) uint64 { return stat.Dev }

// chmodEntry never follows a link.
func chmodEntry(dir int, name string, mode uint32) error {
	descriptor, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(descriptor)
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(descriptor), mode)
}

// hasWriter reports whether some process has the file open for writing. Through a shared mapping it
// could change the bytes and leave the times as they are.
func hasWriter(descriptor int) bool {
	_, err := unix.FcntlInt(uintptr(descriptor), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(uintptr(descriptor), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return errors.Is(err, unix.EAGAIN)
}

func makeFIFO(dir int, name, _ string) error { return unix.Mkfifoat(dir, name, 0o600) }

func makeWhiteout(dir int, name string) error { return unix.Mknodat(dir, name, unix.S_IFCHR, 0) }

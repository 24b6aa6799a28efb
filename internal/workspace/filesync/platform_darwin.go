package filesync

import "golang.org/x/sys/unix"

func exchange(dir int, a, b string) error { return unix.RenameatxNp(dir, a, dir, b, unix.RENAME_SWAP) }

func renameExclusive(dir int, from, to string) error {
	return unix.RenameatxNp(dir, from, dir, to, unix.RENAME_EXCL)
}

// isOpenForWriting is false, since macOS has no quick way to tell.
func (place) isOpenForWriting() bool { return false }

func (*folder) flushAll() error { return unix.Sync() }

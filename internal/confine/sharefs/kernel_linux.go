package sharefs

import "unsafe"

// This file mirrors what is needed of linux/fuse.h.

const (
	fuseMajor = 7
	fuseMinor = 33
	rootID    = 1
)

const (
	fuseLookup      = 1
	fuseForget      = 2
	fuseGetattr     = 3
	fuseSetattr     = 4
	fuseReadlink    = 5
	fuseSymlink     = 6
	fuseMknod       = 8
	fuseMkdir       = 9
	fuseUnlink      = 10
	fuseRmdir       = 11
	fuseRename      = 12
	fuseLink        = 13
	fuseOpen        = 14
	fuseRead        = 15
	fuseWrite       = 16
	fuseStatfs      = 17
	fuseRelease     = 18
	fuseFsync       = 20
	fuseInit        = 26
	fuseOpendir     = 27
	fuseReleasedir  = 29
	fuseFsyncdir    = 30
	fuseCreate      = 35
	fuseBatchForget = 42
	fuseReaddirplus = 44
	fuseRename2     = 45

	notifyInvalidateInode = 2
)

const (
	initAsyncRead      = 1 << 0
	initAtomicTruncate = 1 << 3
	initBigWrites      = 1 << 5
	initAutoInvalidate = 1 << 12
	initReaddirplus    = 1 << 13
	initParallelDirops = 1 << 18
	initMaxPages       = 1 << 22
	initCacheSymlinks  = 1 << 23
	initKillPrivV2     = 1 << 28

	setattrMode      = 1 << 0
	setattrUser      = 1 << 1
	setattrGroup     = 1 << 2
	setattrSize      = 1 << 3
	setattrAtime     = 1 << 4
	setattrMtime     = 1 << 5
	setattrAtimeNow  = 1 << 7
	setattrMtimeNow  = 1 << 8
	setattrKillSetID = 1 << 11

	openKillSetID = 1 << 0

	openDirectIO  = 1 << 0
	openKeepCache = 1 << 1

	writeFromCache = 1 << 0
	writeKillSetID = 1 << 2
)

type inHeader struct {
	_, opcode         uint32
	unique, node      uint64
	user, group, _, _ uint32
}

type outHeader struct {
	length uint32
	status int32
	unique uint64
}

type initIn struct{ _, _, maxReadahead, flags uint32 }

type initOut struct {
	major, minor, maxReadahead, flags  uint32
	maxBackground, congestionThreshold uint16
	maxWrite, timeGranularity          uint32
	maxPages                           uint16
	_                                  [17]uint16
}

type kernelAttributes struct {
	inode, size, blocks, atime, mtime, ctime uint64
	atimeNsec, mtimeNsec, ctimeNsec          uint32
	mode, links, user, group, _, ioSize, _   uint32
}

type entryOut struct {
	node, _, entryValid, attributesValid uint64
	entryValidNsec, attributesValidNsec  uint32
	attributes                           kernelAttributes
}

type attributesOut struct {
	valid      uint64
	_          [2]uint32
	attributes kernelAttributes
}

type setattrIn struct {
	valid, _                      uint32
	_, size, _, atime, mtime, _   uint64
	atimeNsec, mtimeNsec, _, mode uint32
	_, user, group, _             uint32
}

type forgetOne struct{ node, lookups uint64 }

type mknodIn struct{ mode, _, _, _ uint32 }

type mkdirIn struct{ mode, _ uint32 }

type createIn struct{ flags, mode, _, _ uint32 }

type rename2In struct {
	newParent uint64
	flags, _  uint32
}

type openIn struct{ flags, openFlags uint32 }

type openOut struct {
	handle   uint64
	flags, _ uint32
}

// transferIn starts a read or a write.
type transferIn struct {
	handle, offset      uint64
	size, transferFlags uint32
	_                   uint64
	openFlags, _        uint32
}

type writeOut struct{ size, _ uint32 }

type statfsOut struct {
	blocks, free, available, files, freeFiles uint64
	blockSize, maxName, fragmentSize          uint32
	_                                         [7]uint32
}

type direntPlus struct {
	entry            entryOut
	inode, next      uint64
	nameLength, kind uint32
}

type invalidateInodeOut struct {
	node      uint64
	offset, _ int64
}

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// cut takes a T from the front of a message.
func cut[T any](message []byte) (value T, rest []byte) {
	length := copy(bytesOf(&value), message)
	return value, message[length:]
}

package sharefs

import (
	"encoding/binary"
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// A frame is a 32-bit length and a body of varints and counted bytes. A request's body starts with
// the version and a reply's with a Linux errno. That much holds for every version, so that a guest
// from an old snapshot can be told that it is not understood.
const (
	protocolVersion = 2
	// ownerlessVersion lives on in memory snapshots. It lacks the fields about owners.
	ownerlessVersion = 1

	maxData  = 256 << 10
	maxPath  = unix.PathMax - 1
	maxFrame = maxData + 3*unix.PathMax

	lengthSize = 4
)

var (
	errFrameTooLong = errors.New("the frame is too long")
	errMalformed    = errors.New("the message is malformed")
)

type operation uint64

// Each comment names the fields that count besides share and path, and then the reply.
const (
	opLookup   operation = iota + 1 // → attributes
	opStat                          // identity → attributes
	opChange                        // identity, flags, mode, user, group, offset as the size, keepSetID, times → attributes
	opReadlink                      // identity → the target
	opList                          // offset → the next offset or 0, then names with attributes
	opRead                          // identity, offset, count → data
	opWrite                         // identity, offset, keepSetID, data → count, end
	opAppend                        // identity, offset as the last known end, keepSetID, data → count, end
	opSync                          // identity
	opCreate                        // mode, user, group, token, other as a symlink's target → attributes
	opLink                          // identity, other → attributes
	opRename                        // identity, other, flags of renameat2
	opRemove                        // identity, flags of unlinkat
	opSpace                         // → total, free and available bytes, total and free files
)

func (o operation) writes() bool {
	switch o {
	case opChange, opWrite, opAppend, opCreate, opLink, opRename, opRemove:
		return true
	default:
		return false
	}
}

// The flags of opChange.
const (
	changeMode = 1 << iota
	changeSize
	changeTimes
	changeUser
	changeGroup
)

// request has one shape for all operations, since a field that is not used costs a single byte.
type request struct {
	op operation
	// repeat says that the host may have carried this out already.
	repeat bool
	share  int
	// identity is the file that the guest expects at path, or 0 for any.
	identity           uint64
	offset             int64
	count, flags, mode uint32
	// user and group are relative ids.
	user, group uint32
	// keepSetID says that the writer is privileged, so that its write leaves set-id bits alone.
	keepSetID bool
	// token tells this creation from any other of the same name.
	token              uint32
	accessed, modified unix.Timespec
	path, other        string
	data               []byte
}

func (r *request) frame() []byte {
	e := newFrame(128 + len(r.path) + len(r.other) + len(r.data))
	e.numbers(protocolVersion, uint64(r.op), bit(r.repeat), uint64(r.share), r.identity, uint64(r.offset),
		uint64(r.count), uint64(r.flags), uint64(r.mode), uint64(r.token))
	e.times(r.accessed, r.modified)
	e.text(r.path)
	e.text(r.other)
	e.numbers(uint64(r.user), uint64(r.group), bit(r.keepSetID))
	e.bytes = append(e.bytes, r.data...)
	return e.frame()
}

// request decodes what follows the version.
func (d *decoder) request(version uint64) *request {
	r := &request{
		op: operation(d.number()), repeat: d.number() != 0, share: int(d.number()),
		identity: d.number(), offset: int64(d.number()),
		count: uint32(d.number()), flags: uint32(d.number()), mode: uint32(d.number()), token: uint32(d.number()),
		accessed: d.time(), modified: d.time(),
		path: d.text(), other: d.text(),
	}
	if version == ownerlessVersion {
		// Such a guest takes every file for its own, and must not make root's set-uid by mistake.
		r.mode &^= setIDBits
	} else {
		r.user, r.group, r.keepSetID = uint32(d.number()), uint32(d.number()), d.number() != 0
	}
	r.data = d.take(uint64(len(d.bytes)))
	return r
}

type attributes struct {
	// identity differs between two files even if the second got the inode of the first.
	identity                    uint64
	inode, size, blocks         uint64
	mode, links                 uint32
	accessed, modified, changed unix.Timespec
	// settled says that changed is old enough for any further change to move it.
	settled bool
	// user and group are relative ids.
	user, group uint32
}

func (a *attributes) kind() uint32 { return a.mode & unix.S_IFMT }

func (e *encoder) attributes(a attributes) {
	e.numbers(a.identity, a.inode, a.size, a.blocks, uint64(a.mode), uint64(a.links), bit(a.settled))
	e.times(a.accessed, a.modified, a.changed)
	if !e.ownerless {
		e.numbers(uint64(a.user), uint64(a.group))
	}
}

func (d *decoder) attributes() attributes {
	return attributes{
		identity: d.number(), inode: d.number(), size: d.number(), blocks: d.number(),
		mode: uint32(d.number()), links: uint32(d.number()), settled: d.number() != 0,
		accessed: d.time(), modified: d.time(), changed: d.time(),
		user: uint32(d.number()), group: uint32(d.number()),
	}
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

type encoder struct {
	bytes []byte
	// ownerless is set for a reply to a guest of ownerlessVersion.
	ownerless bool
}

func newFrame(capacity int) *encoder { return &encoder{bytes: make([]byte, lengthSize, capacity)} }

func (e *encoder) frame() []byte {
	binary.LittleEndian.PutUint32(e.bytes, uint32(len(e.bytes)-lengthSize))
	return e.bytes
}

func (e *encoder) numbers(numbers ...uint64) {
	for _, number := range numbers {
		e.bytes = binary.AppendUvarint(e.bytes, number)
	}
}

func (e *encoder) times(times ...unix.Timespec) {
	for _, t := range times {
		e.numbers(uint64(t.Sec), uint64(t.Nsec))
	}
}

func (e *encoder) text(text string) {
	e.numbers(uint64(len(text)))
	e.bytes = append(e.bytes, text...)
}

// decoder yields zeros after its first error, so one check at the end is enough.
type decoder struct {
	bytes []byte
	err   error
}

func readFrame(r io.Reader) (*decoder, error) {
	var header [lengthSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint32(header[:])
	if length > maxFrame {
		return nil, errFrameTooLong
	}
	body := make([]byte, length)
	_, err := io.ReadFull(r, body)
	return &decoder{bytes: body}, err
}

func (d *decoder) number() uint64 {
	number, length := binary.Uvarint(d.bytes)
	if length <= 0 {
		*d = decoder{err: errMalformed}
		return 0
	}
	d.bytes = d.bytes[length:]
	return number
}

func (d *decoder) take(length uint64) []byte {
	if length > uint64(len(d.bytes)) {
		*d = decoder{err: errMalformed}
		return nil
	}
	taken := d.bytes[:length]
	d.bytes = d.bytes[length:]
	return taken
}

func (d *decoder) text() string { return string(d.take(d.number())) }

func (d *decoder) time() unix.Timespec {
	return unix.Timespec{Sec: int64(d.number()), Nsec: int64(d.number())}
}

func errnoOf(err error) unix.Errno {
	if errno, ok := errors.AsType[unix.Errno](err); ok || err == nil {
		return errno
	}
	return unix.EIO
}

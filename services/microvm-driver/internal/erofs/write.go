//go:build linux && amd64

package erofs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/base/sparse"
)

// The disk has the superblock, every inode, the content of folders and links, and then the files.
// Each content starts a block. These are the kernel's structures, from fs/erofs/erofs_fs.h.
const (
	blockBits, blockSize = 12, 1 << blockBits
	superblockAt         = 1024
	// An inode's id is its offset, counted in slots.
	slotSize, firstID = 32, (superblockAt + 128) / slotSize
	direntSize        = 12
)

type superblock struct {
	Magic, Checksum, Features uint32
	BlockBits, _              uint8
	Root                      uint16
	Inodes, _                 uint64
	_, Blocks                 uint32
	_                         [88]byte
}

type extendedInode struct {
	Format, XattrCount, Mode, _ uint16
	Size                        uint64
	Block, Number, User, Group  uint32
	Seconds                     int64
	Nanoseconds, Links          uint32
	_                           [16]byte
}

var direntTypes = map[uint32]uint16{unix.S_IFREG: 1, unix.S_IFDIR: 2, unix.S_IFCHR: 3, unix.S_IFIFO: 5, unix.S_IFLNK: 7}

var little = binary.LittleEndian

// Write fills an empty file. A tree can be written once.
func (t *Tree) Write(ctx context.Context, disk *os.File) error {
	nodes, slots := t.number()
	if err := t.moveIndex(); err != nil {
		return err
	}
	next := blocksOf(int64(slots) * slotSize)
	for _, files := range []bool{false, true} {
		for _, n := range nodes {
			if n.children != nil && !files {
				n.content = n.encodeEntries()
			}
			if isFile := n.mode&unix.S_IFMT == unix.S_IFREG; isFile == files {
				n.size = max(n.size, int64(len(n.content)))
				n.block, next = next, next+blocksOf(n.size)
			}
		}
	}
	if next > math.MaxUint32 {
		return errors.New("the files are too large for one disk")
	}
	var needed diskspace.Amount
	for _, n := range nodes {
		needed.Bytes += n.stored
	}
	if err := diskspace.Check(disk.Name(), needed); err != nil {
		return err
	}
	table, _ := binary.Append(make([]byte, superblockAt), little,
		superblock{Magic: 0xE0F5E1E2, BlockBits: blockBits, Root: firstID, Inodes: uint64(len(nodes)), Blocks: uint32(next)})
	for index, n := range nodes {
		table = appendInode(table, n, index)
	}
	if _, err := disk.Write(table); err != nil {
		return err
	}
	for _, n := range nodes {
		if err := errors.Join(ctx.Err(), n.writeContent(disk)); err != nil {
			return err
		}
	}
	return disk.Truncate(int64(next) * blockSize)
}

func blocksOf(size int64) uint64 { return uint64(size+blockSize-1) / blockSize }

// number lists each inode once, with a folder's next to each other, and counts their names.
func (t *Tree) number() (nodes []*node, slots uint64) {
	slots = firstID
	add := func(n, parent *node) {
		if n.names++; n.names == 1 {
			n.id, n.parent, nodes = slots, parent, append(nodes, n)
			slots += 2 + uint64(len(n.encodeXattrs())+slotSize-1)/slotSize
		}
	}
	add(t.root, t.root)
	for index := 0; index < len(nodes); index++ { //nolint:intrange // The list grows meanwhile.
		for _, name := range nodes[index].sortedNames() {
			add(nodes[index].children[name], nodes[index])
		}
	}
	return nodes, slots
}

func appendInode(table []byte, n *node, index int) []byte {
	const extendedAndPlain = 1
	encoded, xattrs := extendedInode{
		Format: extendedAndPlain, Mode: uint16(n.mode), Size: uint64(n.size), Block: uint32(n.block), Number: uint32(index + 1),
		User: n.user, Group: n.group, Seconds: n.modified.Sec, Nanoseconds: uint32(n.modified.Nsec), Links: uint32(n.names),
	}, n.encodeXattrs()
	if len(xattrs) > 0 {
		encoded.XattrCount = uint16((len(xattrs)-xattrHeaderSize)/4 + 1)
	}
	if kind := n.mode & unix.S_IFMT; kind == unix.S_IFIFO || kind == unix.S_IFCHR {
		encoded.Block = 0
	}
	if n.children != nil {
		encoded.Links = 2
		for _, child := range n.children {
			if child.children != nil {
				encoded.Links++
			}
		}
	}
	table, _ = binary.Append(table, little, encoded)
	return pad(append(table, xattrs...), slotSize)
}

func pad(data []byte, multiple int) []byte {
	return append(data, make([]byte, (multiple-len(data)%multiple)%multiple)...)
}

const xattrHeaderSize = 12

func (n *node) encodeXattrs() []byte {
	const userPrefix, trustedPrefix = 1, 4
	if len(n.xattrs) == 0 && !n.opaque {
		return nil
	}
	encoded := make([]byte, xattrHeaderSize)
	add := func(prefix byte, name, value string) {
		encoded = little.AppendUint16(append(encoded, byte(len(name)), prefix), uint16(len(value)))
		encoded = pad(append(encoded, name+value...), 4)
	}
	for _, x := range n.xattrs {
		add(userPrefix, strings.TrimPrefix(x.name, "user."), x.value)
	}
	if n.opaque {
		add(trustedPrefix, "overlay.opaque", "y")
	}
	return encoded
}

// encodeEntries fills each block with some entries and then their names. All are in order of name.
func (n *node) encodeEntries() (encoded []byte) {
	names := append(n.sortedNames(), ".", "..")
	slices.Sort(names)
	for len(names) > 0 {
		count := 0
		for used := 0; count < len(names) && used+direntSize+len(names[count]) <= blockSize; count++ {
			used += direntSize + len(names[count])
		}
		encoded = pad(encoded, blockSize)
		nameAt := count * direntSize
		for _, name := range names[:count] {
			child := n.children[name]
			if child == nil {
				child = map[string]*node{".": n, "..": n.parent}[name]
			}
			encoded = little.AppendUint16(little.AppendUint64(encoded, child.id), uint16(nameAt))
			encoded, nameAt = little.AppendUint16(encoded, direntTypes[child.mode&unix.S_IFMT]), nameAt+len(name)
		}
		encoded, names = append(encoded, strings.Join(names[:count], "")...), names[count:]
	}
	return encoded
}

func (n *node) writeContent(disk *os.File) error {
	at := int64(n.block) * blockSize
	if n.content != nil || n.size == 0 {
		_, err := disk.WriteAt(n.content, at)
		return err
	}
	var file *os.File
	err := n.whileReachable(func() (err error) {
		file, err = os.OpenFile(n.source, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %s", ErrChanged, n.source)
	} else if err != nil {
		return err
	}
	defer file.Close()
	return sparse.CopyAt(disk, at, file, n.size)
}

// ErrChanged says that a file went away after it was added, so that a new Tree is needed.
var ErrChanged = errors.New("a file was removed while it was being copied")

// whileReachable is whileOpen for the folders on the way too.
func (n *node) whileReachable(read func() error) error {
	if n.parent == n || n.source == "" {
		return read()
	}
	return n.parent.whileReachable(func() error { return n.whileOpen(read) })
}

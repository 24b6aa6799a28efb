package gitcache

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/workspace/fsmonitor"
	"godel.dev/godel/internal/workspace/git"
)

// The parts of a version 2 index. See gitformat-index(5).
const (
	indexSignature  = "DIRC\x00\x00\x00\x02"
	indexHeaderSize = 12
	statSize        = 40
	modifiedOffset  = 8
	modeOffset      = 24
	flagsSize       = 2
	gitlinkMode     = 0o160000
)

// index is an index file. The stat data of its entries can be changed in place.
type index struct {
	path       string
	data       []byte
	hash       hash.Hash
	entries    []indexEntry
	extensions []byte
}

// indexEntry's data begins with its stat data.
type indexEntry struct{ name, data []byte }

func (e indexEntry) mode() uint32 { return binary.BigEndian.Uint32(e.data[modeOffset:]) }

func readIndex(checkout git.Layout) (*index, error) {
	path := filepath.Join(checkout.GitDir, "index")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseIndex(path, data, checkout.Format)
}

func parseIndex(path string, data []byte, format git.Format) (*index, error) {
	x := &index{path: path, data: data, hash: format.NewHash()}
	malformed := errors.New("git wrote an index in an unknown form")
	if len(x.data) < indexHeaderSize+x.hash.Size() || !bytes.HasPrefix(x.data, []byte(indexSignature)) {
		return nil, malformed
	}
	rest := x.data[indexHeaderSize:]
	nameOffset := statSize + x.hash.Size() + flagsSize
	count := binary.BigEndian.Uint32(x.data[len(indexSignature):])
	x.entries = make([]indexEntry, 0, min(int(count), len(rest)/nameOffset))
	for range count {
		name, _, found := bytes.Cut(rest[min(nameOffset, len(rest)):], []byte{0})
		paddedSize := (nameOffset + len(name) + 8) &^ 7
		if !found || paddedSize > len(rest) {
			return nil, malformed
		}
		x.entries, rest = append(x.entries, indexEntry{name: name, data: rest[:paddedSize]}), rest[paddedSize:]
	}
	x.extensions = rest
	return x, nil
}

// stampIndex records each file's stat data as a sandbox will see it, so that git need not read any
// file to know that it is unchanged.
func stampIndex(checkout git.Layout, seenAs int, monitored bool) error {
	x, err := readIndex(checkout)
	if err != nil {
		return err
	}
	for _, entry := range x.entries {
		if err := entry.stamp(checkout.WorkTree, seenAs); err != nil {
			return err
		}
	}
	return x.overwrite(x.finish(x.body(), monitored))
}

func (e indexEntry) stamp(workTree string, seenAs int) error {
	if e.mode() == gitlinkMode {
		return nil
	}
	var stat unix.Stat_t
	if err := unix.Lstat(filepath.Join(workTree, string(e.name)), &stat); err != nil {
		return fmt.Errorf("checking out %q: %w", e.name, err)
	}
	if seenAs >= 0 {
		stat.Uid, stat.Gid = uint32(seenAs), uint32(seenAs)
	}
	setStat(e.data, &stat)
	return nil
}

// overwrite writes in place, so the file keeps its owner and mode, and becomes newer than the others.
func (x *index) overwrite(data []byte) error { return os.WriteFile(x.path, data, 0o644) }

func setStat(entry []byte, stat *unix.Stat_t) {
	for i, field := range []uint32{
		uint32(stat.Ctim.Sec), uint32(stat.Ctim.Nsec), uint32(stat.Mtim.Sec), uint32(stat.Mtim.Nsec),
		uint32(stat.Dev), uint32(stat.Ino), binary.BigEndian.Uint32(entry[modeOffset:]), stat.Uid, stat.Gid, uint32(stat.Size),
	} {
		binary.BigEndian.PutUint32(entry[4*i:], field)
	}
}

func (x *index) body() []byte { return x.data[:len(x.data)-x.hash.Size()] }

// finish ends the index of a checkout whose files have all been written.
func (x *index) finish(body []byte, monitored bool) []byte {
	if monitored {
		body = append(body, fsmonitor.Extension(time.Now())...)
	}
	return x.sign(body)
}

// sign appends the checksum.
func (x *index) sign(body []byte) []byte {
	x.hash.Reset()
	x.hash.Write(body)
	return x.hash.Sum(body)
}

// MoveIndex changes an index in place for a copy of its files, of which find gives the stat data
// before and after. An entry that was out of date stays so, and so does an index of another form.
func MoveIndex(data []byte, find func(name string) (before, after unix.Stat_t, found bool)) {
	format := git.SHA256
	if end := len(data) - sha1.Size; end > 0 && sha1.Sum(data[:end]) == [sha1.Size]byte(data[end:]) {
		format = git.SHA1
	}
	x, err := parseIndex("", data, format)
	if err != nil {
		return
	}
	const times, inode = 16, 20
	for _, e := range x.entries {
		entry := e.data[:statSize]
		before, after, found := find(string(e.name))
		current := bytes.Clone(entry)
		if setStat(current, &before); found && bytes.Equal(current[:times], entry[:times]) && bytes.Equal(current[inode:modeOffset], entry[inode:modeOffset]) {
			setStat(entry, &after)
		}
	}
	x.sign(x.body())
}

package filesync

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path/filepath"

	"godel.dev/godel/internal/workspace/git"
)

// Git's index is read here because a sandbox may have no git. See gitformat-index(5).

// indexPaths lists what a repository tracks. A submodule's path ends in a slash. An index that cannot be
// read tracks nothing, which leaves ignored files where they are.
func indexPaths(layout git.Layout) []string {
	hashSize := sha1.Size
	if layout.Format == git.SHA256 {
		hashSize = sha256.Size
	}
	paths, link := readIndex(filepath.Join(layout.GitDir, "index"), hashSize)
	if link == nil {
		return paths
	}
	// A split index has only its differences from a shared one.
	shared, _ := readIndex(filepath.Join(layout.GitDir, "sharedindex."+hex.EncodeToString(link.take(hashSize))), hashSize)
	deleted := link.bitmap(len(shared))
	for position, path := range shared {
		if !deleted[position] && !link.overrun {
			paths = append(paths, path)
		}
	}
	return paths
}

// readIndex also returns the content of the extension "link", if there is one.
func readIndex(path string, hashSize int) (paths []string, link *indexReader) {
	const modeAt, statSize, extendedFlag, gitlinkMode = 24, 40, 0x4000, 0o160000
	content, _ := os.ReadFile(path)
	r := &indexReader{rest: content}
	signature, version, count := string(r.take(4)), r.number(4), r.number(4)
	if signature != "DIRC" || version < 2 || version > 4 {
		return nil, nil
	}
	var name string
	for ; count > 0 && !r.overrun; count-- {
		before := len(r.rest)
		r.take(modeAt)
		mode := r.number(4)
		r.take(statSize - modeAt - 4 + hashSize)
		if r.number(2)&extendedFlag != 0 {
			r.take(2)
		}
		if version == 4 {
			name = name[:len(name)-r.offset(len(name))] + r.text()
		} else {
			name = r.text()
			r.take((len(r.rest) - before) & 7)
		}
		switch {
		case name == "":
			// It stands for an entry of the shared index.
		case mode == gitlinkMode:
			paths = append(paths, name+"/")
		case name[len(name)-1] == '/':
			// A sparse index has these for the folders that are not checked out.
		default:
			paths = append(paths, name)
		}
	}
	for len(r.rest) > hashSize {
		kind := string(r.take(4))
		if extension := r.take(int(r.number(4))); kind == "link" {
			link = &indexReader{rest: extension}
		}
	}
	if r.overrun {
		return nil, nil
	}
	return paths, link
}

// indexReader returns zeros once it has overrun its data.
type indexReader struct {
	rest    []byte
	overrun bool
}

func (r *indexReader) take(size int) (taken []byte) {
	if size < 0 || size > len(r.rest) {
		r.rest, r.overrun = nil, true
		return nil
	}
	taken, r.rest = r.rest[:size], r.rest[size:]
	return taken
}

func (r *indexReader) number(size int) uint64 {
	var padded [8]byte
	copy(padded[8-size:], r.take(size))
	return binary.BigEndian.Uint64(padded[:])
}

func (r *indexReader) text() string {
	text := r.take(bytes.IndexByte(r.rest, 0))
	r.take(1)
	return string(text)
}

// offset reads git's own kind of varint.
func (r *indexReader) offset(most int) int {
	for value := 0; value <= most; value++ {
		next := int(r.number(1))
		if value = value<<7 | next&0x7f; next&0x80 == 0 && value <= most {
			return value
		}
	}
	r.take(-1)
	return 0
}

// bitmap reads the first bits of an EWAH bitmap: each marker gives a run of words that are all alike, and
// a number of literal words that follow.
func (r *indexReader) bitmap(size int) []bool {
	bits, at := make([]bool, size), 0
	add := func(word uint64) {
		for bit := 0; bit < 64 && at < size; bit, at = bit+1, at+1 {
			bits[at] = word>>bit&1 == 1
		}
	}
	r.take(4)
	words := &indexReader{rest: r.take(8 * int(r.number(4)))}
	for len(words.rest) > 0 {
		marker := words.number(8)
		for run := uint32(marker >> 1); run > 0 && at < size; run-- {
			add(-(marker & 1))
		}
		for literals := marker >> 33; literals > 0 && len(words.rest) > 0; literals-- {
			add(words.number(8))
		}
	}
	return bits
}

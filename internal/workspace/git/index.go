package git

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"os"
	"path/filepath"
)

// Git's index is read here because a sandbox may have no git. See gitformat-index(5).

// Index is an index file.
type Index struct {
	// Entries are sorted, unless the index is split.
	Entries []IndexEntry
	// Extensions are the signatures of those that it has.
	Extensions []string
}

// IndexEntry is a tracked path. That of a folder which a sparse index leaves out ends in a slash.
type IndexEntry struct {
	Path string
	// Changed is the file's change time, in seconds.
	Changed, Inode uint32
	IsGitlink      bool
}

// ReadIndex returns an empty index for one that cannot be read.
func ReadIndex(path string, format Format) Index {
	hashSize := format.NewHash().Size()
	index, link := readIndexFile(path, hashSize)
	if link == nil {
		return index
	}
	// A split index has only its differences from a shared one.
	shared, _ := readIndexFile(filepath.Join(filepath.Dir(path), "sharedindex."+hex.EncodeToString(link.take(hashSize))), hashSize)
	deleted := link.bitmap(len(shared.Entries))
	for position, entry := range shared.Entries {
		if !deleted[position] && !link.overrun {
			index.Entries = append(index.Entries, entry)
		}
	}
	return index
}

// readIndexFile also returns the content of the extension "link", if there is one.
func readIndexFile(path string, hashSize int) (index Index, link *indexReader) {
	const inodeAt, modeAt, statSize, extendedFlag, gitlinkMode = 20, 24, 40, 0x4000, 0o160000
	content, _ := os.ReadFile(path)
	r := &indexReader{rest: content}
	signature, version, count := string(r.take(4)), r.number(4), r.number(4)
	if signature != "DIRC" || version < 2 || version > 4 {
		return Index{}, nil
	}
	index.Entries = make([]IndexEntry, 0, min(int(count), len(content)/statSize))
	var name string
	for ; count > 0; count-- {
		before, stat := len(r.rest), r.take(statSize+hashSize)
		if r.number(2)&extendedFlag != 0 {
			r.take(2)
		}
		if version == 4 {
			name = name[:len(name)-r.offset(len(name))] + r.text()
		} else {
			name = r.text()
			r.take((len(r.rest) - before) & 7)
		}
		if r.overrun {
			return Index{}, nil
		}
		// One without a name stands for an entry of the shared index.
		if number := binary.BigEndian.Uint32; name != "" {
			index.Entries = append(index.Entries, IndexEntry{name, number(stat), number(stat[inodeAt:]), number(stat[modeAt:]) == gitlinkMode})
		}
	}
	for len(r.rest) > hashSize {
		kind := string(r.take(4))
		if extension := r.take(int(r.number(4))); kind == "link" {
			link = &indexReader{rest: extension}
		}
		index.Extensions = append(index.Extensions, kind)
	}
	if r.overrun {
		return Index{}, nil
	}
	return index, link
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

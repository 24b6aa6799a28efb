package gitcache

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"path"
	"strconv"
)

// treeCacheSignature begins the extension that remembers each folder's tree, with which git compares
// an index with HEAD and commits it without reading every tree.
const treeCacheSignature = "TREE"

// patched returns x without the touched files and folders, and with the pending entries, which are sorted.
func (x *index) patched(touched map[string]bool, pending []indexEntry, monitored bool) []byte {
	data := make([]byte, indexHeaderSize, len(x.data)+len(x.data)/8)
	count := len(pending)
	for _, entry := range x.entries {
		for len(pending) > 0 && bytes.Compare(pending[0].name, entry.name) < 0 {
			data, pending = append(data, pending[0].data...), pending[1:]
		}
		if !touched[string(entry.name)] {
			data = append(data, entry.data...)
			count++
		}
	}
	for _, entry := range pending {
		data = append(data, entry.data...)
	}
	binary.BigEndian.PutUint32(data[copy(data, indexSignature):], uint32(count))
	if trees, ok := x.treeCacheWithout(touched); ok {
		data = binary.BigEndian.AppendUint32(append(data, treeCacheSignature...), uint32(len(trees)))
		data = append(data, trees...)
	}
	return x.finish(data, monitored)
}

// treeCacheWithout returns x's tree cache, in which the top and the stale folders are marked invalid.
func (x *index) treeCacheWithout(stale map[string]bool) (trees []byte, ok bool) {
	const sizeField = 4
	rest, ok := bytes.CutPrefix(x.extensions, []byte(treeCacheSignature))
	if !ok || len(rest) < sizeField {
		return nil, false
	}
	rest = rest[sizeField:]
	// A folder is its name, a NUL, the counts of its entries and its folders, its id, and those folders.
	var copyFolder func(parent string) bool
	copyFolder = func(parent string) bool {
		line, after, _ := bytes.Cut(rest, []byte{0})
		name, dir := string(line), path.Join(parent, string(line))
		line, after, _ = bytes.Cut(after, []byte{'\n'})
		entries, count, _ := bytes.Cut(line, []byte{' '})
		folders, err := strconv.Atoi(string(count))
		if err != nil || bytes.HasPrefix(entries, []byte{'-'}) || len(after) < x.hash.Size() {
			return false
		}
		end := len(rest) - len(after) + x.hash.Size()
		if dir == "" || stale[dir] {
			trees = fmt.Appendf(trees, "%s\x00-1 %d\n", name, folders)
		} else {
			trees = append(trees, rest[:end]...)
		}
		rest = rest[end:]
		for range folders {
			if !copyFolder(dir) {
				return false
			}
		}
		return true
	}
	ok = copyFolder("")
	return trees, ok
}

package filesync

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/durable"
)

const (
	// baseHeader has the format's version. The encoding and its SHA-256 follow.
	baseHeader = "godel sync base 1\n"
	// forgetAfter is how long an unused base is kept. Without one a sync deletes and overwrites nothing.
	forgetAfter = 30 * 24 * time.Hour
)

// The sides, as indexes.
const (
	local = iota
	remote
)

// base is what the two sides last agreed on.
type base struct {
	// entries have the same kind and content on both sides.
	entries map[string][2]entry
	// generation is the sandbox's at the time.
	generation uint64
	// withheld are local paths that were ignored until the sandbox changed an ignore file.
	withheld map[string]bool
}

func emptyBase() base { return base{entries: map[string][2]entry{}, withheld: map[string]bool{}} }

// store is the locked folder of one pair's base.
type store struct{ *os.File }

func openStore(dir string, identity ...string) (store, error) {
	path := filepath.Join(dir, fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", identity))))
	if err := os.MkdirAll(path, 0o700); err != nil {
		return store{}, err
	}
	opened, err := lockStore(path)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return store{}, errors.New("another `godel sync` is at work on these two folders")
	} else if err != nil {
		return store{}, err
	}
	now := time.Now()
	_ = os.Chtimes(path, now, now)
	forgetUnused(dir, now)
	pruneTrash(filepath.Join(dir, trashDir), now)
	return opened, nil
}

func lockStore(path string) (store, error) {
	opened, err := os.Open(path)
	if err != nil {
		return store{}, err
	}
	if err := unix.Flock(int(opened.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return store{}, errors.Join(err, opened.Close())
	}
	return store{opened}, nil
}

// Close unlocks first, since a child that is being started shares the descriptor.
func (s store) Close() error {
	return errors.Join(unix.Flock(int(s.Fd()), unix.LOCK_UN), s.File.Close())
}

func forgetUnused(dir string, now time.Time) {
	others, _ := os.ReadDir(dir)
	for _, other := range others {
		if info, err := other.Info(); err != nil || other.Name() == trashDir || now.Sub(info.ModTime()) < forgetAfter {
			continue
		}
		if unused, err := lockStore(filepath.Join(dir, other.Name())); err == nil {
			_, _ = os.RemoveAll(unused.Name()), unused.Close()
		}
	}
}

func (s store) path() string { return filepath.Join(s.Name(), "base") }

func (s store) load() (base, error) {
	loaded := emptyBase()
	content, err := os.ReadFile(s.path())
	if errors.Is(err, fs.ErrNotExist) {
		return loaded, nil
	} else if err != nil {
		return loaded, err
	}
	end := max(len(content)-sha256.Size, 0)
	body, known := bytes.CutPrefix(content[:end], []byte(baseHeader))
	from := newDecoder(bytes.NewReader(body))
	loaded.generation = from.upTo(1 << 62)
	for _, path := range decodeList(from, from.path) {
		loaded.withheld[path] = true
	}
	for _, path := range decodeList(from, from.path) {
		loaded.entries[path] = [2]entry{from.entry(), from.entry()}
	}
	if sum := sha256.Sum256(content[:end]); !known || from.err != nil || !bytes.Equal(sum[:], content[end:]) {
		return loaded, fmt.Errorf("%s is damaged or from another version of Godel; --reset starts afresh, and loses no file", s.path())
	}
	return loaded, nil
}

func (s store) save(b base) error {
	content := bytes.NewBufferString(baseHeader)
	to, paths := newEncoder(content), slices.Collect(maps.Keys(b.entries))
	to.number(b.generation)
	encodeList(to, slices.Collect(maps.Keys(b.withheld)), to.text)
	encodeList(to, paths, to.text)
	for _, path := range paths {
		to.entry(b.entries[path][local])
		to.entry(b.entries[path][remote])
	}
	_ = to.Flush()
	sum := sha256.Sum256(content.Bytes())
	return durable.WriteFile(s.path(), append(content.Bytes(), sum[:]...))
}

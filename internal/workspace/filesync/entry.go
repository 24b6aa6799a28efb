// Package filesync keeps a local folder and a folder in a sandbox alike, both ways.
//
// A Session, on the user's machine, lists both folders, compares each with the base that they last
// agreed on, and has each changed. It reaches the sandbox's through Tool, which runs there once for
// each request, keeps nothing, and is not trusted.
//
// Removals come first, children before parents, and then the rest, parents first. Contents stream,
// so a slow side holds up the other and memory follows only the number of files. No path is ever
// resolved through a link. Nothing is discarded unless it is, after it has left its name, still what
// the other side has seen.
package filesync

import (
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

type kind uint8

// The kinds. Their numbers are stored.
const (
	absent kind = iota
	file
	link
	directory
	ignored
	unreadable
)

// Bounds on one side's listing.
const (
	maxEntries     = 1_000_000
	maxListingSize = 256 << 20
	maxPath        = 4096
)

// entry is what one side has at a path.
type entry struct {
	kind kind
	// mode is the permissions of a file or a directory.
	mode uint32
	// size is a file's bytes, or how many names in a directory can never be synced, such as .git.
	size int64
	// stamp changes whenever a file does, unless it is fresh: the clock may not tick before the next
	// change. It is 0 if unknown.
	stamp uint64
	fresh bool
	// content is a file's SHA-256 if that is known, a link's target, or why something is unreadable.
	content string
}

// listed is an entry with its path, which is relative and has slashes.
type listed struct {
	path string
	entry
}

// sameAs ignores modes. A file whose hash is unknown is like no other.
func (e entry) sameAs(other entry) bool {
	return e.kind == other.kind && e.content == other.content && (e.kind != file || e.content != "")
}

// remembered is the entry as the base has it.
func (e entry) remembered() entry {
	if e.fresh {
		e.stamp, e.fresh = 0, false
	}
	return e
}

func unreadableFor(err error) entry { return entry{kind: unreadable, content: err.Error()} }

// describe leaves out the content. now must be from before the stat.
func describe(stat *unix.Stat_t, now time.Time) entry {
	mode := uint32(stat.Mode) & 0o777 //nolint:unconvert // It has 16 bits on macOS.
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		return entry{kind: link}
	case unix.S_IFDIR:
		// A copy that its owner cannot write to could not be filled.
		return entry{kind: directory, mode: mode | 0o700}
	case unix.S_IFREG:
		tick := 50 * time.Millisecond
		if stat.Ctim.Nsec%1e7 == 0 {
			// The file system may count whole seconds, or two.
			tick = 2100 * time.Millisecond
		}
		return entry{kind: file, mode: mode, size: stat.Size, stamp: stampOf(stat), fresh: now.UnixNano()-stat.Ctim.Nano() < int64(tick)}
	}
	return entry{kind: ignored}
}

func stampOf(stat *unix.Stat_t) (stamp uint64) {
	for _, part := range []uint64{stat.Ino, uint64(stat.Size), uint64(stat.Mtim.Nano()), uint64(stat.Ctim.Nano())} {
		stamp = (stamp ^ part) * 0x9E3779B97F4A7C15
		stamp ^= stamp >> 32
	}
	return max(stamp, 1)
}

// parentOf is "" at the top.
func parentOf(name string) string { return name[:max(strings.LastIndexByte(name, '/'), 0)] }

func childOf(parent, name string) string {
	if parent == "" {
		return name
	}
	return parent + "/" + name
}

// isSyncable reports whether a path stays below its root, and clear of git's and Godel's own files.
func isSyncable(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part == "." || part == ".." || readsAs(part, ".git") || strings.HasPrefix(part, temporaryPrefix) {
			return false
		}
	}
	return len(name) <= maxPath && !strings.Contains(name, "\x00")
}

func isIgnoreFile(name string) bool { return readsAs(path.Base(name), ignoreFile) }

// readsAs reports whether some file system takes name for wanted. Those of macOS and Windows fold
// case, skip invisible characters, drop final dots and spaces, or have short names.
func readsAs(name, wanted string) bool {
	visible := strings.TrimRight(strings.Map(func(character rune) rune {
		if character == 0xFEFF || (character >= 0x200C && character <= 0x200F) || (character >= 0x202A && character <= 0x202E) ||
			(character >= 0x206A && character <= 0x206F) {
			return -1
		}
		return character
	}, name), ". ")
	return strings.EqualFold(visible, wanted) || (wanted == ".git" && strings.EqualFold(visible, "git~1"))
}

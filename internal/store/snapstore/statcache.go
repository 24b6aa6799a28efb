package snapstore

import (
	"time"

	"golang.org/x/sys/unix"
)

type inode struct{ device, number uint64 }

// stamp changes whenever a file does.
type stamp struct {
	inode
	size              int64
	modified, changed timestamp
}

func stampOf(stat *unix.Stat_t) stamp {
	return stamp{inode{deviceOf(stat), stat.Ino}, stat.Size, timestampOf(stat.Mtim), timestampOf(stat.Ctim)}
}

func timestampOf(spec unix.Timespec) timestamp {
	seconds, nanoseconds := spec.Unix()
	return timestamp{seconds, nanoseconds}
}

// settled reports whether a change after now would give another stamp. File systems take their
// times from a clock that moves in ticks, or keep only seconds.
func (s stamp) settled(now time.Time) bool {
	tick := 25 * time.Millisecond
	if s.changed.nanoseconds == 0 {
		tick = 2 * time.Second
	}
	return time.Unix(s.changed.seconds, s.changed.nanoseconds).Add(tick).Before(now)
}

// statCache is the files that a successful capture read. It never changes afterwards.
type statCache struct {
	// known vouches for the files' chunks.
	known *objectCache
	files map[stamp]*entry
}

// usable returns the files whose chunks the upload's store has.
func (c *statCache) usable(u *upload) (map[stamp]*entry, error) {
	if c == nil {
		return nil, nil
	}
	if c.known == u.known {
		return c.files, nil
	}
	chunks := map[chunk]bool{}
	for _, file := range c.files {
		file.addChunks(chunks)
	}
	if all, err := u.haveAll(chunks); all || err != nil {
		return c.files, err
	}
	files := map[stamp]*entry{}
	for key, file := range c.files {
		files[key] = file
		for _, x := range file.extents {
			if !u.known.hasObject(x.chunk.id) {
				delete(files, key)
			}
		}
	}
	return files, nil
}

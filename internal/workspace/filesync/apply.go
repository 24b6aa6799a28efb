package filesync

import (
	"cmp"
	"crypto/sha256"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// apply makes changes in order, with the contents of their files from contents. If those break off,
// it returns the outcomes so far.
func (f *folder) apply(changes []change, contents *decoder, progress func(int)) ([]outcome, error) {
	outcomes := make([]outcome, 0, len(changes))
	// A directory that could not be made may be another one to a file system that folds case.
	unmade := map[string]bool{}
	for _, next := range changes {
		at, err := f.locate(next.path)
		if err == nil && unmade[parentOf(next.path)] {
			err = errChanged
		}
		var result outcome
		switch {
		case next.hasContent():
			result = f.putFile(at, next, err, contents, progress)
		case err != nil:
			result = outcomeOf(entry{}, err)
		default:
			result = f.change(at, next)
		}
		if err := cmp.Or(contents.err, f.ctx.Err()); err != nil {
			return outcomes, err
		}
		if next.verb == put && next.wanted.kind == directory && result.status != done {
			unmade[next.path] = true
		}
		outcomes = append(outcomes, result)
	}
	return outcomes, nil
}

func (f *folder) change(at place, c change) outcome {
	var aside string
	var err error
	switch {
	case c.verb == moveAside:
		aside, err = at.moveAside(at.name)
	case c.verb == setMode:
		err = at.setMode(c.seen, c.wanted.mode)
	case c.verb == remove && c.seen.kind == directory:
		return outcomeOf(entry{}, unix.Unlinkat(at.dir, at.name, unix.AT_REMOVEDIR))
	case c.verb == remove:
		aside, err = f.discard(at, c)
		return withAside(outcomeOf(entry{}, err), aside)
	case c.wanted.kind == directory:
		if err = taken(unix.Mkdirat(at.dir, at.name, c.wanted.mode)); err == nil {
			err = at.setMode(c.wanted, c.wanted.mode)
		}
	default:
		temporary := at.temporary()
		if err = unix.Symlinkat(c.wanted.content, at.dir, temporary.name); err == nil {
			aside, err = f.install(temporary, at, c)
		}
		return withAside(outcomeOf(entry{}, err), aside)
	}
	if err != nil || c.verb == moveAside {
		return withAside(outcomeOf(entry{}, err), aside)
	}
	// A file system may not take every mode, and the base must have the one that it did take.
	result, err := at.look(time.Now())
	return outcomeOf(entry{mode: result.mode}, err)
}

func withAside(o outcome, aside string) outcome {
	o.aside = aside
	return o
}

func (p place) setMode(seen entry, mode uint32) error {
	descriptor, err := openAt(p.dir, p.name, unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer unix.Close(descriptor)
	var stat unix.Stat_t
	if err := unix.Fstat(descriptor, &stat); err != nil {
		return err
	}
	if found := describe(&stat, time.Now()); found.kind != seen.kind || (found.kind == file && found.stamp != seen.stamp) {
		return errChanged
	}
	if seen.kind == directory {
		mode |= 0o700 | uint32(stat.Mode&(unix.S_ISGID|unix.S_ISVTX)) //nolint:unconvert // It has 16 bits on macOS.
	}
	return unix.Fchmod(descriptor, mode)
}

// putFile takes the file's content from contents whatever else goes wrong, as obstacle already has.
func (f *folder) putFile(at place, c change, obstacle error, contents *decoder, progress func(int)) outcome {
	temporary, descriptor := at.temporary(), -1
	if obstacle == nil {
		descriptor, obstacle = openAt(at.dir, temporary.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	}
	if obstacle != nil {
		_, _ = f.receive(contents, io.Discard, progress)
		return outcomeOf(entry{}, obstacle)
	}
	written, sum := os.NewFile(uintptr(descriptor), at.name), sha256.New()
	sent, err := f.receive(contents, io.MultiWriter(written, sum), progress)
	// Some file systems have no modes.
	_ = unix.Fchmod(descriptor, c.wanted.mode)
	var stat unix.Stat_t
	statErr := unix.Fstat(descriptor, &stat)
	closeErr := written.Close()
	if err = cmp.Or(contents.err, err, statErr, closeErr); err != nil || sent.status != done {
		_ = temporary.unlink()
		if err != nil {
			return outcomeOf(entry{}, err)
		}
		return outcome{status: sent.status, problem: sent.problem}
	}
	aside, err := f.install(temporary, at, c)
	result := entry{kind: file, mode: describe(&stat, time.Now()).mode, size: stat.Size, content: string(sum.Sum(nil))}
	return withAside(outcomeOf(result, err), aside)
}

// flush puts changes on disk. Flushing the whole file system is quicker for many, but waits for
// everybody else's writes too.
func (f *folder) flush(changes []change) error {
	const few = 64
	if len(changes) > few {
		return f.flushAll()
	}
	for _, c := range changes {
		at, err := f.locate(c.path)
		if err != nil {
			// The folder is gone, which its own change records.
			continue
		}
		if descriptor, openErr := openAt(at.dir, at.name, unix.O_NOFOLLOW, 0); openErr == nil {
			syncErr := unix.Fsync(descriptor)
			closeErr := unix.Close(descriptor)
			err = cmp.Or(syncErr, closeErr)
		}
		dirErr := unix.Fsync(at.dir)
		if err = cmp.Or(err, dirErr); err != nil && !isUnsupported(err) {
			return err
		}
	}
	return nil
}

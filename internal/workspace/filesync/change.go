package filesync

import (
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"
)

type verb uint8

const (
	// put makes a path what is wanted. A file's content comes with it.
	put verb = iota
	remove
	setMode
	// moveAside renames the losing side of a conflict.
	moveAside
)

// change is one step on one side. It is put off unless the path still has what was seen.
type change struct {
	verb         verb
	path         string
	seen, wanted entry
}

func (c change) hasContent() bool { return c.verb == put && c.wanted.kind == file }

func (e encoder) change(c change) {
	e.number(uint64(c.verb))
	e.text(c.path)
	e.entry(c.seen)
	e.entry(c.wanted)
}

func (d *decoder) change() change {
	return change{verb(d.upTo(uint64(moveAside))), d.path(), d.entry(), d.entry()}
}

type status uint8

const (
	done status = iota
	// putOff is worth trying again, from a new listing.
	putOff
	failed
)

// outcome is what came of a change, or of reading a file.
type outcome struct {
	status status
	// result has the mode that was set, and the size and hash of a content, if done.
	result entry
	// problem says why it is not done.
	problem string
	// aside is the name that a conflicting file was given, in its own directory.
	aside string
}

func outcomeOf(result entry, err error) outcome {
	switch {
	case err == nil:
		return outcome{result: result}
	case errors.Is(err, errChanged), errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP),
		errors.Is(err, unix.ENOTEMPTY):
		return outcome{status: putOff, problem: errChanged.Error()}
	case errors.Is(err, errInUse), errors.Is(err, errTaken):
		return outcome{status: putOff, problem: err.Error()}
	}
	return outcome{status: failed, problem: err.Error()}
}

func (e encoder) outcome(o outcome) {
	e.number(uint64(o.status))
	e.entry(o.result)
	e.text(o.problem[:min(len(o.problem), maxPath)])
	e.text(o.aside)
}

func (d *decoder) outcome() outcome {
	return outcome{status(d.upTo(uint64(failed))), d.entry(), d.text(), d.text()}
}

func (e encoder) outcomes(outcomes []outcome) {
	for _, o := range outcomes {
		e.outcome(o)
	}
}

// outcomes reads as many as were asked for, whatever the sandbox would like to send.
func (d *decoder) outcomes(count int) (outcomes []outcome) {
	for range count {
		outcomes = append(outcomes, d.outcome())
	}
	if d.err != nil {
		return nil
	}
	return outcomes
}

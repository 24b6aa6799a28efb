package guest

import (
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

const (
	// logCapacity is the most output kept for a command, but for what its pipes held when it exited.
	logCapacity = 4 << 20
	// logHistory of delivered output is safe from being dropped. Delivered means only handed to a
	// connection, so a reader whose connection broke comes back for some of it.
	logHistory = 3 << 20
	// logReadAhead is how far a command may get ahead of an attached reader.
	logReadAhead = 256 << 10

	// paceWait is how long a command waits for a person's terminal that has stopped reading.
	paceWait = 2 * time.Second

	blockSize = 64 << 10
)

var errReaderClosed = errors.New("the reader has gone")

// outputLog is a command's stdout and stderr, in one order and under one offset.
type outputLog struct {
	// lossy drops the oldest output instead of blocking the writer.
	lossy bool
	// lingers makes it lossy while it has no readers.
	lingers bool

	lock    sync.Mutex
	changed sync.Cond
	// blocks hold the bytes from start to end. All but the last are full.
	blocks     []*block
	start, end int64
	// delivered is the furthest that any reader has got.
	delivered int64
	readers   []*logReader
	// pacers are passive readers that the writer waits for, as long as they keep reading.
	pacers []*logReader
	// overfill admits the last of the output, so that an exit never waits for a reader.
	overfill bool
	closed   bool
	// unwanted drops the output once it has no readers.
	unwanted bool
}

type block struct {
	data []byte
	// switches are the positions where the stream changes. A block starts as stdout.
	switches []uint16
}

func newOutputLog(lossy bool) *outputLog {
	log := &outputLog{lossy: lossy}
	log.changed.L = &log.lock
	return log
}

// write adds at most blockSize bytes, once there is room for them.
func (l *outputLog) write(kind frame.Kind, data []byte) {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.awaitRoomLocked(len(data))
	l.appendLocked(kind, data)
}

func (l *outputLog) awaitRoomLocked(count int) {
	isBehind := func(reader *logReader) bool { return l.end > reader.offset+logReadAhead }
	if slices.ContainsFunc(l.pacers, isBehind) {
		defer time.AfterFunc(paceWait, func() { l.update(func() { l.pacers = slices.DeleteFunc(l.pacers, isBehind) }) }).Stop()
	}
	for !l.hasRoom(count) || (!l.overfill && slices.ContainsFunc(l.pacers, isBehind)) {
		l.changed.Wait()
	}
}

func (l *outputLog) appendLocked(kind frame.Kind, data []byte) {
	for len(data) > 0 {
		last := l.blockWithRoom()
		if kind != kindAfter(len(last.switches)) {
			last.switches = append(last.switches, uint16(len(last.data)))
		}
		count := min(len(data), blockSize-len(last.data))
		last.data = append(last.data, data[:count]...)
		l.end += int64(count)
		data = data[count:]
	}
	l.changed.Broadcast()
}

func kindAfter(switches int) frame.Kind {
	if switches%2 == 0 {
		return frame.Stdout
	}
	return frame.Stderr
}

// makeLossy keeps the writer from ever waiting for a reader again.
func (l *outputLog) makeLossy() {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.lossy = true
	l.changed.Broadcast()
}

func (l *outputLog) hasReaders() bool {
	l.lock.Lock()
	defer l.lock.Unlock()
	return len(l.readers) > 0
}

func (l *outputLog) hasPacers() bool {
	l.lock.Lock()
	defer l.lock.Unlock()
	return len(l.pacers) > 0
}

func (l *outputLog) drops() bool { return l.lossy || (l.lingers && len(l.readers) == 0) }

func (l *outputLog) hasRoom(count int) bool {
	if l.drops() || l.overfill {
		return true
	}
	end := l.end + int64(count)
	if len(l.readers) > 0 && end > l.delivered+logReadAhead {
		return false
	}
	return end <= l.firstNeeded()+logCapacity
}

// firstNeeded is the start of the first block that must not be dropped.
func (l *outputLog) firstNeeded() int64 {
	needed := max(l.start, l.delivered-logHistory)
	for _, reader := range l.readers {
		needed = min(needed, reader.offset)
	}
	return needed - needed%blockSize
}

func (l *outputLog) blockWithRoom() *block {
	count := len(l.blocks)
	if count > 0 && len(l.blocks[count-1].data) < blockSize {
		return l.blocks[count-1]
	}
	var next *block
	switch {
	case count >= logCapacity/blockSize && (l.drops() || l.start < l.firstNeeded()):
		next = l.blocks[0]
		next.data, next.switches = next.data[:0], next.switches[:0]
		l.blocks = slices.Delete(l.blocks, 0, 1)
		l.start += blockSize
	case count > 0:
		next = &block{data: make([]byte, 0, blockSize)}
	default:
		// Most commands say little, so the first block grows as it is filled.
		next = &block{}
	}
	l.blocks = append(l.blocks, next)
	return next
}

func (l *outputLog) update(change func()) {
	l.lock.Lock()
	defer l.lock.Unlock()
	change()
	if l.unwanted && len(l.readers) == 0 {
		l.blocks, l.start = nil, l.end
	}
	l.changed.Broadcast()
}

func (l *outputLog) stopBlocking() { l.update(func() { l.overfill = true }) }
func (l *outputLog) close()        { l.update(func() { l.closed = true }) }

// discard drops the output of a closed log, as soon as nobody is reading it.
func (l *outputLog) discard() { l.update(func() { l.unwanted = true }) }

func (l *outputLog) kept() (start, end int64) {
	l.lock.Lock()
	defer l.lock.Unlock()
	return l.start, l.end
}

// logReader is a position in a log. One goroutine reads, and any may close.
type logReader struct {
	log    *outputLog
	offset int64
	closed bool
	// passive says that the log does not know of it, and so neither waits nor keeps anything for it.
	passive bool
	// piece was returned by the last read, and counts as delivered at the next.
	piece []byte
	// paces says that it is a person's terminal, which is sent redraw before the output at offset.
	paces  bool
	redraw []byte
}

func (l *outputLog) attach(offset int64) (*logReader, error) { return l.newReader(offset, false) }

func (l *outputLog) newReader(offset int64, passive bool) (*logReader, error) {
	l.lock.Lock()
	defer l.lock.Unlock()
	switch {
	case offset == guestwire.OldestKept:
		offset = l.start
	case offset < 0 || offset > l.end:
		return nil, api.Invalidf("offset", "%d is outside the %d bytes of output so far", offset, l.end)
	case offset < l.start:
		return nil, l.gone(offset)
	}
	reader := &logReader{log: l, offset: offset, passive: passive}
	if !passive {
		l.readers = append(l.readers, reader)
	}
	return reader, nil
}

func (l *outputLog) gone(offset int64) error {
	return api.Errorf(api.CodeOutputGone, "the output at offset %d is no longer kept: the oldest is at %d", offset, l.start)
}

// read waits for the next piece of one stream, and returns io.EOF at the end of a closed log.
func (r *logReader) read() (frame.Kind, []byte, error) {
	l := r.log
	l.lock.Lock()
	defer l.lock.Unlock()
	r.offset += int64(len(r.piece))
	r.piece = r.piece[:0]
	if !r.passive {
		l.delivered = max(l.delivered, r.offset)
	}
	l.changed.Broadcast()

	for r.offset == l.end && !l.closed && !r.closed {
		l.changed.Wait()
	}
	switch {
	case r.closed:
		return 0, nil, errReaderClosed
	case r.offset == l.end:
		return 0, nil, io.EOF
	case r.offset < l.start:
		return 0, nil, l.gone(r.offset)
	}
	current := l.blocks[(r.offset-l.start)/blockSize]
	from, to := uint16(r.offset%blockSize), len(current.data)
	passed, atSwitch := slices.BinarySearch(current.switches, from)
	if atSwitch {
		passed++
	}
	if passed < len(current.switches) {
		to = int(current.switches[passed])
	}
	r.piece = append(r.piece, current.data[from:to]...)
	return kindAfter(passed), r.piece, nil
}

func (r *logReader) close() {
	r.log.update(func() {
		r.closed = true
		isThis := func(other *logReader) bool { return other == r }
		r.log.readers, r.log.pacers = slices.DeleteFunc(r.log.readers, isThis), slices.DeleteFunc(r.log.pacers, isThis)
	})
}

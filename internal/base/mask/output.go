package mask

import (
	"bytes"
	"sync"
	"time"

	"godel.dev/godel/internal/base/frame"
)

const (
	// Lookback is how far before its first wanted byte an Output should start reading, so that a
	// reader cannot get the end of a value by asking for an offset inside it.
	Lookback = 64 << 10
	// These bound the output that waits behind a tail which may be the start of a value.
	maxQueued, maxPieces = 128 << 10, 4096
)

// OutputOptions say where an Output starts, and how it treats a tail that may be the start of a value.
type OutputOptions struct {
	// From is the offset of the first byte that is written, and Offset that of the first to pass on.
	From, Offset int64
	// Patience, if set, is how long a tail waits for more. It may be a prompt, or the echo of a key.
	Patience time.Duration
	// Strict turns a tail that cannot wait any longer into stars, if it has MinLength bytes or more.
	Strict bool
}

// Output masks a command's stdout and stderr. It keeps the length and the order of the bytes, so that
// a reader's count of them is an offset at which it can attach again.
type Output struct {
	options OutputOptions
	send    func(frame.Kind, []byte) error

	mutex sync.Mutex
	lanes map[frame.Kind]*lane
	// queue has the pieces that are not passed on yet, in order. They hold queued bytes.
	queue  []piece
	queued int
	skip   int64
	timer  *time.Timer
	err    error
}

type piece struct {
	kind frame.Kind
	size int
}

// lane is one of the two streams.
type lane struct {
	stream *Stream
	// ready is masked and not passed on yet.
	ready []byte
	// early counts the bytes that have been made ready though the stream still holds them.
	early int
}

// Output returns an Output that calls send, from one goroutine at a time. The caller ends with Close.
func (s *Set) Output(options OutputOptions, send func(frame.Kind, []byte) error) *Output {
	o := &Output{options: options, send: send, skip: options.Offset - options.From, lanes: map[frame.Kind]*lane{}}
	for _, kind := range []frame.Kind{frame.Stdout, frame.Stderr} {
		o.lanes[kind] = &lane{stream: &Stream{set: s, keepLength: true, midway: options.From > 0}}
	}
	return o
}

// Write takes the next piece of stdout or stderr.
func (o *Output) Write(kind frame.Kind, data []byte) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	l := o.lanes[kind]
	if l == nil || o.err != nil {
		return o.err
	}
	before := len(l.ready)
	l.ready = l.stream.Append(l.ready, data)
	repeated := min(l.early, len(l.ready)-before)
	l.ready, l.early = append(l.ready[:before], l.ready[before+repeated:]...), l.early-repeated
	o.queue, o.queued = append(o.queue, piece{kind, len(data)}), o.queued+len(data)
	if o.pass(); o.queued > maxQueued || len(o.queue) > maxPieces {
		o.release(o.options.Strict)
	}
	switch {
	case o.queued == 0 || o.options.Patience == 0:
	case o.timer == nil:
		o.timer = time.AfterFunc(o.options.Patience, o.stopWaiting)
	default:
		o.timer.Reset(o.options.Patience)
	}
	return o.err
}

func (o *Output) stopWaiting() {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	o.release(o.options.Strict)
}

// release passes on all that waits. The streams keep their tails, so that the rest of a value is still masked.
func (o *Output) release(strict bool) {
	for _, l := range o.lanes {
		tail := l.stream.peek()
		if strict && len(tail) >= MinLength {
			tail = bytes.Repeat([]byte{'*'}, len(tail))
		}
		l.ready, l.early = append(l.ready, tail[l.early:]...), len(tail)
	}
	o.pass()
}

func (o *Output) pass() {
	for len(o.queue) > 0 && o.err == nil {
		next := &o.queue[0]
		l := o.lanes[next.kind]
		count := min(next.size, len(l.ready))
		skipped := int(min(o.skip, int64(count)))
		if o.skip -= int64(skipped); count > skipped {
			o.err = o.send(next.kind, l.ready[skipped:count])
		}
		if o.queued -= count; count == len(l.ready) {
			l.ready = l.ready[:0]
		} else {
			l.ready = l.ready[count:]
		}
		if next.size -= count; next.size > 0 {
			return
		}
		o.queue = o.queue[1:]
	}
}

// Close sends nothing after it has returned. If the output has ended, what waits is no value and is
// passed on. Otherwise it is dropped, and the reader gets it when it attaches again.
func (o *Output) Close(ended bool) error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if o.timer != nil {
		o.timer.Stop()
	}
	if ended {
		o.release(false)
	}
	o.queue = nil
	return o.err
}

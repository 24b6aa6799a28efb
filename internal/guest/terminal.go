package guest

import (
	"sync"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/vt"
	"godel.dev/godel/pkg/api"
)

// queryWait is how long a command's query waits for a real terminal to attach and answer it.
// Programs that wait for an answer give up after a second or two.
const queryWait = 500 * time.Millisecond

// terminal follows a command's screen, so that whoever attaches can be shown it.
type terminal struct {
	log   *outputLog
	stdio *stdio
	// answers is set for a command that takes input and may run with nobody attached.
	answers bool

	// lock keeps the screen at the log's end.
	lock sync.Mutex
	// screen is nil once the command has ended. Then final draws it, until someone has seen the end.
	screen *vt.Terminal
	final  []byte
	// owed are the answers to the queries that no real terminal has seen.
	owed []byte
	// waiting says that queries are within their queryWait.
	waiting bool
	// queried is the offset after the last query, and stale that after the last whose wait is over.
	// Output from before stale is never sent again, since the answers would arrive as typing.
	queried, stale int64
}

func newTerminal(request *guestwire.Request, log *outputLog, streams *stdio) *terminal {
	return &terminal{
		log: log, stdio: streams, screen: vt.New(int(request.TTY.Rows), int(request.TTY.Cols)),
		answers: request.Stdin && (request.Detach || request.ID == api.JobProcess),
	}
}

// write is called by one goroutine, so the room that it has waited for stays.
func (t *terminal) write(kind frame.Kind, data []byte) {
	t.log.update(func() { t.log.awaitRoomLocked(len(data)) })
	t.lock.Lock()
	defer t.lock.Unlock()
	t.log.update(func() { t.log.appendLocked(kind, data) })
	_, _ = t.screen.Write(data)
	answers, asked := t.screen.TakeQueries()
	if !asked {
		return
	}
	if _, t.queried = t.log.kept(); t.answers && len(t.owed) < bufferSize && !t.log.hasPacers() {
		t.owed = append(t.owed, answers...)
	}
	if !t.waiting {
		t.waiting = true
		time.AfterFunc(queryWait, t.answerQueries)
	}
}

func (t *terminal) answerQueries() {
	t.lock.Lock()
	owed := t.owed
	t.owed, t.stale = nil, t.queried
	t.waiting = len(owed) > 0
	t.lock.Unlock()
	if len(owed) > 0 {
		// This blocks if the command reads no input. No other answer starts meanwhile.
		_, _ = t.stdio.Write(owed)
		t.answerQueries()
	}
}

// leaveQueriesToCaller is for a caller that sends input, and so has a terminal that follows the output.
func (t *terminal) leaveQueriesToCaller() {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.owed = nil
}

// attach goes on at offset if that is safe, and otherwise begins with a redraw.
func (t *terminal) attach(offset int64) (*logReader, error) {
	t.lock.Lock()
	defer t.lock.Unlock()
	var redraw []byte
	if start, end := t.log.kept(); offset < max(start, t.stale) || offset > end {
		if offset, redraw = end, t.final; t.screen != nil {
			redraw = t.screen.Redraw()
		}
	} else {
		t.owed = nil
	}
	reader, err := t.log.newReader(offset, true)
	if err != nil {
		return nil, err
	}
	reader.redraw, reader.paces = redraw, true
	t.log.update(func() { t.log.pacers = append(t.log.pacers, reader) })
	return reader, nil
}

func (t *terminal) resize(size api.TerminalSize) error {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.screen != nil {
		t.screen.Resize(int(size.Rows), int(size.Cols))
	}
	return t.stdio.resize(size)
}

// finish follows the last write. It frees the screen, since ended commands are remembered for long.
func (t *terminal) finish() {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.screen, t.final = nil, t.screen.Redraw()
}

func (t *terminal) discard() {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.final = nil
}

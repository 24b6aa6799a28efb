package guest

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"godel.dev/godel/pkg/api"
)

const (
	maxRunning  = 1024
	maxFinished = 256
	// spareCollected is how many collected processes are kept in preference to older ones that
	// nobody came for, so that a retry of a recent command still finds it.
	spareCollected = 64

	// The output of collected processes is kept only for a caller whose connection broke at the end.
	historyLifetime = 30 * time.Second
	maxHistory      = 8 << 20
)

// table holds the processes that callers can name. The job is never forgotten or trimmed.
type table struct {
	memory *memory
	// starting makes looking up an id and starting it one step, without holding lock over a fork.
	starting sync.Mutex

	lock    sync.Mutex
	byID    map[string]*process
	running int
	// unclaimed and collected are the finished processes, oldest first. A collected one has had its exit
	// sent to a reader, which for a detached one was a person's terminal.
	unclaimed, collected []*process
	// history is the collected processes that still have output, oldest first.
	history     []historyEntry
	historySize int64
	expiry      *time.Timer
}

type historyEntry struct {
	log     *outputLog
	size    int64
	expires time.Time
}

func newTable(memory *memory) *table { return &table{memory: memory, byID: map[string]*process{}} }

func (t *table) find(id string) (*process, error) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if p, found := t.byID[id]; found {
		return p, nil
	}
	return nil, api.Errorf(api.CodeNotFound, "there is no process %q: it never started, or ended long ago", id)
}

func (t *table) list() []*process {
	t.lock.Lock()
	defer t.lock.Unlock()
	return slices.SortedFunc(maps.Values(t.byID), func(a, b *process) int { return a.startedAt.Compare(b.startedAt) })
}

// forgetAll forgets every process, in a clone whose callers are not the ones that started them. Those
// that run go on as a command's background children do, and their output is dropped.
func (t *table) forgetAll() {
	t.lock.Lock()
	defer t.lock.Unlock()
	for _, p := range t.byID {
		p.cancelAbandonment()
		p.log.makeLossy()
	}
	t.byID, t.running, t.unclaimed, t.collected = map[string]*process{}, 0, nil, nil
}

// startFunc starts a process with that id, which calls finished when it has ended.
type startFunc func(id string, finished func(*process)) (*process, *logReader, error)

// findOrStart attaches to the process with that id from its first byte, starting it if need be.
func (t *table) findOrStart(id string, start startFunc) (*process, *logReader, error) {
	t.starting.Lock()
	defer t.starting.Unlock()
	if id == "" {
		id = "p" + strconv.FormatUint(rand.Uint64(), 36)
	}
	t.lock.Lock()
	existing, running := t.byID[id], t.running
	t.lock.Unlock()
	if existing != nil {
		reader, err := existing.attach(0)
		return existing, reader, err
	}
	if running >= maxRunning {
		return nil, nil, api.Errorf(api.CodeExhausted,
			"the sandbox already runs %d commands, which is the limit: wait for one or cancel one", maxRunning)
	}

	added := make(chan struct{})
	defer close(added)
	p, reader, err := start(id, func(p *process) {
		<-added
		t.finish(p)
	})
	if err != nil {
		return nil, nil, err
	}
	t.lock.Lock()
	defer t.lock.Unlock()
	t.byID[id] = p
	t.running++
	return p, reader, nil
}

func (t *table) finish(p *process) {
	t.lock.Lock()
	defer t.lock.Unlock()
	if t.byID[p.id] != p {
		return
	}
	if t.running--; p.id == api.JobProcess {
		return
	}
	t.unclaimed = append(t.unclaimed, p)
	if len(t.unclaimed)+len(t.collected) <= maxFinished {
		return
	}
	queue := &t.unclaimed
	if len(t.collected) > spareCollected {
		queue = &t.collected
	}
	delete(t.byID, (*queue)[0].id)
	*queue = slices.Delete(*queue, 0, 1)
}

// collect notes that a reader has been sent the process's exit.
func (t *table) collect(p *process) {
	t.lock.Lock()
	defer t.lock.Unlock()
	index := slices.Index(t.unclaimed, p)
	if index < 0 {
		return
	}
	if p.terminal != nil {
		p.terminal.discard()
	}
	t.unclaimed = slices.Delete(t.unclaimed, index, index+1)
	t.collected = append(t.collected, p)
	if start, end := p.log.kept(); end > start {
		t.history = append(t.history, historyEntry{p.log, end - start, time.Now().Add(historyLifetime)})
		t.historySize += end - start
		t.trimHistory(time.Now())
	}
}

// trimHistory drops what is too old or too much, and arranges to drop the rest in its time.
func (t *table) trimHistory(now time.Time) {
	for len(t.history) > 0 {
		oldest := t.history[0]
		if t.historySize <= maxHistory && len(t.history) <= maxFinished && oldest.expires.After(now) {
			if t.expiry == nil {
				t.expiry = time.AfterFunc(oldest.expires.Sub(now), t.expire)
			}
			return
		}
		oldest.log.discard()
		t.historySize -= oldest.size
		t.history = slices.Delete(t.history, 0, 1)
	}
}

func (t *table) expire() {
	t.lock.Lock()
	defer t.lock.Unlock()
	before := t.historySize
	t.expiry = nil
	t.trimHistory(time.Now())
	// A few lines are not worth a collection.
	if before-t.historySize >= blockSize {
		t.memory.used()
	}
}

package node

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

type hits = map[api.Reason]int

// executions follows a sandbox's commands, to say which limit ended one and to log each once.
type executions struct {
	spec    *spec
	backend *backend
	journal journal
	record  *recordFile
	secrets *secrets
	idle    *idleTracker

	mutex sync.Mutex
	// hits are the counts as of the last exit.
	hits    hits
	running map[string]*execution
	// recent has the latest exits, oldest first, for those who attach later or repeat a request.
	recent []endedExecution
}

// maxEnded is as many as a guest remembers.
const maxEnded = 256

type endedExecution struct {
	id        string
	startedAt time.Time
	reason    api.Reason
}

// findEndedLocked goes by the start too, since an id that the guest has forgotten can be used again.
func (e *executions) findEndedLocked(process api.Process) (api.Reason, bool) {
	for _, ended := range e.recent {
		if ended.id == process.ID && ended.startedAt.Equal(process.StartedAt) {
			return ended.reason, true
		}
	}
	return "", false
}

type execution struct {
	process api.Process
	cause   api.Cause
	before  hits
	span    telemetry.Span
	// watcher is the connection on which its end is awaited, if any.
	watcher *guestclient.Client
	settle  sync.Once
	// settled is closed once exit is set.
	settled chan struct{}
	exit    api.Exit
}

func (e *executions) lastHits() hits {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return e.hits
}

func (e *executions) isBusy() bool {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	return len(e.running) > 0
}

// isWorking is isBusy without the interactive commands, which mostly wait for a key. While someone
// is attached to one that is a call, and otherwise it counts as a background process does.
func (e *executions) isWorking() bool {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	for _, tracked := range e.running {
		if !tracked.process.TTY || !tracked.process.Stdin {
			return true
		}
	}
	return false
}

// track reports whether the process is new.
func (e *executions) track(process api.Process, cause api.Cause, span telemetry.Span) bool {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if _, ended := e.findEndedLocked(process); ended || e.running[process.ID] != nil {
		return false
	}
	if e.running == nil {
		e.running = map[string]*execution{}
	}
	e.running[process.ID] = &execution{process: process, cause: cause, before: e.hits, span: span, settled: make(chan struct{})}
	return true
}

func (e *executions) started(process api.Process, cause api.Cause, span telemetry.Span) {
	if process.ID != api.JobProcess && e.track(process, cause, span) {
		e.log(events.ExecStarted, process, cause, nil)
	}
}

// ended returns the exit with its reason.
func (e *executions) ended(ctx context.Context, process api.Process, exit api.Exit) api.Exit {
	e.mutex.Lock()
	tracked := e.running[process.ID]
	reason, ended := e.findEndedLocked(process)
	e.mutex.Unlock()
	if ended || tracked == nil {
		exit.Reason = cmp.Or(reason, exit.Reason)
		return exit
	}
	tracked.settle.Do(func() {
		defer close(tracked.settled)
		tracked.exit = e.explain(ctx, exit, tracked.before)
		endWithExit(tracked.span, tracked.exit)
		e.idle.beginCall(ctx)()
		e.log(events.ExecFinished, tracked.process, tracked.cause, &tracked.exit)
		e.mutex.Lock()
		defer e.mutex.Unlock()
		delete(e.running, process.ID)
		e.recent = append(e.recent[max(0, len(e.recent)+1-maxEnded):], endedExecution{process.ID, process.StartedAt, tracked.exit.Reason})
	})
	return tracked.exit
}

// awaitAll lets the exits of killed commands reach their readers and the log before the
// guest goes. A reader that has stalled is not waited for beyond guestTimeout.
func (e *executions) awaitAll(ctx context.Context, guest *guestclient.Client) {
	e.mutex.Lock()
	running := slices.Collect(maps.Values(e.running))
	e.mutex.Unlock()
	bounded, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	for _, tracked := range running {
		asking, cancel := context.WithTimeout(ctx, guestTimeout)
		exit, err := guest.Wait(asking, tracked.process.ID)
		if cancel(); err != nil {
			continue
		}
		select {
		case <-tracked.settled:
		case <-guest.Done():
		case <-bounded.Done():
		}
		e.ended(ctx, tracked.process, exit)
	}
}

// explain gives a failure the limit that the sandbox ran into meanwhile, by the backend's own count.
func (e *executions) explain(ctx context.Context, exit api.Exit, before hits) api.Exit {
	if exit.Code == 0 && e.backend.runsVMs() {
		// A success needs no reason, and asking a VM takes milliseconds.
		go e.explain(context.WithoutCancel(ctx), api.Exit{Code: 1}, before)
		return exit
	}
	status, err := e.backend.driver.Inspect(ctx, e.record.get().Instance)
	if err != nil {
		return exit
	}
	e.mutex.Lock()
	e.hits = status.Hits
	e.mutex.Unlock()
	// The code covers a shell whose child got the signal.
	if exit.Reason == "" && exit.Code == 128+int(syscall.SIGXFSZ) {
		exit.Reason = api.ReasonDiskLimit
	}
	for _, limit := range []api.Reason{api.ReasonOutOfMemory, api.ReasonDiskLimit, api.ReasonProcessLimit} {
		if exit.Code != 0 && exit.Reason == "" && status.Hits[limit] > before[limit] {
			exit.Reason = limit
		}
	}
	return exit
}

// watch waits for the end of a command that nobody is attached to.
func (e *executions) watch(guest *guestclient.Client, id string) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if tracked := e.running[id]; tracked != nil && tracked.watcher != guest {
		tracked.watcher = guest
		go func() {
			// The wait ends with the connection at the latest.
			if exit, err := guest.Wait(context.Background(), id); err == nil {
				e.ended(context.Background(), tracked.process, exit)
			}
		}()
	}
}

// watchRunning follows the commands that a guest has, on a new connection to it.
func (e *executions) watchRunning(ctx context.Context, guest *guestclient.Client) {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	// Limits that were met under an earlier run explain nothing from here on.
	e.explain(ctx, api.Exit{}, nil)
	processes, _ := guest.Processes(ctx)
	for _, process := range processes {
		if process.Exit == nil && process.ID != api.JobProcess {
			e.track(process, api.Cause{TraceParent: e.spec.cause.TraceParent}, telemetry.Span{})
		}
		e.watch(guest, process.ID)
	}
}

func (e *executions) log(kind events.Type[events.Execution], process api.Process, cause api.Cause, exit *api.Exit) {
	meta := e.spec.factMeta()
	meta.ID, meta.Cause = eventwire.DeriveID(kind.Name, e.spec.Ref, process.ID, process.StartedAt.UnixNano()), cause
	var duration api.Duration
	if exit != nil {
		duration = api.Duration(max(meta.Time.Sub(process.StartedAt), time.Microsecond))
	}
	e.journal.addFact(kind.New(meta, events.Execution{
		Sandbox: e.spec.ID, Process: process.ID, Command: e.secrets.redactAll(process.Command), StartedAt: process.StartedAt.UTC(), Duration: duration, Exit: exit,
	}))
}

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
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

type hits = map[api.Reason]int

// executionTable follows a sandbox's commands, to say which limit ended one and to log each once.
type executionTable struct {
	mutex sync.Mutex
	// hits are the counts as of the last exit.
	hits    hits
	running map[string]*execution
	// ended has the latest exits, oldest first, for those who attach later or repeat a request.
	ended []endedExecution
}

// maxEnded is as many as a guest remembers.
const maxEnded = 256

type endedExecution struct {
	id        string
	startedAt time.Time
	reason    api.Reason
}

// findEnded goes by the start too, since an id that the guest has forgotten can be used again.
func (t *executionTable) findEnded(process api.Process) (api.Reason, bool) {
	for _, ended := range t.ended {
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

func (t *executionTable) lastHits() hits {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return t.hits
}

func (t *executionTable) isBusy() bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return len(t.running) > 0
}

// track reports whether the process is new.
func (t *executionTable) track(process api.Process, cause api.Cause, span telemetry.Span) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if _, ended := t.findEnded(process); ended || t.running[process.ID] != nil {
		return false
	}
	if t.running == nil {
		t.running = map[string]*execution{}
	}
	t.running[process.ID] = &execution{process: process, cause: cause, before: t.hits, span: span, settled: make(chan struct{})}
	return true
}

func (s *sandbox) executionStarted(process api.Process, cause api.Cause, span telemetry.Span) {
	if process.ID != api.JobProcess && s.executing.track(process, cause, span) {
		s.logExecution(events.ExecStarted, process, cause, nil)
	}
}

// executionEnded returns the exit with its reason.
func (s *sandbox) executionEnded(ctx context.Context, process api.Process, exit api.Exit) api.Exit {
	table := &s.executing
	table.mutex.Lock()
	tracked := table.running[process.ID]
	reason, ended := table.findEnded(process)
	table.mutex.Unlock()
	if ended || tracked == nil {
		exit.Reason = cmp.Or(reason, exit.Reason)
		return exit
	}
	tracked.settle.Do(func() {
		defer close(tracked.settled)
		tracked.exit = s.explain(ctx, exit, tracked.before)
		endWithExit(tracked.span, tracked.exit)
		s.use(ctx)()
		s.logExecution(events.ExecFinished, tracked.process, tracked.cause, &tracked.exit)
		table.mutex.Lock()
		defer table.mutex.Unlock()
		delete(table.running, process.ID)
		table.ended = append(table.ended[max(0, len(table.ended)+1-maxEnded):], endedExecution{process.ID, process.StartedAt, tracked.exit.Reason})
	})
	return tracked.exit
}

// awaitExecutions lets the exits of killed commands reach their readers and the log before the
// guest goes. A reader that has stalled is not waited for beyond guestPatience.
func (s *sandbox) awaitExecutions(ctx context.Context, guest *guestclient.Client) {
	s.executing.mutex.Lock()
	running := slices.Collect(maps.Values(s.executing.running))
	s.executing.mutex.Unlock()
	patient, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	for _, tracked := range running {
		asking, cancel := context.WithTimeout(ctx, guestPatience)
		exit, err := guest.Wait(asking, tracked.process.ID)
		if cancel(); err != nil {
			continue
		}
		select {
		case <-tracked.settled:
		case <-guest.Done():
		case <-patient.Done():
		}
		s.executionEnded(ctx, tracked.process, exit)
	}
}

// explain gives a failure the limit that the sandbox ran into meanwhile, by the backend's own count.
func (s *sandbox) explain(ctx context.Context, exit api.Exit, before hits) api.Exit {
	if exit.Code == 0 && s.host.node.Capabilities.Monitor != "" {
		// A success needs no reason, and asking a VM takes milliseconds.
		go s.explain(context.WithoutCancel(ctx), api.Exit{Code: 1}, before)
		return exit
	}
	status, err := s.host.driver.Inspect(ctx, s.snapshot().Instance)
	if err != nil {
		return exit
	}
	s.executing.mutex.Lock()
	s.executing.hits = status.Hits
	s.executing.mutex.Unlock()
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

// watchExecution waits for the end of a command that nobody is attached to.
func (s *sandbox) watchExecution(guest *guestclient.Client, id string) {
	s.executing.mutex.Lock()
	defer s.executing.mutex.Unlock()
	if tracked := s.executing.running[id]; tracked != nil && tracked.watcher != guest {
		tracked.watcher = guest
		go func() {
			// The wait ends with the connection at the latest.
			if exit, err := guest.Wait(context.Background(), id); err == nil {
				s.executionEnded(context.Background(), tracked.process, exit)
			}
		}()
	}
}

func (s *sandbox) watchRunningCommands(ctx context.Context, guest *guestclient.Client) {
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	// Limits that were met under an earlier run explain nothing from here on.
	s.explain(ctx, api.Exit{}, nil)
	processes, _ := guest.Processes(ctx)
	for _, process := range processes {
		if process.Exit == nil && process.ID != api.JobProcess {
			s.executing.track(process, api.Cause{TraceParent: s.cause.TraceParent}, telemetry.Span{})
		}
		s.watchExecution(guest, process.ID)
	}
}

func (s *sandbox) logExecution(kind events.Type[events.Execution], process api.Process, cause api.Cause, exit *api.Exit) {
	meta := events.Meta{
		ID: eventwire.DeriveID(kind.Name, s.order.Ref, process.ID, process.StartedAt.UnixNano()), Source: control.NodeSource(s.host.Node),
		Subject: s.order.ID, Team: s.order.Team, Time: time.Now(), Cause: cause,
	}
	var duration api.Duration
	if exit != nil {
		duration = api.Duration(max(meta.Time.Sub(process.StartedAt), time.Microsecond))
	}
	s.host.executions.Add(kind.New(meta, events.Execution{
		Sandbox: s.order.ID, Process: process.ID, Command: s.masked(process.Command), StartedAt: process.StartedAt.UTC(), Duration: duration, Exit: exit,
	}))
}

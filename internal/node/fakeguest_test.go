package node

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
)

// fakeGuest speaks the guest's protocol over pipes. Its commands print and exit when a test says so.
type fakeGuest struct {
	key     []byte
	changes notifier

	mutex               sync.Mutex
	alive, frozen, gone bool
	// silent leaves what arrives unread, as a guest that hangs does.
	silent bool
	// ignoresTerm makes the commands last until their grace is over.
	ignoresTerm bool
	// work is the content of its bundle, or "" if nothing was changed. With gitFault saving fails.
	work, gitFault string
	omissions      api.Omissions
	hits           hits
	conns          []net.Conn
	processes      map[string]*fakeProcess
	// started counts the commands that have been started.
	started int
}

type fakeProcess struct {
	api.Process
	output []byte
}

var fakeCommit = strings.Repeat("c", 40)

func newFakeGuest(key []byte) *fakeGuest {
	return &fakeGuest{key: key, alive: true, hits: hits{}, processes: map[string]*fakeProcess{}}
}

func (g *fakeGuest) edit(edit func(*fakeGuest)) {
	g.mutex.Lock()
	edit(g)
	g.mutex.Unlock()
	g.changes.notify()
}

func view[T any](g *fakeGuest, read func(*fakeGuest) T) T {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return read(g)
}

func (g *fakeGuest) isFrozen() bool { return view(g, func(g *fakeGuest) bool { return g.frozen }) }

// print adds to the job's output.
func (g *fakeGuest) print(text string) {
	g.edit(func(g *fakeGuest) {
		job := g.processes[api.JobProcess]
		job.output = append(job.output, text...)
	})
}

func (g *fakeGuest) exit(process string, code int) {
	g.edit(func(g *fakeGuest) { g.processes[process].Exit = &api.Exit{Code: code} })
}

// die and hangUp are for edit.
func (g *fakeGuest) die() {
	g.alive = false
	g.hangUp()
}

func (g *fakeGuest) hangUp() {
	for _, conn := range g.conns {
		_ = conn.Close()
	}
	g.conns = nil
}

func (g *fakeGuest) dial() (net.Conn, error) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if !g.alive {
		return nil, errors.New("the guest is dead")
	}
	near, far := net.Pipe()
	g.conns = append(g.conns, far)
	go g.serve(muteable{far, g})
	return near, nil
}

type muteable struct {
	net.Conn
	guest *fakeGuest
}

func (m muteable) Read(into []byte) (int, error) {
	for {
		read, err := m.Conn.Read(into)
		if err != nil || !view(m.guest, func(g *fakeGuest) bool { return g.silent }) {
			return read, err
		}
	}
}

func (g *fakeGuest) serve(conn net.Conn) {
	session, err := guestwire.Accept(conn, g.key)
	if err != nil {
		return
	}
	defer session.Close()
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go g.serveCall(stream)
	}
}

func (g *fakeGuest) serveCall(stream net.Conn) {
	defer stream.Close()
	var request guestwire.Request
	if _, header, err := frame.NewReader(stream).Next(); err != nil || json.Unmarshal(header, &request) != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, stream)
		cancel()
	}()
	replies := frame.NewWriter(stream)
	switch exit, err := g.answer(ctx, request, replies); {
	case err != nil:
		_ = replies.WriteJSON(frame.Error, api.AsError(err))
	case exit != nil:
		_ = replies.WriteJSON(frame.Exit, exit)
	default:
		_ = replies.Write(frame.End, nil)
	}
}

func (g *fakeGuest) answer(ctx context.Context, request guestwire.Request, replies *frame.Writer) (*api.Exit, error) {
	switch request.Operation {
	case guestwire.OpExec:
		g.edit(func(g *fakeGuest) {
			g.started++
			g.processes[request.ID] = &fakeProcess{Process: api.Process{ID: request.ID, StartedAt: time.Now()}}
		})
		return g.attach(ctx, request.ID, 0, replies)
	case guestwire.OpAttach:
		return g.attach(ctx, request.ID, request.Offset, replies)
	case guestwire.OpWait:
		return g.attach(ctx, request.ID, 0, frame.NewWriter(io.Discard))
	case guestwire.OpProcesses:
		for _, process := range view(g, (*fakeGuest).list) {
			_ = replies.WriteJSON(frame.Data, process)
		}
	case guestwire.OpStat:
		return nil, replies.WriteJSON(frame.Data, api.Entry{})
	case guestwire.OpKillAll:
		return nil, g.killAll(ctx, request)
	case guestwire.OpTool:
		return g.exportWork(replies), nil
	}
	return nil, nil
}

func (g *fakeGuest) list() (processes []api.Process) {
	for _, process := range g.processes {
		processes = append(processes, process.Process)
	}
	return processes
}

func (g *fakeGuest) attach(ctx context.Context, id string, offset int64, replies *frame.Writer) (*api.Exit, error) {
	process := view(g, func(g *fakeGuest) *fakeProcess { return g.processes[id] })
	if process == nil {
		return nil, api.Errorf(api.CodeNotFound, "no process %s", id)
	}
	look := func() fakeProcess { return view(g, func(*fakeGuest) fakeProcess { return *process }) }
	err := replies.WriteJSON(frame.Header, api.Process{ID: id, StartedAt: process.StartedAt, Offset: offset})
	for err == nil {
		switch now := look(); {
		case int64(len(now.output)) > offset:
			offset, err = int64(len(now.output)), replies.Write(frame.Stdout, now.output[offset:])
		case now.Exit != nil:
			return now.Exit, nil
		default:
			err = g.changes.await(ctx, func() bool { return int64(len(look().output)) > offset || look().Exit != nil })
		}
	}
	return nil, err
}

func (g *fakeGuest) killAll(ctx context.Context, request guestwire.Request) error {
	if view(g, func(g *fakeGuest) bool { return g.ignoresTerm }) {
		if err := backoff.Sleep(ctx, request.Grace); err != nil {
			return err
		}
	}
	// As with a real freezer, a frozen process does not die.
	if err := g.changes.await(ctx, func() bool { return !g.isFrozen() }); err != nil {
		return err
	}
	g.edit(func(g *fakeGuest) {
		for _, process := range g.processes {
			if process.Exit == nil {
				process.Exit = &api.Exit{Code: 143, Reason: request.Reason}
			}
		}
	})
	return nil
}

// exportWork prints what `godel-guest work` does.
func (g *fakeGuest) exportWork(replies *frame.Writer) *api.Exit {
	_ = replies.WriteJSON(frame.Header, api.Process{})
	if fault := view(g, func(g *fakeGuest) string { return g.gitFault }); fault != "" {
		_ = replies.Write(frame.Stderr, []byte(fault))
		return &api.Exit{Code: 1}
	}
	var stdout bytes.Buffer
	frames := frame.NewWriter(&stdout)
	_ = frames.WriteJSON(frame.Header, gitwork.Summary{Changed: true, Commit: fakeCommit, Omissions: view(g, func(g *fakeGuest) api.Omissions { return g.omissions })})
	_ = frames.Write(frame.Data, []byte(view(g, func(g *fakeGuest) string { return g.work })))
	_ = frames.Write(frame.End, nil)
	_ = replies.Write(frame.Stdout, stdout.Bytes())
	return &api.Exit{}
}

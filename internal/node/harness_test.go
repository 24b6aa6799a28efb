package node

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// rig is a node on a fakeDriver, with the test in the scheduler's place. Its clock is synctest's: a
// sleep takes no time, and each of its methods returns when the node has done all that it can.
type rig struct {
	*testing.T
	driver *fakeDriver
	config Config
	node   *node
	ctx    context.Context
	// shutDown returns when the node has stopped.
	shutDown func()

	mutex               sync.Mutex
	observations, facts []events.Event
}

var first = control.Ref{ID: "box", Generation: 1}

const nodeName, teamName, nodeToken = "node", "team", "token"

// onRig runs a test in a bubble. Options change the node before it starts.
func onRig(t *testing.T, test func(*rig), options ...func(*rig)) {
	// yamux pools its timers, and a timer of one bubble cannot be used in another. Two collections empty a pool.
	runtime.GC()
	runtime.GC()
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(t.Output(), nil)))
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := &rig{T: t, driver: newFakeDriver(filepath.Join(dir, "instances")), config: Config{
			Node: nodeName, Token: nodeToken, Dir: filepath.Join(dir, "node"), BlobDir: filepath.Join(dir, "blobs"),
			SnapshotStore: filepath.Join(dir, "snapshots"), Keyring: filepath.Join(dir, "keyring"),
		}}
		for _, option := range options {
			option(r)
		}
		r.boot()
		defer func() { r.shutDown() }()
		test(r)
	})
}

func withMemory(r *rig) { r.driver.description.Capabilities.Memory = true }

// boot starts the node as Run does, without the bus.
func (r *rig) boot() {
	ctx, cancel := context.WithCancel(context.Background())
	n, err := newNode(ctx, r.driver, r, r.config)
	require.NoError(r, err)
	require.NoError(r, n.loadRecords(ctx))
	n.runAdopted(ctx)
	n.goroutines.Go(func() { _ = n.pool.run(ctx) })
	r.node, r.ctx, r.shutDown = n, ctx, sync.OnceFunc(func() {
		cancel()
		n.goroutines.Wait()
		n.storage.close()
	})
	synctest.Wait()
}

func (r *rig) restart() {
	r.shutDown()
	r.boot()
}

func (r *rig) advance(by time.Duration) {
	time.Sleep(by)
	synctest.Wait()
}

func (r *rig) observe(ctx context.Context, observation events.Event) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if ctx.Err() == nil {
		r.observations = append(r.observations, observation)
	}
	return ctx.Err()
}

func (r *rig) addFact(fact events.Event) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.facts = append(r.facts, fact)
}

// reported returns the data of the oldest observation that the test has not seen, which must be of that type.
func reported[T any](r *rig, kind events.Type[T]) T {
	r.Helper()
	synctest.Wait()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	require.NotEmpty(r, r.observations, "%s was not reported", kind.Name)
	data, err := kind.Data(r.observations[0])
	require.NoError(r, err)
	r.observations = r.observations[1:]
	return data
}

func (r *rig) requireNoReport() {
	r.Helper()
	synctest.Wait()
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, observation := range r.observations {
		require.Fail(r, "reported too soon", "%s %s", observation.Type, observation.Data)
	}
}

func send[T any](r *rig, kind events.Type[T], order T) {
	r.Helper()
	require.NoError(r, r.node.handleCommand(r.ctx, kind.New(events.Meta{ID: "command", Source: "/test"}, order)))
	synctest.Wait()
}

func startOrder(edits ...func(*control.StartOrder)) control.StartOrder {
	order := control.StartOrder{Ref: first, Node: nodeName, Team: teamName}
	order.Request.Isolation, order.Request.Resources = api.IsolationProcess, api.DefaultResources
	for _, edit := range edits {
		edit(&order)
	}
	return order
}

func asJob(order *control.StartOrder) { order.Request.Command = []string{"agent"} }

// spawn starts a sandbox, and forgets the driver's calls so far.
func (r *rig) spawn(edits ...func(*control.StartOrder)) *fakeGuest {
	r.Helper()
	order := startOrder(edits...)
	send(r, control.StartCommand, order)
	require.Equal(r, order.Ref, reported(r, control.ObservedStart).Ref)
	r.driver.takeCalls()
	return r.driver.guest(r.node.sandboxes.findGeneration(order.Ref).record.get().Instance)
}

func (r *rig) stop(order control.StopOrder) {
	order.Ref, order.Node = first, nodeName
	send(r, control.StopCommand, order)
}

func (r *rig) pause(paused bool) {
	send(r, control.PauseCommand, control.PauseOrder{Ref: first, Node: nodeName, Paused: paused})
}

func (r *rig) snapshot(capture control.Capture) {
	send(r, control.SnapshotCommand, control.SnapshotOrder{Ref: first, Node: nodeName, Capture: capture})
}

// call is one that the gateway makes. The channel is empty for as long as the node keeps it waiting.
func (r *rig) call(method, path, body string) chan *httptest.ResponseRecorder {
	request := httptest.NewRequestWithContext(r.ctx, method, "/v1/sandboxes/"+first.ID+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+nodeToken)
	answered, routes := make(chan *httptest.ResponseRecorder, 1), r.node.routes()
	go func() {
		response := httptest.NewRecorder()
		routes.ServeHTTP(response, request)
		answered <- response
	}()
	synctest.Wait()
	return answered
}

// stat is a call that needs the guest and is over at once.
func (r *rig) stat() chan *httptest.ResponseRecorder {
	return r.call(http.MethodGet, "/entry?path=/", "")
}

// exec starts a command that runs until the test ends it.
func (r *rig) exec(id string) chan *httptest.ResponseRecorder {
	return r.call(http.MethodPost, "/processes", `{"id":"`+id+`","command":["work"],"detach":true}`)
}

func (r *rig) requireAnswer(call chan *httptest.ResponseRecorder, status int, text string) {
	r.Helper()
	synctest.Wait()
	require.Len(r, call, 1, "the call is still waiting")
	response := <-call
	require.Equal(r, status, response.Code, response.Body.String())
	require.Contains(r, response.Body.String(), text)
}

func (r *rig) stored(kind blob.Kind) string {
	r.Helper()
	file, err := r.node.storage.blobs.Read(first.ID, kind)
	require.NoError(r, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	require.NoError(r, err)
	return string(content)
}

func (r *rig) assertNothingIsLeft() {
	r.Helper()
	assert.Empty(r, r.driver.names(), "instances")
	assert.Empty(r, r.node.sandboxes.all(), "sandboxes")
	for _, dir := range []string{r.config.recordDir(), r.config.outputDir(), r.config.hibernationDir()} {
		left, err := os.ReadDir(dir)
		assert.NoError(r, err)
		assert.Empty(r, left, dir)
	}
}

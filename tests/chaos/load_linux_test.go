package chaos

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

const (
	// workersPerTeam and a resident fill a team's quota, so each fork must wait for room.
	workersPerTeam = quota - 1
	gatewaySource  = "/godel/gateway"
	upstreamSource = "/chaos"
)

// request is an idempotency key.
type request struct{ team, source, id string }

// load is the teams at work, with all that they were told.
type load struct {
	*cluster
	teams map[string]*team
	watch *watch

	// rough lets sessions kill their own guests, and migrate, which the restart of a driver calls off.
	rough    bool
	stopping atomic.Bool
	workers  sync.WaitGroup
	serial   atomic.Int64
	// calls counts all that the teams have tried, commands included.
	calls atomic.Int64

	mutex        sync.Mutex
	acknowledged map[request]bool
	// failures are the calls that did not succeed, and lies the answers that were wrong.
	failures []error
	lies     []string
	// notes has what each snapshot that was asked for must hold.
	notes map[string]string
}

type team struct {
	name   string
	client *client.Client
	bus    *eventlog.Bus
	// resident runs throughout.
	resident api.Sandbox
}

func newLoad(c *cluster) *load {
	l := &load{cluster: c, teams: map[string]*team{}, watch: startWatch(c), acknowledged: map[request]bool{}, notes: map[string]string{}}
	ctx, upstream := c.t.Context(), c.through(c.upstream)
	for _, name := range teamNames {
		member := l.join(name, upstream)
		_, err := member.client.CreateVolume(ctx, "", api.NewVolume{Name: "runs"})
		require.NoError(c.t, err)
		member.resident, err = member.client.Spawn(ctx, longLived("resident"), client.SpawnOptions{})
		require.NoError(c.t, err)
		l.teams[name] = member
	}
	c.t.Cleanup(l.workers.Wait)
	return l
}

// join connects as a team's service member, to the gateways and to those NATS servers.
func (l *load) join(name string, servers []string) *team {
	var access api.BusAccess
	require.NoError(l.t, eventually(func() (err error) {
		access, err = l.admin.BusAccess(l.t.Context(), name)
		return err
	}))
	first, _, _ := strings.Cut(access.NATSURL, ",")
	login, err := url.Parse(first)
	require.NoError(l.t, err)
	member := &team{name: name, client: client.New(l.admin.URL, access.Token), bus: l.connect(login.User, servers)}
	member.client.HTTP.Transport = witness{member.client.HTTP.Transport, l, name}
	return member
}

// witness notes the requests that the gateway acknowledges.
type witness struct {
	http.RoundTripper
	load *load
	team string
}

func (w witness) RoundTrip(call *http.Request) (*http.Response, error) {
	response, err := w.RoundTripper.RoundTrip(call)
	if key := call.Header.Get("Idempotency-Key"); key != "" && err == nil && response.StatusCode < http.StatusBadRequest {
		w.load.acknowledge(request{w.team, gatewaySource, key})
	}
	return response, err
}

func (l *load) acknowledge(asked request) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.acknowledged[asked] = true
}

func (l *load) count() int {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return len(l.acknowledged)
}

// start has a worker in each team for the requests that need no node, so that those go on while the others
// wait for one.
func (l *load) start() {
	sandboxes, reports := &pacer{interval: 5 * time.Second / time.Duration(2**pace)}, &pacer{interval: 5 * time.Second / time.Duration(3**pace)}
	for index := range (workersPerTeam + 1) * len(teamNames) {
		w := &worker{load: l, team: l.teams[teamNames[index%len(teamNames)]], pacer: sandboxes, random: rand.New(rand.NewPCG(*seed, uint64(index)+1))}
		work := w.useSandbox
		if index < len(teamNames) {
			w.pacer, work = reports, w.report
		}
		l.workers.Go(func() {
			for ctx := l.t.Context(); !l.stopping.Load() && ctx.Err() == nil; {
				// What does not end in this time is left for the checker.
				bounded, cancel := context.WithTimeout(ctx, patience)
				work(bounded, fmt.Sprint("r", l.serial.Add(1)))
				cancel()
			}
		})
	}
}

func (l *load) stop() {
	l.stopping.Store(true)
	l.workers.Wait()
}

type pacer struct {
	interval time.Duration
	mutex    sync.Mutex
	next     time.Time
}

func (p *pacer) awaitTurn() {
	p.mutex.Lock()
	if p.next = p.next.Add(p.interval); time.Until(p.next) < 0 {
		p.next = time.Now()
	}
	turn := p.next
	p.mutex.Unlock()
	time.Sleep(time.Until(turn))
}

// try makes a call when it is due, and reports whether it succeeded.
func (w *worker) try(call func() error) bool {
	w.pacer.awaitTurn()
	w.calls.Add(1)
	return w.succeeded(call())
}

func (l *load) succeeded(err error) bool {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if err != nil {
		l.failures = append(l.failures, err)
	}
	return err == nil
}

// insist is try for a call whose outcome the worker must know, lest it leave a sandbox behind.
func (w *worker) insist(ctx context.Context, call func() error) bool {
	for {
		var err error
		if w.try(func() error { err = call(); return err }) {
			return true
		}
		if ctx.Err() != nil || (!api.HasCode(err, api.CodeUnavailable) && !api.HasCode(err, api.CodeTimeout)) {
			return false
		}
	}
}

func (l *load) expect(what, got, wanted string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if got != wanted {
		l.lies = append(l.lies, fmt.Sprintf("%s is %.200q and not %.200q", what, got, wanted))
	}
}

type worker struct {
	*load
	*team
	pacer  *pacer
	random *rand.Rand
}

func (w *worker) useSandbox(ctx context.Context, id string) {
	switch chance := w.random.IntN(100); {
	case chance < 40:
		w.jobOnBus(ctx, id)
	case chance < 60:
		w.jobByGateway(ctx, id)
	case chance < 75:
		w.session(ctx, id)
	default:
		if output, ran := w.sh(ctx, w.resident.ID, "echo "+id); ran {
			w.expect("what a command printed in "+w.resident.ID, output, id+"\n")
		}
	}
}

func (w *worker) report(ctx context.Context, id string) {
	switch chance := w.random.IntN(100); {
	case chance < 10:
		w.publish(ctx, events.StopRequest.New(events.Meta{ID: id, Source: upstreamSource}, api.Stop{ID: "sb-none"}))
	case chance < 70:
		w.publish(ctx, events.UsageRequest.New(events.Meta{ID: id, Source: upstreamSource}, spend))
	default:
		w.try(func() error { return w.client.ReportSpend(ctx, spend, client.SpendOptions{Key: id}) })
	}
}

var spend = api.Spend{Item: "tokens", Quantity: 1, Cost: api.Dollar / 100}

// publish sends some requests twice, as a system does that is unsure of the first.
func (w *worker) publish(ctx context.Context, event events.Event) (acknowledged bool) {
	for range 1 + w.random.IntN(10)/9 {
		if w.try(func() error { return w.bus.PublishRequest(ctx, w.name, event) }) {
			w.acknowledge(request{w.name, event.Source, event.ID})
			acknowledged = true
		}
	}
	return acknowledged
}

// job prints its name. Some also add it to a volume, where a second run would show.
func (w *worker) job(id string) api.Spawn {
	if w.random.IntN(2) == 0 {
		return api.Spawn{Command: []string{"echo", id}}
	}
	return api.Spawn{Command: []string{"sh", "-c", "echo " + id + " >>/runs/runs; echo " + id}, Volume: []string{"runs:/runs"}}
}

func (w *worker) jobOnBus(ctx context.Context, id string) {
	finished := w.watch.finishOf(id)
	if !w.publish(ctx, events.SpawnRequest.New(events.Meta{ID: id, Source: upstreamSource}, w.job(id))) {
		return
	}
	select {
	case job := <-finished:
		w.judge(job, job.Stdout, id)
	case <-ctx.Done():
		w.succeeded(fmt.Errorf("the job %s: %w", id, ctx.Err()))
	}
}

func (w *worker) judge(job api.Sandbox, output, id string) {
	switch {
	case job.Error != nil:
		w.succeeded(job.Error)
	case job.ExitCode != 0:
		w.succeeded(fmt.Errorf("a job exited with %d", job.ExitCode))
	default:
		w.expect("the output of "+job.ID, output, id+"\n")
	}
}

func (w *worker) spawn(ctx context.Context, id string, wanted api.Spawn) (sandbox api.Sandbox, admitted bool) {
	admitted = w.insist(ctx, func() (err error) {
		if sandbox, err = w.client.Spawn(ctx, wanted, client.SpawnOptions{Key: id, NoWait: true}); sandbox.ID != "" {
			return nil
		}
		return err
	})
	return sandbox, admitted
}

func (w *worker) jobByGateway(ctx context.Context, id string) {
	job, admitted := w.spawn(ctx, id, w.job(id))
	var output bytes.Buffer
	if admitted && w.try(func() error {
		_, err := w.client.Logs(ctx, job.ID, client.LogOptions{Follow: true}, client.Streams{Stdout: &output})
		if err == nil {
			job, err = w.client.Wait(ctx, job.ID)
		}
		return err
	}) {
		w.judge(job, output.String(), id)
	}
}

func (w *worker) sh(ctx context.Context, sandbox, script string) (printed string, ran bool) {
	var output bytes.Buffer
	ran = w.try(func() error {
		exit, err := w.client.Exec(ctx, sandbox, api.Exec{Command: []string{"sh", "-ec", script}}, client.Streams{Stdout: &output})
		if err == nil && exit.Code != 0 {
			err = fmt.Errorf("a command exited with %d", exit.Code)
		}
		return err
	})
	return output.String(), ran
}

func longLived(name string) api.Spawn {
	return api.Spawn{
		Label:  map[string]string{"session": name},
		Upkeep: api.Upkeep{Restart: api.RestartOnFailure, MaxRestarts: 1000, CheckpointInterval: api.Duration(20 * time.Second)},
	}
}

// session takes a sandbox through its life. After a failure its state is unknown, so it is stopped.
func (w *worker) session(ctx context.Context, id string) {
	losses := w.watch.losses.Load()
	sandbox, admitted := w.spawn(ctx, id, longLived(id))
	if !admitted {
		return
	}
	s := &session{worker: w, id: sandbox.ID, losses: losses}
	sound := s.write(ctx, id)
	for step := 0; sound && step < 4; step++ {
		sound = s.step(ctx)
	}
	options := client.StopOptions{Grace: new(api.Duration(w.random.IntN(4) / 3 * int(time.Second)))}
	w.insist(ctx, func() error {
		_, err := w.client.Stop(ctx, s.id, options)
		return err
	})
}

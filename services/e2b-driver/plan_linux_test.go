package e2b

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver"
	worktree "godel.dev/godel/services/worktree-driver"
)

// rig is a driver with no host around it.
type rig struct {
	*testing.T
	*standIn
	dir string
}

func (r rig) open(change func(*Config)) *e2b {
	config := r.Config
	change(&config)
	opened, err := config.Open(r.Context(), driver.Settings{Dir: r.dir, Guest: guestProgram(r.T)})
	require.NoError(r, err)
	r.Cleanup(func() {
		r.misbehave(nil)
		for _, in := range opened.(*e2b).all() {
			assert.NoError(r, opened.Destroy(context.Background(), in.name))
		}
		assert.NoError(r, opened.Close())
	})
	return opened.(*e2b)
}

func asItIs(*Config) {}

func (r rig) create(d *e2b) (name string, err error) {
	name = strings.ToLower(rand.Text()[:12])
	if err = d.Create(r.Context(), name, []byte(rand.Text()), driver.Shape{Isolation: api.IsolationVM, Resources: api.DefaultResources}); err != nil {
		assert.NoError(r, d.Destroy(r.Context(), name))
	}
	return name, err
}

// started returns a new instance, and the stand-in's id of it.
func (r rig) started(d *e2b) (name, id string) {
	name, err := r.create(d)
	require.NoError(r, err)
	in, err := d.find(name)
	require.NoError(r, err)
	return name, nativeID(in.copyState().Sandbox)
}

func (r rig) until(what string, condition func() bool) {
	require.Eventually(r, condition, 5*time.Minute, 20*time.Millisecond, what)
}

func (r rig) there(id string) api.Sandbox {
	sandbox, err := r.godel.Get(r.Context(), id)
	assert.NoError(r, err)
	return sandbox
}

func (r rig) requireAlive(d *e2b, name string) {
	r.until("the guest answers", func() bool {
		status, err := d.Inspect(r.Context(), name)
		return err == nil && status.Alive
	})
}

func TestThePlanAndFaults(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := newStandIn(t, worktree.Open)
	for name, test := range map[string]func(rig){
		"ErrorsAreClassed": errorsAreClassed, "CreatesArePacedAndRetryAfterIsHonoured": createsArePaced, "ThePlansSizeIsPressure": sizeIsPressure,
		"ALostReplyLeavesOneSandbox": lostReplyLeavesOne, "OrphansAreFoundOnEveryPage": orphansAreFound,
		"AnAbandonedSandboxPausesAndIsAdopted": abandonedSandboxPauses, "ARunIsBrokenBeforeItsEnd": runIsBroken, "TemplatesAreManaged": templatesAreManaged,
	} {
		t.Run(name, func(t *testing.T) { test(rig{t, s, t.TempDir()}) })
	}
}

func errorsAreClassed(r rig) {
	_, err := r.create(r.open(func(c *Config) { c.APIKey = "e2b_00" }))
	assert.Equal(r, []any{api.CodeUnauthenticated, false}, []any{api.AsError(err).Code, api.AsError(err).Retryable})
	assert.ErrorContains(r, err, "--e2b-api-key")
	for status, wanted := range map[int]api.Code{400: api.CodeInvalid, 402: api.CodeForbidden, 429: api.CodeRateLimited, 503: api.CodeUnavailable} {
		r.misbehave(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Should-Retry", "false")
			refuse(w, status)
		})
		_, err := r.create(r.open(asItIs))
		assert.Equal(r, []any{wanted, status >= 429}, []any{api.AsError(err).Code, api.AsError(err).Retryable}, status)
	}
}

func createsArePaced(r rig) {
	var mutex sync.Mutex
	var arrivals []time.Time
	r.misbehave(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		mutex.Lock()
		if isCreate(request) {
			arrivals = append(arrivals, time.Now())
		}
		first := isCreate(request) && len(arrivals) == 1
		mutex.Unlock()
		if first {
			w.Header().Set("Retry-After", "1")
			refuse(w, http.StatusTooManyRequests)
		} else {
			next.ServeHTTP(w, request)
		}
	})
	d := r.open(func(c *Config) { c.CreatesPerSecond = 4 })
	r.started(d)
	began := time.Now()
	var creating sync.WaitGroup
	for range 3 {
		creating.Go(func() {
			_, err := r.create(d)
			assert.NoError(r, err)
		})
	}
	creating.Wait()
	// A slow machine can only make these longer.
	require.Len(r, arrivals, 5)
	assert.GreaterOrEqual(r, arrivals[1].Sub(arrivals[0]), time.Second)
	assert.GreaterOrEqual(r, arrivals[4].Sub(began), 490*time.Millisecond)
}

func sizeIsPressure(r rig) {
	d := r.open(func(c *Config) { c.MaxSandboxes = 1 })
	assert.Empty(r, d.Pressure())
	r.started(d)
	assert.Contains(r, d.Pressure(), "at once")
	_, err := r.create(d)
	assert.True(r, api.HasCode(err, api.CodeExhausted), err)
}

func (r rig) ownedBy(d *e2b) int {
	listed, err := r.direct.List(r.Context(), nodeKey, d.id)
	assert.NoError(r, err)
	return len(listed)
}

func lostReplyLeavesOne(r rig) {
	var creates atomic.Int32
	r.misbehave(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if isCreate(request) && creates.Add(1) <= 2 {
			loseReply(request, next)
		}
		next.ServeHTTP(w, request)
	})
	d := r.open(asItIs)
	r.started(d)
	assert.Equal(r, []int{3, 1}, []int{int(creates.Load()), r.ownedBy(d)})
}

func orphansAreFound(r rig) {
	d := r.open(asItIs)
	name, own := r.started(d)
	strangers, err := r.direct.Create(r.Context(), "stranger", e2bwire.NewSandbox{Metadata: map[string]string{nodeKey: "another"}})
	require.NoError(r, err)
	r.misbehave(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		request.URL.RawQuery += "&limit=1"
		next.ServeHTTP(w, request)
	})
	for _, instance := range []string{name, "forgotten"} {
		_, err := r.direct.Create(r.Context(), instance, e2bwire.NewSandbox{Metadata: map[string]string{nodeKey: d.id, instanceKey: instance}})
		require.NoError(r, err)
	}
	require.NoError(r, d.sweep(r.Context()))
	assert.Equal(r, []any{1, api.Running, api.Running}, []any{r.ownedBy(d), r.there(own).State, r.there(nativeID(strangers)).State})
}

func abandonedSandboxPauses(r rig) {
	d := r.open(asItIs)
	name, id := r.started(d)
	require.NoError(r, d.Close())
	_, err := r.godel.ChangeTTL(r.Context(), id, api.ChangeTTL{TTL: api.Duration(time.Millisecond)})
	require.NoError(r, err)
	r.until("the end of the lease pauses it", func() bool { return r.there(id).State == api.Paused })

	d = r.open(func(c *Config) { c.Lease = 3 * time.Second })
	r.requireAlive(d, name)
	first := time.Now().Add(3 * time.Second)
	r.until("the lease is extended", func() bool { return r.there(id).ExpiresAt.After(first) })
}

func runIsBroken(r rig) {
	d := r.open(asItIs)
	name, id := r.started(d)
	in, _ := d.find(name)
	require.NoError(r, in.store(func(s *state) { s.RunningSince = time.Now().Add(time.Minute - d.LongestRun) }))
	require.NoError(r, d.renew(r.Context(), in))
	r.requireAlive(d, name)
	var story []string
	require.NoError(r, r.godel.Events(r.Context(), client.EventOptions{Sandbox: id}, func(fact api.Event) error {
		story = append(story, fact.Type)
		return nil
	}))
	assert.Subset(r, story, []string{"dev.godel.sandbox.paused.v1", "dev.godel.sandbox.resumed.v1"})
	assert.Greater(r, d.untilForcedPause(in.copyState().RunningSince), d.LongestRun/2)
}

func templatesAreManaged(r rig) {
	d := r.open(asItIs)
	own := func() (templates []api.Template) {
		all, err := r.godel.Templates(r.Context(), "")
		require.NoError(r, err)
		return slices.DeleteFunc(all, func(template api.Template) bool { return !strings.Contains(template.Name, d.id) })
	}
	r.started(d)
	_, id := r.started(d)
	require.Len(r, own(), 1)
	assert.Equal(r, api.DefaultResources.Memory, r.there(id).Resources.Memory)

	name := own()[0].Name
	require.NoError(r, r.direct.RemoveTemplate(r.Context(), name))
	r.started(d)
	require.Len(r, own(), 1, "one that was deleted there is built again")

	require.NoError(r, os.Chtimes(d.path(templatesDir, name), time.Time{}, time.Now().Add(-2*templateLife)))
	require.NoError(r, d.pruneTemplates(r.Context()))
	assert.Empty(r, own())
}

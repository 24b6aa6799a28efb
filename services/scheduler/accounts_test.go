package scheduler_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (f fixture) configure(id string, settings api.Team) {
	request := events.ApplyRequest.New(events.Meta{ID: id, Source: "/test"}, api.Config{Teams: []api.Team{settings}})
	require.NoError(f, f.bus.PublishRequestFor(f.Context(), tenancy.Operator, team, request))
}

func (f fixture) awaitAccount(name string, credentials int, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(f.Context(), timeout)
	defer cancel()
	return f.bus.AwaitAccounts(ctx, eventlog.TeamCredentials{name: credentials})
}

// awaitFact reads a team's facts as its own systems do, up to the first of a type.
func (f fixture) awaitFact(name, eventType string) {
	ctx, cancel := context.WithTimeout(f.Context(), time.Minute)
	defer cancel()
	var found atomic.Bool
	_ = f.server.Member(name).Consume(ctx, events.Consumer{Stream: events.TeamStream, Name: "test"}, func(_ context.Context, entry events.Entry) error {
		if entry.Events[0].Type == eventType {
			found.Store(true)
			cancel()
		}
		return nil
	})
	require.True(f, found.Load(), "team %s got no %s", name, eventType)
}

func (f fixture) requireASpawnStarts() {
	f.report(control.ObservedInventory.New(nodeMeta(), control.Inventory{Node: node}))
	f.spawn("other", api.Spawn{})
	require.Equal(f, "other", f.await(events.SandboxStarting.Name, 1)[0].RequestID)
}

func TestASlowAccountHoldsUpNoOtherTeam(t *testing.T) {
	f := setUp(t, "slow", "quick")
	entered, release := make(chan struct{}, 1), make(chan struct{})
	finish := sync.OnceFunc(func() { close(release) })
	defer finish()
	f.connectTeam = func(settings api.Team) (*eventlog.Bus, error) {
		if settings.Name == "slow" {
			entered <- struct{}{}
			<-release
		}
		return f.server.ConnectTeam(settings)
	}
	f.startScheduler()
	f.configure("slow", api.Team{Name: "slow"})
	<-entered

	f.requireASpawnStarts()
	f.configure("quick", api.Team{Name: "quick"})
	require.NoError(t, f.awaitAccount("quick", 0, time.Minute))
	require.ErrorIs(t, f.awaitAccount("slow", 0, 100*time.Millisecond), context.DeadlineExceeded)

	finish()
	require.NoError(t, f.awaitAccount("slow", 0, time.Minute))
	request := events.SpawnRequest.New(events.Meta{ID: "own", Source: "/test"}, api.Spawn{})
	require.NoError(t, f.server.Member("slow").PublishRequest(t.Context(), "slow", request))
	f.awaitFact("slow", events.SandboxQueued.Name)
}

func TestAFailingAccountHoldsUpNoOtherTeamAndIsTriedAgain(t *testing.T) {
	f := setUp(t, "broken")
	var repaired atomic.Bool
	f.connectTeam = func(settings api.Team) (*eventlog.Bus, error) {
		if settings.Name == "broken" && !repaired.Load() {
			return nil, errors.New("no such account")
		}
		return f.server.ConnectTeam(settings)
	}
	f.startScheduler()
	f.configure("broken", api.Team{Name: "broken"})
	require.NoError(t, f.awaitAccount("broken", 0, time.Minute), "a caller waits for one attempt only")
	f.requireASpawnStarts()

	repaired.Store(true)
	require.Eventually(t, func() bool {
		account, err := f.server.ConnectTeam(api.Team{Name: "broken"})
		if err != nil {
			return false
		}
		defer account.Close()
		_, err = account.JetStream().Stream(t.Context(), events.TeamStream)
		return err == nil
	}, time.Minute, 50*time.Millisecond)
	f.awaitFact("broken", events.TeamConfigured.Name)
}

func TestARotationIsAwaited(t *testing.T) {
	f := setUp(t, "red")
	var enrolled atomic.Int64
	f.connectTeam = func(settings api.Team) (*eventlog.Bus, error) {
		enrolled.Store(int64(settings.Credentials))
		return f.server.ConnectTeam(settings)
	}
	f.startScheduler()
	f.configure("create", api.Team{Name: "red"})
	require.NoError(t, f.awaitAccount("red", 0, time.Minute))
	require.ErrorIs(t, f.awaitAccount("red", 1, 100*time.Millisecond), context.DeadlineExceeded)
	f.configure("rotate", api.Team{Name: "red", Credentials: 1})
	require.NoError(t, f.awaitAccount("red", 1, time.Minute))
	require.EqualValues(t, 1, enrolled.Load())
}

package gateway

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func queuedFact(view api.Sandbox) events.Event {
	view.Team, view.State, view.Generation = api.DefaultTeam, api.Queued, 1
	return events.SandboxQueued.New(events.Meta{Subject: view.ID, Team: view.Team}, events.Admission{Sandbox: view, Request: api.Spawn{Isolation: api.IsolationProcess}})
}

func TestPositionsFollowTheLogAndNotTheIDs(t *testing.T) {
	k, v, now := restoreKnown(nil), &view{}, time.Now()
	var forks []*api.Sandbox
	for _, id := range []string{"sb-e", "sb-a", "sb-d", "sb-c", "sb-b"} {
		v.apply(k, queuedFact(api.Sandbox{ID: id, CreatedAt: now}))
		forks = append(forks, k.Sandboxes[id])
	}
	for index, fork := range k.withQueuePlaces(forks) {
		require.Equal(t, index+1, fork.Queue.Position)
	}
}

func TestOnlyTheTeamsOwnCellExplainsAWait(t *testing.T) {
	k, v := restoreKnown(nil), &view{}
	join := func(cell string) {
		node := api.Node{
			Name: cell, Backend: "test", Capabilities: api.Capabilities{Isolations: map[api.Isolation]api.Limits{api.IsolationProcess: {}}},
		}
		v.apply(k, control.NodeJoined.New(events.Meta{Source: control.SchedulerSource(cell)}, control.Inventory{Node: node}))
	}
	openBreaker := func(cell string) {
		breaker := api.Breaker{Backend: "test", State: api.BreakerOpen, Until: time.Now().Add(time.Hour)}
		v.apply(k, control.BreakerCounted.New(events.Meta{Source: control.SchedulerSource(cell)}, control.BreakerCount{Breaker: breaker}))
	}
	reason := func() api.Reason { return k.withQueuePlaces([]*api.Sandbox{k.Sandboxes["sb-a"]})[0].Reason }
	v.apply(k, queuedFact(api.Sandbox{ID: "sb-a"}))
	join("other")
	openBreaker("other")
	require.Equal(t, api.ReasonNoNode, reason())
	join(api.DefaultCell)
	require.Equal(t, api.ReasonNoCapacity, reason())
	openBreaker(api.DefaultCell)
	require.Equal(t, api.ReasonBreakerOpen, reason())
}

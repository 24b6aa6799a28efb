package core

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestMain(m *testing.M) {
	// Defaults that -rapid.seed on the command line still overrides.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var nodeNames = []string{"x", "y", "z"}

// history sends a cell any requests and any reports, true or not, in any order and repeated.
type history struct {
	*cell
	ids     []string
	states  map[string]api.State
	checked int
	reader  *reader
}

func (h *history) anyRef(t *rapid.T) (node string, ref control.Ref) {
	ref = control.Ref{ID: rapid.SampledFrom(append(slices.Clone(h.ids), "unknown")).Draw(t, "sandbox"), Generation: 1}
	if move := h.state.Moves[ref.ID]; move != nil && move.Migration.Node != "" && rapid.Bool().Draw(t, "target") {
		return move.Migration.Node, control.Ref{ID: ref.ID, Generation: move.Migration.Generation}
	}
	if sandbox := h.state.Sandboxes[ref.ID]; sandbox != nil && sandbox.View.State == api.Queued {
		ref = sandbox.ref()
	}
	if sandbox := h.state.Sandboxes[ref.ID]; sandbox != nil && sandbox.View.Node != "" && rapid.IntRange(0, 9).Draw(t, "own node") < 9 {
		return sandbox.View.Node, sandbox.ref()
	}
	return rapid.SampledFrom(nodeNames).Draw(t, "node"), ref
}

func (h *history) anySnapshot(t *rapid.T) string {
	return rapid.SampledFrom(append(slices.Sorted(maps.Keys(h.state.Catalog.Snapshots)), "unknown")).Draw(t, "snapshot")
}

func (h *history) ask(t *rapid.T, verb, data string) {
	before, id := len(h.log), fmt.Sprint(h.sent)
	if rapid.IntRange(0, 5).Draw(t, "repeat") == 5 {
		id = fmt.Sprint(rapid.Uint64Range(0, h.sent).Draw(t, "key"))
	}
	caller := rapid.SampledFrom([]api.Caller{
		tenancy.Operator, {Team: "red", Member: "ann"}, {Team: "red", Member: "ann/bot", Agent: true}, {Team: "blue", Member: "bob"},
	}).Draw(t, "caller")
	for _, id := range h.ids {
		if sandbox := h.state.Sandboxes[id]; sandbox != nil && strings.Contains(data, id) && rapid.IntRange(0, 9).Draw(t, "owner") < 9 {
			caller = api.Caller{Team: sandbox.View.Team, Member: sandbox.View.Member}
		}
	}
	caller.Role = api.RoleMember
	h.requestAs(&caller, cmp.Or(caller.Team, api.DefaultTeam), verb, id, data)
	require.True(t, control.IsFact(h.log[before]) && h.log[before].RequestID == id, "every request is answered")
}

const quotas = `{"organisations":[{"name":"acme","max_cpu":4,"max_disk":"30Gi"}],"teams":[
	{"name":"red","organisation":"acme","max_sandboxes":2,"members":[{"name":"ann","max_memory":"10Gi"},{"name":"ann/bot","max_sandboxes":1}]},
	{"name":"blue","organisation":"acme","weight":2,"budget":1}]}`

func (h *history) raiseBudget() {
	h.requestAs(&tenancy.Operator, api.DefaultTeam, "team", fmt.Sprint("raise-", h.sent), fmt.Sprintf(`{"name":"blue","budget":%d}`, h.sent+2))
}

func (h *history) drain(node string, undo bool) {
	h.requestAs(&tenancy.Operator, api.DefaultTeam, "drain", fmt.Sprint("drain-", h.sent), fmt.Sprintf(`{"node":%q,"force":true,"undo":%t}`, node, undo))
}

func (h *history) actions() map[string]func(*rapid.T) {
	spawn := func(t *rapid.T) {
		h.ask(t, "spawn", rapid.SampledFrom([]string{
			`{}`, `{"command":["x"]}`, `{"cpu":3,"ttl":10}`, `{"memory":"9Gi","command":["x"]}`, `{"isolation":"none"}`, `{"isolation":"vm"}`, `{"cpu":"?"}`,
			`{"restart":"always","max_restarts":2}`, `{"restart":"on-failure","command":["x"]}`,
		}).Draw(t, "data"))
	}
	return map[string]func(*rapid.T){
		"spawn": spawn, "spawn more": spawn,
		"stop, pause or resume": func(t *rapid.T) {
			_, ref := h.anyRef(t)
			h.ask(t, rapid.SampledFrom([]string{"stop", "pause", "resume"}).Draw(t, "verb"), `{"id":"`+ref.ID+`"}`)
		},
		"discard": func(t *rapid.T) {
			_, ref := h.anyRef(t)
			h.ask(t, "stop", `{"discard":true,"id":"`+ref.ID+`"}`)
		},
		"snapshot, fork or restore": func(t *rapid.T) {
			_, ref := h.anyRef(t)
			verb := rapid.SampledFrom([]string{"snapshot", "fork", "restore"}).Draw(t, "verb")
			more := map[string]string{"fork": `,"count":2`, "restore": `,"snapshot":"` + h.anySnapshot(t) + `"`}[verb]
			h.ask(t, verb, `{"id":"`+ref.ID+`"`+more+`}`)
		},
		"run or retry tasks": func(t *rapid.T) {
			_, ref := h.anyRef(t)
			verb := rapid.SampledFrom([]string{"fork", "retry"}).Draw(t, "verb")
			h.ask(t, verb, `{"id":"`+ref.ID+`"`+map[string]string{"fork": `,"command":["x"],"tasks":["a","b"],"retries":1`}[verb]+`}`)
		},
		"use or remove a snapshot": func(t *rapid.T) {
			verb := rapid.SampledFrom([]string{"spawn", "snapshot-rm"}).Draw(t, "verb")
			h.ask(t, verb, fmt.Sprintf(`{%q:%q}`, map[string]string{"spawn": "from", "snapshot-rm": "name"}[verb], h.anySnapshot(t)))
		},
		"let the nodes work": func(t *rapid.T) {
			for _, id := range slices.Sorted(maps.Keys(h.state.Captures)) {
				report := control.SnapshotReport{Snapshot: id, Fetched: true}
				if rapid.IntRange(0, 5).Draw(t, "fault") == 5 {
					report.Error = api.Errorf(api.CodeInternal, "no luck")
				}
				if capture := h.state.Captures[id]; capture != nil {
					observe(h.cell, capture.Node, control.ObservedSnapshot, report)
				}
			}
			for _, id := range h.ids {
				if sandbox := h.state.Sandboxes[id]; sandbox != nil && sandbox.View.State == api.Starting {
					observe(h.cell, sandbox.View.Node, control.ObservedStart, control.StartReport{Ref: sandbox.ref()})
				}
			}
		},
		"migrate": func(t *rapid.T) {
			_, ref := h.anyRef(t)
			h.ask(t, "migrate", `{"force":true,"id":"`+ref.ID+`"}`)
		},
		"fail": func(t *rapid.T) {
			node, ref := h.anyRef(t)
			kind := rapid.SampledFrom([]events.Type[control.EndReport]{control.ObservedExit, control.ObservedEnd}).Draw(t, "kind")
			observe(h.cell, node, kind, control.EndReport{Ref: ref, Reason: api.ReasonStartFailed, Error: api.Errorf(api.CodeUnavailable, "out")})
		},
		"health": func(t *rapid.T) {
			node, ref := h.anyRef(t)
			need := rapid.SampledFrom([]control.Need{control.NeedStart, control.NeedRestart, control.NeedCheckpoint}).Draw(t, "need")
			observe(h.cell, node, control.ObservedProbe, control.ProbeReport{Ref: ref, Failure: "sick"})
			observe(h.cell, control.HealthNode, control.ObservedNeed, control.NeedReport{Ref: ref, Need: need, Since: h.now})
			observe(h.cell, control.HealthNode, control.ObservedLoss, control.LossReport{Node: node})
		},
		"drain": func(t *rapid.T) {
			h.drain(rapid.SampledFrom(nodeNames).Draw(t, "node"), rapid.Bool().Draw(t, "undo"))
		},
		"spend": func(t *rapid.T) {
			budget := h.state.Directory.Teams["blue"].Budget
			h.spend("blue", budget-api.Money(rapid.IntRange(0, 1).Draw(t, "left")), budget)
		},
		"raise the budget": func(*rapid.T) { h.raiseBudget() },
		"join": func(t *rapid.T) {
			name := rapid.SampledFrom(nodeNames).Draw(t, "node")
			inventory := control.Inventory{Node: testNode(name, 3, map[string]api.Isolation{"x": api.IsolationProcess, "y": api.IsolationNone, "z": api.IsolationProcess}[name])}
			inventory.Node.Capabilities.Snapshots = name != "y"
			for range rapid.IntRange(0, 3).Draw(t, "held") {
				_, ref := h.anyRef(t)
				inventory.Sandboxes = append(inventory.Sandboxes, ref)
			}
			observe(h.cell, name, control.ObservedInventory, inventory)
		},
		"start": func(t *rapid.T) {
			node, ref := h.anyRef(t)
			observe(h.cell, node, control.ObservedStart, control.StartReport{Ref: ref})
		},
		"exit or end": func(t *rapid.T) {
			node, ref := h.anyRef(t)
			kind := rapid.SampledFrom([]events.Type[control.EndReport]{control.ObservedExit, control.ObservedEnd}).Draw(t, "kind")
			observe(h.cell, node, kind, control.EndReport{Ref: ref, Reason: api.ReasonFinished})
		},
		"presence": func(t *rapid.T) {
			h.commit(h.state.Presence(h.now, rapid.SampledFrom(nodeNames).Draw(t, "node"), rapid.SampledFrom([]time.Time{{}, h.now}).Draw(t, "silent since"), ""))
		},
		"wait": func(t *rapid.T) {
			h.wait(rapid.SampledFrom([]time.Duration{-time.Minute, time.Second, 5 * time.Minute, 13 * time.Hour}).Draw(t, "time"))
		},
		"checkpoint": func(*rapid.T) { h.state = h.reloaded() },
		"":           h.check,
	}
}

var progress = map[api.State]int{api.Queued: 1, api.Starting: 2, api.Running: 3, api.Paused: 3, api.Stopping: 4, api.Stopped: 5, api.Failed: 5}

func (h *history) check(t *rapid.T) {
	for ; h.checked < len(h.log); h.checked++ {
		event := h.log[h.checked]
		if h.checked > 0 {
			require.False(t, event.Time.Before(h.log[h.checked-1].Time), "logged time runs forwards")
		}
		sandbox, ok := events.SandboxOf(event)
		if !ok || !strings.HasSuffix(events.ShortName(event.Type), "."+string(sandbox.State)) {
			continue
		}
		generation := fmt.Sprint(sandbox.ID, "/", sandbox.Generation)
		if sandbox.State == api.Paused {
			require.Equal(t, progress[api.Running], progress[h.states[generation]], "only what runs is paused")
		} else {
			require.Greater(t, progress[sandbox.State], progress[h.states[generation]], "state moves forwards")
		}
		if h.states[generation] = sandbox.State; sandbox.State == api.Queued && sandbox.Generation == 1 {
			h.ids = append(h.ids, sandbox.ID)
		}
		if sandbox.State.Ended() && sandbox.IsJob() {
			require.Equal(t, events.SandboxFinished.Name, h.log[h.checked+1].Type, "a job ends in finished")
		}
		if sandbox.Team != api.DefaultTeam {
			require.True(t, sandbox.Isolation.AtLeast(api.IsolationProcess), "the team's floor holds")
		}
	}
	h.reader.requireAgreement(h.cell)
	held := map[api.Scope]tenancy.Use{}
	for _, sandbox := range h.state.Sandboxes {
		view := &sandbox.View
		require.Equal(t, view.IsMigrating(), h.state.Moves[view.ID] != nil)
		require.Equal(t, view.HasFailed(), view.Failed)
		if earlier := h.state.Sandboxes[view.RetryOf]; earlier != nil {
			require.True(t, earlier.View.Failed && earlier.View.RetriedAs == view.ID, "only a failure is retried, and only once")
		}
		require.False(t, view.IsJob() && !view.Restart.Restarts() && view.Restarts > 0, "a job runs again only if it may")
		for _, scope := range view.Scopes() {
			require.False(t, view.State == api.Running && h.state.Directory.Exhausted(scope, h.state.Now), "nothing runs on a spent budget")
			if view.Node != "" && !view.State.Ended() {
				held[scope] = held[scope].Plus(1, view.Resources)
			}
		}
	}
	require.Equal(t, held, h.state.used, "no quota is leaked")
	for id, snapshot := range h.state.Catalog.Snapshots {
		require.Equal(t, snapshot.State == api.Pending, h.state.Captures[id] != nil)
		require.Equal(t, snapshot.State != api.Broken, h.state.Origins[id].Request != nil, "a snapshot can be started from")
	}
	for scope, use := range held {
		field, _ := use.Over(h.state.Directory.Caps(scope))
		require.Empty(t, field, "the quota of %s holds", scope)
	}
	for _, node := range h.state.Nodes {
		require.NotZero(t, node.Capacity, "node %q has joined", node.Name)
		var used api.Capacity
		for _, sandbox := range h.state.Sandboxes {
			move := cmp.Or(h.state.Moves[sandbox.View.ID], &control.Move{})
			if view := sandbox.View; (view.Node == node.Name && !view.State.Ended()) || move.Migration.Node == node.Name {
				used = api.Capacity{Sandboxes: used.Sandboxes + 1, CPU: used.CPU + view.Resources.CPU, Memory: used.Memory + view.Resources.Memory}
			}
		}
		require.Equal(t, used, node.Used, "no slot is leaked")
		require.True(t, used.Sandboxes <= node.Capacity.Sandboxes && used.CPU <= node.Capacity.CPU && used.Memory <= node.Capacity.Memory)
	}
}

func TestRandomHistories(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := &history{cell: newCell(t), states: map[string]api.State{}, reader: newReader()}
		h.apply(quotas)
		observe(h.cell, "x", control.ObservedInventory, control.Inventory{Node: keeperNode("x", 3)})
		observe(h.cell, "z", control.ObservedInventory, control.Inventory{Node: keeperNode("z", 3)})
		actions := h.actions()
		t.Repeat(actions)
		t.Repeat(actions)

		replayed, ids := Restore(nil), map[string]bool{}
		for _, event := range h.log {
			require.NoError(t, replayed.Apply(event))
			require.False(t, ids[event.ID], "ids are unique")
			ids[event.ID] = true
		}
		require.JSONEq(t, string(h.encode(h.state)), string(h.encode(replayed)), "the log rebuilds the state")

		// With nodes that answer and sandboxes that end, no request stays behind in the queue.
		h.raiseBudget()
		for _, name := range nodeNames {
			h.drain(name, true)
			observe(h.cell, name, control.ObservedInventory, control.Inventory{Node: keeperNode(name, 3)})
		}
		h.now = h.state.Now
		h.wait(breakerCooldown)
		for range 2*len(h.ids) + 1 {
			for _, id := range slices.Sorted(maps.Keys(h.state.Sandboxes)) {
				if sandbox := h.state.Sandboxes[id]; sandbox != nil {
					observe(h.cell, control.HealthNode, control.ObservedNeed, control.NeedReport{Ref: sandbox.ref(), Need: control.NeedStart})
					observe(h.cell, sandbox.View.Node, control.ObservedEnd, control.EndReport{Ref: sandbox.ref()})
				}
			}
		}
		require.Empty(t, h.state.queues)
		require.Empty(t, h.state.Captures)
		require.Empty(t, h.state.Moves)
	})
}

func TestTheLargestJobFitsALogEntry(t *testing.T) {
	c := newCell(t)
	observe(c, "x", control.ObservedInventory, control.Inventory{Node: testNode("x", 1, api.IsolationProcess)})
	argument := `"` + strings.Repeat("<", int(api.MaxRequestSize)/2-200) + `"`
	c.request(api.DefaultTeam, "spawn", "big", `{"command":[`+argument+`,`+argument+`]}`)
	tail := strings.Repeat("\x01", int(api.TailSize))
	ref := control.Ref{ID: c.log[1].Subject, Generation: 1}
	observe(c, "x", control.ObservedEnd, control.EndReport{Ref: ref, Result: &api.JobResult{Stdout: tail, Stderr: tail}})
	require.Equal(t, events.SandboxFinished.Name, c.log[len(c.log)-1].Type)

	// JSON writes this character at twice its size.
	argument = `"` + strings.Repeat("\u2028", 40_000) + `"`
	c.request(api.DefaultTeam, "spawn", "bigger", `{"command":[`+argument+`,`+argument+`]}`)
	rejection, err := events.RequestRejected.Data(c.log[len(c.log)-2])
	require.NoError(t, err)
	require.Equal(t, api.CodeTooLarge, rejection.Code)
}

func TestAFullQueueInvitesARetry(t *testing.T) {
	c := newCell(t)
	for number := range MaxQueued + 1 {
		c.request(api.DefaultTeam, "spawn", fmt.Sprint(number), `{}`)
	}
	rejection, err := events.RequestRejected.Data(c.log[len(c.log)-1])
	require.NoError(t, err)
	require.Equal(t, api.CodeExhausted, rejection.Code)
	require.True(t, rejection.Retryable)

	observe(c, "x", control.ObservedInventory, control.Inventory{Node: testNode("x", 1, api.IsolationProcess)})
	before := len(c.log)
	c.request(api.DefaultTeam, "spawn", fmt.Sprint(MaxQueued), `{}`)
	require.Equal(t, events.SandboxQueued.Name, c.log[before].Type)
}

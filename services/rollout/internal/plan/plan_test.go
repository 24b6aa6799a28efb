package plan

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

type fleet struct {
	*testing.T
	state   *State
	now     time.Time
	rollout api.Rollout
	spawned int
}

func newFleet(t *testing.T) *fleet {
	return &fleet{T: t, state: New(), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
}

func tell[T any](f *fleet, kind events.Type[T], subject string, data T) {
	f.now = f.now.Add(time.Millisecond)
	require.NoError(f, f.state.Apply(kind.New(events.Meta{Subject: subject, Time: f.now}, data)))
}

func (f *fleet) begin(percent int, wanted api.NewRollout) {
	f.now = f.now.Add(time.Second)
	wanted.From, wanted.To = "old", "new"
	f.rollout = api.Rollout{ID: "ro-1", NewRollout: wanted.WithDefaults(), CreatedAt: f.now}
	f.change(api.RolloutRunning, percent)
}

func (f *fleet) change(state api.RolloutState, percent int) {
	f.rollout.State, f.rollout.Percent, f.rollout.StageAt, f.rollout.Revision = state, percent, f.now, f.rollout.Revision+1
	tell(f, events.RolloutChanged, f.rollout.ID, f.rollout)
}

func (f *fleet) assignment(backend string, request api.Spawn) api.Sandbox {
	f.spawned++
	view := api.Sandbox{ID: fmt.Sprintf("sb-%04d", f.spawned), Team: "red", Generation: 1, State: api.Queued, Command: request.Command}
	tell(f, events.SandboxQueued, view.ID, events.Admission{Sandbox: view, Request: request})
	view.State, view.Backend, view.Node = api.Starting, backend, backend
	tell(f, events.SandboxStarting, view.ID, view)
	return view
}

func (f *fleet) run(backend string, request api.Spawn, taking time.Duration) api.Sandbox {
	view := f.assignment(backend, request)
	f.now, view.State = f.now.Add(taking), api.Running
	tell(f, events.SandboxRunning, view.ID, view)
	return view
}

func (f *fleet) fail(backend string, fault *api.Error) {
	view := f.assignment(backend, api.Spawn{})
	view.State, view.Error = api.Failed, fault
	tell(f, events.SandboxFailed, view.ID, view)
}

// due also shows that a checkpoint loses nothing.
func (f *fleet) due() (moves []Move, report control.StageReport) {
	encoded, err := json.Marshal(f.state)
	require.NoError(f, err)
	f.state = nil
	require.NoError(f, json.Unmarshal(encoded, &f.state))
	moves, stages := f.state.Due(f.now)
	if len(stages) > 0 {
		report = stages[0]
	}
	return moves, report
}

func (f *fleet) report() control.StageReport {
	_, report := f.due()
	return report
}

func TestGatesNeedTheirSampleAndAStageItsHold(t *testing.T) {
	f := newFleet(t)
	f.begin(1, api.NewRollout{MinSample: 100})
	f.fail("new", api.Errorf(api.CodeUnavailable, "out"))
	f.fail("new", api.Errorf(api.CodeRepository, "the request's own fault"))
	f.fail("old", api.Errorf(api.CodeUnavailable, "not the canary's"))
	assert.Equal(t, api.RolloutProgress{Starts: 1, Errors: 1, Waiting: "a sample of 100 starts"}, f.report().Progress)
	for range 99 {
		f.run("new", api.Spawn{}, time.Second)
	}
	assert.Contains(t, f.report().Progress.Waiting, "the hold")
	f.now = f.now.Add(15 * time.Minute)
	assert.Equal(t, control.StagePassed, f.report().Verdict)

	f.fail("new", api.Errorf(api.CodeUnavailable, "out"))
	assert.Equal(t, "the error gate failed at 1%: 2 errors in 101 starts, and 1% are allowed", f.report().Reason)
	f.change(api.RolloutRunning, 5)
	assert.Zero(t, f.report().Progress.Starts, "each stage has a sample of its own")
}

func TestTheLatencyGateIsAtP95(t *testing.T) {
	f := newFleet(t)
	f.begin(1, api.NewRollout{})
	for range 19 {
		f.run("new", api.Spawn{}, time.Second)
	}
	f.run("new", api.Spawn{}, 11*time.Second)
	assert.Empty(t, f.report().Verdict)
	f.run("new", api.Spawn{}, 11*time.Second)
	assert.Equal(t, control.StageFailed, f.report().Verdict)
}

func TestExitCodesCountOnlyIfAskedFor(t *testing.T) {
	for counts, errors := range map[bool]int{false: 0, true: 1} {
		f := newFleet(t)
		f.begin(1, api.NewRollout{CountExits: counts})
		job := f.run("new", api.Spawn{Command: []string{"false"}}, 0)
		job.State, job.JobResult = api.Stopped, &api.JobResult{ExitCode: 1}
		tell(f, events.SandboxStopped, job.ID, job)
		assert.Equal(t, errors, f.report().Progress.Errors)
	}
}

func TestTheShareOfAgentsGrowsAndNoneGoesBack(t *testing.T) {
	shifted := map[int]bool{}
	for _, percent := range []int{1, 5, 25, 100} {
		rollout := api.Rollout{ID: "ro-1", NewRollout: api.NewRollout{From: "old", To: "new"}, Percent: percent}
		for agent := range 10_000 {
			if rollout.SideOf(fmt.Sprint(agent)) == "new" {
				shifted[agent] = true
			} else {
				require.False(t, shifted[agent])
			}
		}
		assert.InEpsilon(t, 100*percent, len(shifted), 0.25)
	}
}

func TestMovesComeAFewAtATimeAndSpareJobsAndThePinned(t *testing.T) {
	f := newFleet(t)
	f.run("old", api.Spawn{Backend: "old"}, 0)
	f.run("old", api.Spawn{Command: []string{"job"}}, 0)
	var views []api.Sandbox
	for range 20 {
		views = append(views, f.run("old", api.Spawn{}, 0))
	}
	f.begin(100, api.NewRollout{})
	moves, report := f.due()
	require.Len(t, moves, movesAtOnce)
	assert.Equal(t, []any{views[0].ID, "new", 20}, []any{moves[0].ID, moves[0].Wanted.To, report.Progress.Moving})

	for index, migration := range []api.Migration{
		{State: api.Pending}, {State: api.Broken, Error: api.Errorf(api.CodeUnsupported, "never")}, {State: api.Broken, Error: api.Errorf(api.CodeTimeout, "busy")},
	} {
		migration.By, migration.EndedAt, migration.Generation = moves[0].By, f.now, 2
		views[index].Migration = &migration
		tell(f, events.SandboxMigrating, views[index].ID, views[index])
	}
	moves, report = f.due()
	assert.Len(t, moves, movesAtOnce-1)
	assert.Equal(t, []any{views[3].ID, 19, 1}, []any{moves[0].ID, report.Progress.Moving, report.Progress.Stuck})

	f.change(api.RolloutPaused, 100)
	moves, _ = f.due()
	assert.Empty(t, moves)
}

func TestARollbackBringsBackOnlyWhatWasShiftedAndEndsCommandsInTime(t *testing.T) {
	f := newFleet(t)
	f.run("new", api.Spawn{}, 0)
	f.begin(100, api.NewRollout{})
	shifted := f.run("new", api.Spawn{}, 0)
	f.change(api.RolloutRollingBack, 0)
	for _, forced := range []bool{false, true} {
		moves, report := f.due()
		require.Len(t, moves, 1)
		assert.Equal(t, []any{shifted.ID, "old", forced}, []any{moves[0].ID, moves[0].Wanted.To, moves[0].Wanted.Force})
		assert.Empty(t, report.Verdict)
		f.now = f.now.Add(forceAfter)
	}
	shifted.Generation, shifted.Backend = 2, "old"
	tell(f, events.SandboxStarting, shifted.ID, shifted)
	assert.Equal(t, control.AllBack, f.report().Verdict)
}

func TestADrainMovesOnlyItsNodesSandboxesUntilItIsUndone(t *testing.T) {
	f := newFleet(t)
	leaving := f.run("old", api.Spawn{}, 0)
	f.run("old", api.Spawn{Command: []string{"job"}}, 0)
	f.run("new", api.Spawn{}, 0)
	tell(f, events.DrainChanged, "old", api.Draining{Drain: api.Drain{Node: "old"}, Since: f.now})
	moves, _ := f.due()
	require.Len(t, moves, 1)
	assert.Equal(t, leaving.ID, moves[0].ID)

	tell(f, events.DrainChanged, "old", api.Draining{Drain: api.Drain{Node: "old", Undo: true}})
	moves, _ = f.due()
	assert.Empty(t, moves)
}

func TestARolloutOfATemplateMovesOnlyItsOwnVersions(t *testing.T) {
	f := newFleet(t)
	with := func(template string) api.Sandbox {
		view := f.assignment("any", api.Spawn{})
		view.Template = template
		tell(f, events.SandboxStarting, view.ID, view)
		view.State = api.Running
		tell(f, events.SandboxRunning, view.ID, view)
		return view
	}
	view := with("py:old")
	with("go:old")
	f.begin(100, api.NewRollout{Template: "py", MinSample: 1})
	with("py:new")
	f.now = f.now.Add(time.Hour)
	moves, report := f.due()
	require.Len(t, moves, 1)
	assert.Equal(t, view.ID, moves[0].ID)
	assert.Equal(t, api.Migrate{Template: "py:new", Timeout: attemptTimeout}, moves[0].Wanted)
	assert.Equal(t, "sandboxes to move", report.Progress.Waiting)

	view.Migration = &api.Migration{State: api.Broken, Node: "any", Template: "py:new", Error: api.Errorf(api.CodeInternal, "no luck")}
	tell(f, events.SandboxStayed, view.ID, view)
	assert.Equal(t, control.StageFailed, f.report().Verdict, "the new version failed to start it")
}

func TestErrorsAreCountedOnceAndOnlyAgainstTheTarget(t *testing.T) {
	f := newFleet(t)
	f.begin(1, api.NewRollout{MinSample: 100})
	sick := f.run("new", api.Spawn{}, 0)
	tell(f, events.SandboxUnhealthy, sick.ID, sick)
	assert.Equal(t, 1, f.report().Progress.Errors)

	crashed := f.run("new", api.Spawn{}, 0)
	crashed.State, crashed.Generation = api.Queued, 2
	crashed.Previous = &api.Ending{Generation: 1, Error: api.Errorf(api.CodeUnavailable, "gone")}
	tell(f, events.SandboxQueued, crashed.ID, events.Admission{Sandbox: crashed})
	assert.Equal(t, 2, f.report().Progress.Errors)

	stayed := f.run("old", api.Spawn{}, 0)
	stayed.Migration = &api.Migration{State: api.Broken, To: "new", Error: api.Errorf(api.CodeTimeout, "its commands did not end")}
	tell(f, events.SandboxStayed, stayed.ID, stayed)
	assert.Equal(t, 2, f.report().Progress.Errors, "the target was never tried")

	build := api.Sandbox{ID: "sb-build", State: api.Starting, Backend: "new"}
	tell(f, events.SandboxQueued, build.ID, events.Admission{Sandbox: build, Provision: events.Provision{Recipe: &api.Recipe{}}})
	tell(f, events.SandboxStarting, build.ID, build)
	build.Error = api.Errorf(api.CodeInternal, "no luck")
	tell(f, events.SandboxFailed, build.ID, build)
	assert.Equal(t, 2, f.report().Progress.Errors, "a template's build is no agent's sandbox")
}

func TestAMovesLatencyCountsFromItsLastStep(t *testing.T) {
	f := newFleet(t)
	view := f.run("old", api.Spawn{}, 0)
	f.begin(100, api.NewRollout{})
	f.now = f.now.Add(time.Hour)
	tell(f, control.MoveChanged, view.ID, control.Move{})
	view.Backend, view.Migration = "new", &api.Migration{State: api.Pending}
	tell(f, events.SandboxStarting, view.ID, view)
	tell(f, events.SandboxRunning, view.ID, view)
	progress := f.report().Progress
	assert.Equal(t, 1, progress.Starts)
	assert.Zero(t, progress.Slow)
}

func TestARolloutThatWaitsOrHasEndedAsksForNothing(t *testing.T) {
	f := newFleet(t)
	f.begin(1, api.NewRollout{})
	f.change(api.RolloutAwaitingApproval, 1)
	assert.Equal(t, "`godel rollout promote`", f.report().Progress.Waiting)

	f.run("old", api.Spawn{}, 0)
	f.change(api.RolloutDone, 100)
	moves, report := f.due()
	assert.Empty(t, moves)
	assert.Zero(t, report)
	tell(f, events.RolloutRemoved, f.rollout.ID, f.rollout)
	assert.Empty(t, f.state.Stats)
}

package policy

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// story is one sandbox's log. The state goes through a checkpoint after each event.
type story struct {
	*testing.T
	state State
	now   time.Time
	view  api.Sandbox
}

func newStory(t *testing.T, restart api.RestartPolicy) *story {
	s := &story{T: t, state: Restore(nil), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
	s.view = api.Sandbox{ID: "sb-1", Generation: 1, State: api.Queued, Restart: restart, CheckpointInterval: api.Duration(time.Hour)}
	tell(s, events.SandboxQueued, s.view.ID, events.Admission{Sandbox: s.view})
	s.run()
	return s
}

func tell[T any](s *story, kind events.Type[T], subject string, data T) {
	require.NoError(s, s.state.Apply(kind.New(events.Meta{Subject: subject, Time: s.now}, data)))
	encoded, err := json.Marshal(s.state)
	require.NoError(s, err)
	var stored *State
	require.NoError(s, json.Unmarshal(encoded, &stored))
	s.state = Restore(stored)
}

func (s *story) run() {
	s.view.State, s.view.Reason, s.view.Node, s.view.StartedAt = api.Running, "", "n", s.now
	tell(s, events.SandboxRunning, s.view.ID, s.view)
}

// crash returns the back-off, and lets the sandbox run again.
func (s *story) crash() time.Duration {
	s.view.State, s.view.Reason, s.view.Node, s.view.StartedAt = api.Queued, api.ReasonAwaitsRestart, "", time.Time{}
	s.view.Generation++
	tell(s, events.SandboxQueued, s.view.ID, events.Admission{Sandbox: s.view})
	began := s.now
	for s.need() != control.NeedStart {
		s.now = s.now.Add(time.Second)
	}
	s.run()
	return s.now.Sub(began)
}

func (s *story) need() control.Need {
	for _, due := range s.state.Due(s.now) {
		require.Equal(s, control.Ref{ID: s.view.ID, Generation: s.view.Generation}, due.Ref)
		return due.Need
	}
	return ""
}

func TestTheBackOffDoublesToFiveMinutesAndAStableRunResetsIt(t *testing.T) {
	s := newStory(t, api.RestartAlways)
	for _, seconds := range []time.Duration{1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300} {
		assert.Equal(t, seconds*time.Second, s.crash())
	}
	s.now = s.now.Add(stableTime)
	assert.Equal(t, time.Second, s.crash())
}

func TestOnlyAPolicyRestartsWhatIsUnhealthy(t *testing.T) {
	for restart, need := range map[api.RestartPolicy]control.Need{api.RestartOnFailure: control.NeedRestart, api.RestartNever: ""} {
		s := newStory(t, restart)
		assert.Empty(t, s.need())
		s.view.Health = api.Unhealthy
		tell(s, events.SandboxUnhealthy, s.view.ID, s.view)
		assert.Equal(t, need, s.need())
	}
}

func TestCheckpointsAreDueOnlyWhileTheyCanBeTaken(t *testing.T) {
	s := newStory(t, api.RestartNever)
	s.now = s.now.Add(time.Hour)
	assert.Equal(t, control.NeedCheckpoint, s.need())

	tell(s, control.NodeChanged, "n", api.Node{Name: "n", Silent: true})
	assert.Empty(t, s.need())
	tell(s, control.NodeJoined, "n", control.Inventory{})
	assert.Equal(t, control.NeedCheckpoint, s.need())

	snapshot := api.Snapshot{ID: "sn-1", State: api.Pending, Occasion: api.ForCheckpoint, CreatedAt: s.now}
	tell(s, events.SnapshotRequested, s.view.ID, snapshot)
	s.now = s.now.Add(2 * time.Hour)
	assert.Empty(t, s.need(), "the last is still being taken")
	snapshot.State = api.Broken
	tell(s, events.SnapshotFailed, s.view.ID, snapshot)
	assert.Equal(t, control.NeedCheckpoint, s.need())

	s.view.State = api.Paused
	tell(s, events.SandboxPaused, s.view.ID, s.view)
	assert.Empty(t, s.need())
	s.view.State = api.Stopped
	tell(s, events.SandboxStopped, s.view.ID, s.view)
	assert.Empty(t, s.state.Sandboxes)
}

func TestNeedsComeInOrderOnceTheirNodeIsHeardAgain(t *testing.T) {
	s := newStory(t, api.RestartNever)
	s.view.ID, s.view.State = "sb-0", api.Queued
	tell(s, events.SandboxQueued, s.view.ID, events.Admission{Sandbox: s.view})
	s.run()
	s.view.ID = "sb-never-queued"
	s.run()
	s.now = s.now.Add(time.Hour)
	tell(s, control.NodeChanged, "n", api.Node{Name: "n", Silent: true})
	assert.Empty(t, s.state.Due(s.now))

	tell(s, control.NodeChanged, "n", api.Node{Name: "n"})
	due := s.state.Due(s.now)
	require.Len(t, due, 2)
	assert.Equal(t, []string{"sb-0", "sb-1"}, []string{due[0].ID, due[1].ID})
}

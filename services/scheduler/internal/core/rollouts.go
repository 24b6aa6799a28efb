package core

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func emitRollout(s *step, kind events.Type[api.Rollout], rollout api.Rollout, cause api.Cause) {
	emit(s, kind, events.Meta{Subject: rollout.ID, Team: cmp.Or(rollout.Team, api.DefaultTeam), Cause: cause}, rollout)
}

// rolloutRequested replaces one of the same team and kind that has ended.
func (s *step) rolloutRequested(request asked) (string, error) {
	var wanted api.NewRollout
	if err := decode(request, &wanted); err != nil {
		return "", err
	}
	if team, known := s.Directory.Teams[wanted.Team]; wanted.Team != "" && !known {
		return "", api.FieldErrorf(api.CodeNotFound, "team", "there is no team %q", wanted.Team)
	} else if wanted.Template == "" && (!team.MayUse(wanted.From) || !team.MayUse(wanted.To)) {
		return "", api.FieldErrorf(api.CodeForbidden, "to", "the team may use only %s; add both ends to its backends first", strings.Join(team.Backends, ", "))
	} else if wanted.Template == "" && wanted.BelowFloor == "" && s.isBelow(wanted.To, team.Isolation) {
		return "", api.FieldErrorf(api.CodeForbidden, "to", "%s is below the team's isolation floor, %s; override that with --below-floor REASON", wanted.To, team.Isolation)
	}
	var replaced []api.Rollout
	for _, id := range slices.Sorted(maps.Keys(s.Directory.Rollouts)) {
		switch other := s.Directory.Rollouts[id]; {
		case other.Team != wanted.Team || other.Template != wanted.Template:
		case other.State.Ended():
			replaced = append(replaced, other)
		default:
			return "", api.Errorf(api.CodeConflict, "rollout %s of the same sandboxes is %s; finish it, or roll it back", id, other.State)
		}
	}
	rollout := api.Rollout{ID: "ro-" + eventwire.DeriveID(s.Applied, s.now.UnixNano())[:8], NewRollout: wanted.WithDefaults(), CreatedAt: s.now}
	emitRollout(s, events.RolloutStarted, s.atStage(rollout, 0, ""), request.cause)
	for _, other := range replaced {
		emitRollout(s, events.RolloutRemoved, other, request.cause)
	}
	return "", nil
}

// atStage is done at the stage after the last.
func (s *step) atStage(rollout api.Rollout, stage int, reason string) api.Rollout {
	if stage == len(rollout.Stages) {
		return inState(rollout, api.RolloutDone, reason)
	}
	rollout.Stage, rollout.Percent, rollout.StageAt = stage, rollout.Stages[stage], s.now
	rollout.Progress = api.RolloutProgress{Shifted: rollout.Progress.Shifted}
	return inState(rollout, api.RolloutRunning, reason)
}

func (s *step) goingBack(rollout api.Rollout, reason string) api.Rollout {
	rollout.Percent, rollout.StageAt = 0, s.now
	return inState(rollout, api.RolloutRollingBack, reason)
}

func inState(rollout api.Rollout, state api.RolloutState, reason string) api.Rollout {
	rollout.State, rollout.Reason, rollout.Revision, rollout.Progress.Waiting = state, reason, rollout.Revision+1, ""
	return rollout
}

func (s *step) steerRequested(request asked) (string, error) {
	var steer api.Steer
	if err := decode(request, &steer); err != nil {
		return "", err
	}
	id := cmp.Or(steer.ID, request.Event.Subject)
	rollout, found := s.Directory.Rollouts[id]
	if !found {
		return "", api.FieldErrorf(api.CodeNotFound, "id", "there is no rollout %.80q; `godel rollout status` lists them", id)
	}
	kind, by := events.RolloutChanged, " by "+request.caller.Member
	switch state := rollout.State; {
	case steer.Action == api.SteerRemove:
		kind = events.RolloutRemoved
	case steer.Action == api.SteerRollback:
		rollout.Force, rollout.BelowFloor = steer.Force, cmp.Or(steer.BelowFloor, rollout.BelowFloor)
		rollout = s.goingBack(rollout, "rolled back"+by)
	case state.Ended() || state.GoesBack():
		return "", api.Errorf(api.CodeConflict, "rollout %s is %s", id, state)
	case steer.Action == api.SteerPause:
		rollout = inState(rollout, api.RolloutPaused, "paused"+by)
	case steer.Action == api.SteerResume:
		rollout = inState(rollout, api.RolloutRunning, "resumed"+by)
	default:
		rollout = s.atStage(rollout, rollout.Stage+1, "promoted"+by)
	}
	emitRollout(s, kind, rollout, request.cause)
	return "", nil
}

func (s *step) judged(report control.StageReport) {
	rollout, found := s.Directory.Rollouts[report.Rollout]
	if !found || rollout.Revision != report.Revision || (report.Verdict == "" && rollout.Progress == report.Progress) {
		return
	}
	kind := events.RolloutChanged
	switch rollout.Progress = report.Progress; {
	case report.Verdict == control.StageFailed:
		rollout = s.goingBack(rollout, report.Reason)
	case report.Verdict == control.AllBack:
		rollout = inState(rollout, api.RolloutRolledBack, rollout.Reason)
	case report.Verdict == control.StagePassed && rollout.Manual && rollout.Percent < 100:
		rollout = inState(rollout, api.RolloutAwaitingApproval, report.Reason)
	case report.Verdict == control.StagePassed:
		rollout = s.atStage(rollout, rollout.Stage+1, report.Reason)
	default:
		kind = events.RolloutProgressed
	}
	emitRollout(s, kind, rollout, api.Cause{})
}

// steerTemplate gives a spawn the version that a rollout has for its agent. One that has ended gives way
// to a version that is built later.
func (s *step) steerTemplate(team, agent string, spawn *api.Spawn) {
	rollout, found := s.Directory.RolloutOf(team, spawn.Template)
	if !found || spawn.Template == "" {
		return
	}
	shelf := s.Catalog.Of(team)
	latest, _ := shelf.Template(spawn.Template)
	if version := strconv.Itoa(latest.Version); rollout.State.Ended() && version != rollout.From && version != rollout.To {
		return
	}
	for _, version := range []string{rollout.SideOf(agent), rollout.From} {
		if template, err := shelf.Template(rollout.Template + ":" + version); err == nil && template.State == api.Ready {
			spawn.Template = template.Ref()
			return
		}
	}
}

// steerBackend gives a sandbox the backend that a rollout has for its agent, if it would have gone to
// either end. The floor gives way only if the request itself asked for less.
func (s *step) steerBackend(sandbox *Sandbox, asked api.Isolation) *api.Override {
	view, spawn := &sandbox.View, sandbox.Request
	rollout, found := s.Directory.RolloutOf(view.Team, "")
	if !found || spawn.Backend != "" || spawn.Isolation == api.IsolationNone {
		return nil
	}
	if first := s.firstChoice(sandbox); first != nil && first.Backend != rollout.From && first.Backend != rollout.To {
		return nil
	}
	sandbox.Attempts.Prefer = rollout.SideOf(view.Agent())
	if rollout.BelowFloor == "" || asked == api.IsolationVM || !s.isBelow(sandbox.Attempts.Prefer, spawn.Isolation) {
		return nil
	}
	override := &api.Override{Sandbox: view.ID, Floor: spawn.Isolation, Isolation: api.IsolationProcess, Reason: rollout.BelowFloor, Rollout: rollout.ID}
	spawn.Isolation = override.Isolation
	return override
}

// drainRequested takes any name, since the node may be another cell's.
func (s *step) drainRequested(request asked) (string, error) {
	var drain api.Drain
	if err := decode(request, &drain); err != nil {
		return "", err
	}
	emit(s, events.DrainChanged, events.Meta{Subject: drain.Node, Team: api.DefaultTeam, Cause: request.cause}, api.Draining{Drain: drain, Since: s.now})
	return "", nil
}

package admin

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// startRollout replaces one of the same team and kind that has ended.
func (h Handler) startRollout(request decision.Request) error {
	var wanted api.NewRollout
	if err := request.Decode(&wanted); err != nil {
		return err
	}
	switch team, known := h.Directory.Teams[wanted.Team]; {
	case wanted.Team != "" && !known:
		return api.FieldErrorf(api.CodeNotFound, "team", "there is no team %q", wanted.Team)
	case wanted.Template == "" && (!team.MayUse(wanted.From) || !team.MayUse(wanted.To)):
		return api.FieldErrorf(api.CodeForbidden, "to", "the team may use only %s; add both ends to its backends first", strings.Join(team.Backends, ", "))
	case wanted.Template == "" && wanted.BelowFloor == "" && h.Cluster.IsBelowFloor(wanted.To, team.Isolation):
		return api.FieldErrorf(api.CodeForbidden, "to", "%s is below the team's isolation floor, %s; override that with --below-floor REASON", wanted.To, team.Isolation)
	}
	var replaced []api.Rollout
	for _, id := range slices.Sorted(maps.Keys(h.Directory.Rollouts)) {
		switch other := h.Directory.Rollouts[id]; {
		case other.Team != wanted.Team || other.Template != wanted.Template:
		case other.State.Ended():
			replaced = append(replaced, other)
		default:
			return api.Errorf(api.CodeConflict, "rollout %s of the same sandboxes is %s; finish it, or roll it back", id, other.State)
		}
	}
	rollout := api.Rollout{ID: "ro-" + eventwire.DeriveID(h.Applied, h.Now.UnixNano())[:8], NewRollout: wanted.WithDefaults(), CreatedAt: h.Now}
	h.emitRollout(events.RolloutStarted, h.atStage(rollout, 0, ""), request.Cause)
	for _, other := range replaced {
		h.emitRollout(events.RolloutRemoved, other, request.Cause)
	}
	return nil
}

func (h Handler) steerRollout(request decision.Request) error {
	var steer api.Steer
	if err := request.Decode(&steer); err != nil {
		return err
	}
	id := cmp.Or(steer.ID, request.Event.Subject)
	rollout, found := h.Directory.Rollouts[id]
	if !found {
		return api.FieldErrorf(api.CodeNotFound, "id", "there is no rollout %.80q; `godel rollout status` lists them", id)
	}
	kind, by := events.RolloutChanged, " by "+request.Actor.Member
	switch state := rollout.State; {
	case steer.Action == api.SteerRemove:
		kind = events.RolloutRemoved
	case steer.Action == api.SteerRollback:
		rollout.Force, rollout.BelowFloor = steer.Force, cmp.Or(steer.BelowFloor, rollout.BelowFloor)
		rollout = h.rollingBack(rollout, "rolled back"+by)
	case state.Ended() || state.GoesBack():
		return api.Errorf(api.CodeConflict, "rollout %s is %s", id, state)
	case steer.Action == api.SteerPause:
		rollout = inState(rollout, api.RolloutPaused, "paused"+by)
	case steer.Action == api.SteerResume:
		rollout = inState(rollout, api.RolloutRunning, "resumed"+by)
	default:
		rollout = h.atStage(rollout, rollout.Stage+1, "promoted"+by)
	}
	h.emitRollout(kind, rollout, request.Cause)
	return nil
}

// OnStageJudged moves a rollout on as the rollout service's report about its stage says.
func (h Handler) OnStageJudged(report control.StageReport) {
	rollout, found := h.Directory.Rollouts[report.Rollout]
	if !found || rollout.Revision != report.Revision || (report.Verdict == "" && rollout.Progress == report.Progress) {
		return
	}
	kind := events.RolloutChanged
	switch rollout.Progress = report.Progress; {
	case report.Verdict == control.StageFailed:
		rollout = h.rollingBack(rollout, report.Reason)
	case report.Verdict == control.AllBack:
		rollout = inState(rollout, api.RolloutRolledBack, rollout.Reason)
	case report.Verdict == control.StagePassed && rollout.Manual && rollout.Percent < 100:
		rollout = inState(rollout, api.RolloutAwaitingApproval, report.Reason)
	case report.Verdict == control.StagePassed:
		rollout = h.atStage(rollout, rollout.Stage+1, report.Reason)
	default:
		kind = events.RolloutProgressed
	}
	h.emitRollout(kind, rollout, api.Cause{})
}

func (h Handler) emitRollout(kind events.Type[api.Rollout], rollout api.Rollout, cause api.Cause) {
	decision.Emit(h.Decision, kind, events.Meta{Subject: rollout.ID, Team: cmp.Or(rollout.Team, api.DefaultTeam), Cause: cause}, rollout)
}

// atStage is done at the stage after the last.
func (h Handler) atStage(rollout api.Rollout, stage int, reason string) api.Rollout {
	if stage == len(rollout.Stages) {
		return inState(rollout, api.RolloutDone, reason)
	}
	rollout.Stage, rollout.Percent, rollout.StageAt = stage, rollout.Stages[stage], h.Now
	rollout.Progress = api.RolloutProgress{Shifted: rollout.Progress.Shifted}
	return inState(rollout, api.RolloutRunning, reason)
}

func (h Handler) rollingBack(rollout api.Rollout, reason string) api.Rollout {
	rollout.Percent, rollout.StageAt = 0, h.Now
	return inState(rollout, api.RolloutRollingBack, reason)
}

func inState(rollout api.Rollout, state api.RolloutState, reason string) api.Rollout {
	rollout.State, rollout.Reason, rollout.Revision, rollout.Progress.Waiting = state, reason, rollout.Revision+1, ""
	return rollout
}

// drain takes any name, since the node may be another cell's.
func (h Handler) drain(request decision.Request) error {
	var drain api.Drain
	if err := request.Decode(&drain); err != nil {
		return err
	}
	decision.Emit(h.Decision, events.DrainChanged, events.Meta{Subject: drain.Node, Team: api.DefaultTeam, Cause: request.Cause}, api.Draining{Drain: drain, Since: h.Now})
	return nil
}

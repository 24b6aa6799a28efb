package plan

import (
	"fmt"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// slowShare is the percentage of starts that may be slower than the bound at p95.
const slowShare = 5

func ofStage[T any](values []T, stage int) T { return values[min(stage, len(values)-1)] }

// judge lets a gate fail in any state but a rollback, since a paused rollout still has sandboxes on To.
func judge(rollout *api.Rollout, tally *Tally, shift *shift, now time.Time) control.StageReport {
	report := control.StageReport{Rollout: rollout.ID, Revision: rollout.Revision, Progress: api.RolloutProgress{
		Starts: tally.Starts, Slow: tally.Slow, Errors: tally.Errors, Shifted: shift.shifted, Moving: shift.moving, Stuck: shift.stuck,
	}}
	allowed, heldUntil := ofStage(rollout.MaxErrors, rollout.Stage), rollout.StageAt.Add(time.Duration(ofStage(rollout.Hold, rollout.Stage)))
	switch sampled := tally.Starts >= rollout.MinSample; {
	case rollout.State.GoesBack() && shift.moving == 0:
		report.Verdict = control.AllBack
	case rollout.State.GoesBack():
		report.Progress.Waiting = "sandboxes to come back"
	case sampled && 100*float64(tally.Errors) > allowed*float64(tally.Starts):
		report.Verdict = control.StageFailed
		report.Reason = fmt.Sprintf("the error gate failed at %d%%: %d errors in %d starts, and %g%% are allowed", rollout.Percent, tally.Errors, tally.Starts, allowed)
	case sampled && 100*tally.Slow > slowShare*tally.Starts:
		report.Verdict = control.StageFailed
		report.Reason = fmt.Sprintf("the latency gate failed at %d%%: %d of %d starts took longer than %s", rollout.Percent, tally.Slow, tally.Starts, rollout.MaxLatency)
	case rollout.State == api.RolloutPaused:
		report.Progress.Waiting = "`godel rollout resume`"
	case rollout.State == api.RolloutAwaitingApproval:
		report.Progress.Waiting = "`godel rollout promote`"
	case !sampled:
		report.Progress.Waiting = fmt.Sprintf("a sample of %d starts", rollout.MinSample)
	case now.Before(heldUntil):
		report.Progress.Waiting = "the hold to end at " + heldUntil.UTC().Format(time.RFC3339)
	case shift.moving > 0 && rollout.Percent == 100:
		report.Progress.Waiting = "sandboxes to move"
	default:
		report.Verdict = control.StagePassed
		report.Reason = fmt.Sprintf("the gates passed at %d%%, with %d errors in %d starts", rollout.Percent, tally.Errors, tally.Starts)
	}
	return report
}

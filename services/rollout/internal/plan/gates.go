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

// checkGates lets a gate fail in any state but a rollback, since a paused rollout still has sandboxes on To.
func checkGates(rollout *api.Rollout, stats *StageStats, batch *batch, now time.Time) control.StageReport {
	report := control.StageReport{Rollout: rollout.ID, Revision: rollout.Revision, Progress: api.RolloutProgress{
		Starts: stats.Starts, Slow: stats.Slow, Errors: stats.Errors, Shifted: batch.shifted, Moving: batch.moving, Stuck: batch.stuck,
	}}
	allowed, heldUntil := ofStage(rollout.MaxErrors, rollout.Stage), rollout.StageAt.Add(time.Duration(ofStage(rollout.Hold, rollout.Stage)))
	switch sampled := stats.Starts >= rollout.MinSample; {
	case rollout.State.GoesBack() && batch.moving == 0:
		report.Verdict = control.AllBack
	case rollout.State.GoesBack():
		report.Progress.Waiting = "sandboxes to come back"
	case sampled && 100*float64(stats.Errors) > allowed*float64(stats.Starts):
		report.Verdict = control.StageFailed
		report.Reason = fmt.Sprintf("the error gate failed at %d%%: %d errors in %d starts, and %g%% are allowed", rollout.Percent, stats.Errors, stats.Starts, allowed)
	case sampled && 100*stats.Slow > slowShare*stats.Starts:
		report.Verdict = control.StageFailed
		report.Reason = fmt.Sprintf("the latency gate failed at %d%%: %d of %d starts took longer than %s", rollout.Percent, stats.Slow, stats.Starts, rollout.MaxLatency)
	case rollout.State == api.RolloutPaused:
		report.Progress.Waiting = "`godel rollout resume`"
	case rollout.State == api.RolloutAwaitingApproval:
		report.Progress.Waiting = "`godel rollout promote`"
	case !sampled:
		report.Progress.Waiting = fmt.Sprintf("a sample of %d starts", rollout.MinSample)
	case now.Before(heldUntil):
		report.Progress.Waiting = "the hold to end at " + heldUntil.UTC().Format(time.RFC3339)
	case batch.moving > 0 && rollout.Percent == 100:
		report.Progress.Waiting = "sandboxes to move"
	default:
		report.Verdict = control.StagePassed
		report.Reason = fmt.Sprintf("the gates passed at %d%%, with %d errors in %d starts", rollout.Percent, stats.Errors, stats.Starts)
	}
	return report
}

package runs

import (
	"maps"
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// OnReport bills what a run has used since its last report, and moves it on.
func (h Handler) OnReport(report control.RLMReport) {
	run, known := h.Registry.Runs[report.ID]
	if !known || run.View.State.Ended() {
		return
	}
	count := control.RLMCount{ID: report.ID, Agents: max(report.Agents, run.View.Agents), Models: map[string]api.RLMUsage{}}
	maps.Copy(count.Models, run.Models)
	for _, model := range slices.Sorted(maps.Keys(report.Models)) {
		before, now := run.Models[model], report.Models[model]
		if now.Calls <= before.Calls || now.Tokens() < before.Tokens() || now.Cost < before.Cost {
			continue
		}
		if count.Models[model] = now; now.Tokens() == before.Tokens() {
			continue
		}
		decision.Emit(h.Decision, events.UsageRecorded, events.Meta{Subject: report.ID, Team: run.View.Team, Cause: run.Cause}, api.Spent{
			Scope: api.Scope{Organisation: run.View.Organisation, Team: run.View.Team, Member: run.View.Member},
			Spend: api.Spend{
				Item: api.ItemTokens, Quantity: now.Tokens() - before.Tokens(), Cost: now.Cost - before.Cost,
				Label: decision.Merged(run.View.Request.Label, map[string]string{api.RLMLabel: report.ID, "model": model}),
			},
		})
	}
	view := rlmruns.Counted(run.View, count)
	if view.RLMUsage != run.View.RLMUsage || view.Agents != run.View.Agents {
		decision.Emit(h.Decision, control.RLMCounted, events.Meta{Subject: report.ID}, count)
	}
	meta, was := about(view, run.Cause), view.State
	if was == api.RLMQueued || (was == api.RLMWaiting && report.State == api.RLMRunning) {
		view.State = api.RLMRunning
		decision.Emit(h.Decision, events.RLMRunning, meta, view)
	}
	switch {
	case report.State.Ended():
		view.State, view.EndedAt, view.Answer, view.AnswerBytes, view.Error = report.State, h.Now, report.Answer, report.AnswerBytes, report.Error
		decision.Emit(h.Decision, events.RLMFinished, meta, view)
	case report.State == api.RLMWaiting && view.State == api.RLMRunning && !view.Request.Confirmed:
		view.State = api.RLMWaiting
		decision.Emit(h.Decision, events.RLMWaiting, meta, view)
	}
}

package admin

import (
	"cmp"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// recordUsage takes spend whatever the budget says, since the money is gone already.
func (h Handler) recordUsage(request decision.Request) error {
	spent := api.Spent{Scope: api.Scope{Organisation: request.Settings.Organisation, Team: request.Team, Member: request.Actor.Member}, Reporter: request.Actor.Member}
	if err := request.Decode(&spent.Spend); err != nil {
		return err
	}
	if spent.Sandbox = cmp.Or(spent.Sandbox, request.Event.Subject); spent.Sandbox != "" {
		sandbox, err := h.FindSandbox(request, spent.Sandbox)
		if err != nil {
			return err
		}
		spent.Sandbox = sandbox.ID
		labels := decision.Merged(sandbox.Labels, spent.Label)
		spent.Organisation, spent.Member, spent.Backend, spent.Label = sandbox.Organisation, sandbox.Member, sandbox.Backend, labels
	}
	decision.Emit(h.Decision, events.UsageRecorded, events.Meta{Subject: spent.Sandbox, Team: request.Team, Cause: request.Cause}, spent)
	return nil
}

// voidUsage only records the void. The ledger takes back no more than it has charged.
func (h Handler) voidUsage(request decision.Request) error {
	voided := api.Voided{Organisation: request.Settings.Organisation, Team: request.Team}
	if err := request.Decode(&voided.Void); err != nil {
		return err
	}
	decision.Emit(h.Decision, events.UsageVoided, events.Meta{Team: request.Team, Cause: request.Cause}, voided)
	return nil
}

// OnBudgetNotice makes a fact of what billing has found, once.
func (h Handler) OnBudgetNotice(notice api.BudgetNotice) {
	kind := events.BudgetAlerted
	if notice.Exhausted {
		kind = events.BudgetExhausted
	}
	if h.Directory.IsNewNotice(notice) {
		decision.Emit(h.Decision, kind, events.Meta{Team: cmp.Or(notice.Team, api.DefaultTeam)}, notice)
	}
}

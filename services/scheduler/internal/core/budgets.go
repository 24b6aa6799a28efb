package core

import (
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// enforceBudgets pauses one running sandbox whose owner has spent a budget.
func (s *step) enforceBudgets() bool {
	for ; len(s.budgetChecks) > 0; s.budgetChecks = s.budgetChecks[1:] {
		sandbox := s.budgetChecks[0]
		if sandbox.View.State != api.Running || s.overBudget(&sandbox.View) == nil {
			continue
		}
		if view := sandbox.View; s.Nodes[view.Node].Capabilities.Pause {
			s.pause(sandbox, api.ReasonNoBudget, sandbox.SpawnCause)
		} else {
			view.Reason = api.ReasonNoBudget
			s.stop(sandbox, view, 0, sandbox.SpawnCause)
		}
		return true
	}
	return false
}

// onHeld passes on to the ledger a time that is not to be charged.
func (s *step) onHeld(node string, hold control.Hold) {
	if s.find(node, hold.Ref) != nil {
		emit(s, control.SandboxHeld, events.Meta{Subject: hold.ID}, hold)
	}
}

func (s *step) overBudget(view *api.Sandbox) error {
	return s.Directory.CheckBudgets(view.Scopes(), s.now)
}

func (s *State) recheckBudgets() {
	s.budgetChecks = nil
	for _, sandbox := range s.Sandboxes {
		if sandbox.View.State == api.Running {
			s.budgetChecks = append(s.budgetChecks, sandbox)
		}
	}
	slices.SortFunc(s.budgetChecks, byOrder)
}

package core

import (
	"cmp"
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

func isLimited(team api.Team) bool { return team.Name != api.DefaultTeam || len(team.MaxAllow) > 0 }

func (s *State) policy(sandbox *Sandbox) control.Policy {
	team := s.Directory.Teams[sandbox.View.Team]
	return control.Policy{Own: sandbox.Request.Allow, Team: team.Allow, Limited: isLimited(team), Ceiling: team.MaxAllow, Headers: sandbox.Request.Header}
}

func checkNetwork(request decision.Request, allow []string, headers []api.Header) error {
	if err := checkRules(request, allow); err != nil {
		return err
	}
	return checkHeaders(headers)
}

// checkRules refuses a rule that cannot be read, or that the caller may not ask for.
func checkRules(request decision.Request, texts []string) error {
	rules, err := netrule.Parse("allow", texts)
	granted := request.Settings.MaxAllow
	switch {
	case err != nil || len(texts) == 0:
		return err
	case isLimited(request.Settings):
	case !request.HasHost():
		granted = decision.PublicRules
	default:
		return nil
	}
	ceiling, _ := netrule.Parse("max_allow", granted)
	everywhere, _ := netrule.Parse("allow", request.Settings.Allow)
	return rules.Within("allow", append(ceiling, everywhere...))
}

// grantsHostNetwork reports whether only the host grant lets the caller ask for those rules.
func grantsHostNetwork(request decision.Request, rules []string) bool {
	request.Actor.Host = false
	return checkRules(request, rules) != nil
}

func checkHeaders(headers []api.Header) error {
	for _, header := range headers {
		if _, err := netrule.ParseBinding("header", []string{header.Host}); err != nil {
			return err
		}
	}
	return nil
}

// union has each rule of the lists once, in their order.
func union(lists ...[]string) (all []string) {
	for _, rule := range slices.Concat(lists...) {
		if !slices.Contains(all, rule) {
			all = append(all, rule)
		}
	}
	return all
}

func (s *step) rulesRequested(request decision.Request) (outcome, error) {
	var change api.ChangeRules
	if err := api.DecodeRequest(request.Event.Data, &change); err != nil {
		return outcome{}, err
	}
	sandbox, err := s.findLive(request, change.ID)
	if err != nil {
		return outcome{}, err
	}
	if err := cmp.Or(request.Actor.CheckEntry(&sandbox.View), checkNetwork(request, change.Allow, change.Header), api.ValidateHeaders(change.Header)); err != nil {
		return outcome{}, err
	}
	request.Intake.Take(&change)
	view := sandbox.View
	view.HostAccess = view.HostAccess || grantsHostNetwork(request, change.Allow)
	for _, rule := range change.Remove {
		if rule != "*" && !slices.Contains(view.Allow, rule) {
			return outcome{}, api.FieldErrorf(api.CodeNotFound, "remove", "the sandbox has no rule %.80q of its own; `godel allow %s` lists them", rule, view.ID)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(view.Allow), func(rule string) bool {
		return slices.Contains(change.Remove, rule) || slices.Contains(change.Remove, "*")
	})
	if view.Allow = union(kept, change.Allow); change.Header != nil {
		view.Headers = change.Header
	}
	if _, err := netrule.Parse("allow", view.Allow); err != nil {
		return outcome{}, err
	}
	if fault := placement.CheckUnconfined(&api.Spawn{Allow: view.Allow, Header: view.Headers}); fault != nil && view.Isolation == api.IsolationNone {
		return outcome{}, fault
	}
	emit(s, events.SandboxReconfigured, about(view, request.Cause), view)
	return outcome{sandbox: view.ID}, nil
}

func (s *State) applyReconfigured(view api.Sandbox) {
	switch sandbox := s.Sandboxes[view.ID]; {
	case sandbox == nil || sandbox.Request == nil:
	case !view.ExpiresAt.Equal(sandbox.View.ExpiresAt):
		s.moveExpiry(sandbox, view.ExpiresAt)
	default:
		// Snapshots share the old request.
		request := *sandbox.Request
		request.Allow, sandbox.View.Allow = view.Allow, view.Allow
		request.Header, sandbox.View.Headers = view.Headers, view.Headers
		sandbox.Request, sandbox.View.HostAccess = &request, view.HostAccess
		s.markPolicyStale(sandbox)
	}
}

// applyTeamRules comes before the directory has the new settings.
func (s *State) applyTeamRules(team api.Team) {
	if old := s.Directory.Teams[team.Name]; slices.Equal(old.Allow, team.Allow) && slices.Equal(old.MaxAllow, team.MaxAllow) {
		return
	}
	for _, sandbox := range s.Sandboxes {
		if view := &sandbox.View; view.Team == team.Name && view.Node != "" && !view.State.Ended() {
			s.markPolicyStale(sandbox)
		}
	}
}

func (s *State) markPolicyStale(sandbox *Sandbox) {
	sandbox.PolicyChanged, s.StalePolicies[sandbox.View.ID] = true, true
}

// updatePolicy tells the node of one sandbox whose policy has changed.
func (s *step) updatePolicy() bool {
	var first string
	for id := range s.StalePolicies {
		if first == "" || id < first {
			first = id
		}
	}
	sandbox := s.Sandboxes[first]
	if sandbox == nil {
		return false
	}
	emit(s, control.PolicyCommand, events.Meta{Subject: first}, control.PolicyOrder{Ref: sandbox.ref(), Node: sandbox.View.Node, Policy: s.policy(sandbox)})
	return true
}

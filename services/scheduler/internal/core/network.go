package core

import (
	"cmp"
	"fmt"
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// agentCeiling holds for agents in the administrator's team, which has no ceiling of its own.
var agentCeiling = []string{netrule.Internet, "sandbox:*"}

func isLimited(team api.Team) bool { return team.Name != api.DefaultTeam || len(team.MaxAllow) > 0 }

func (s *State) policy(sandbox *Sandbox) control.Policy {
	team := s.Directory.Teams[sandbox.View.Team]
	return control.Policy{Own: sandbox.Request.Allow, Team: team.Allow, Limited: isLimited(team), Ceiling: team.MaxAllow, Headers: sandbox.Request.Header}
}

// checkRules refuses a rule that cannot be read, or that the caller may not ask for.
func checkRules(request asked, field string, texts []string) error {
	rules, err := netrule.Parse(field, texts)
	granted := request.team.MaxAllow
	switch {
	case err != nil || len(texts) == 0:
		return err
	case isLimited(request.team):
	case request.caller.Agent:
		granted = agentCeiling
	default:
		return nil
	}
	ceiling, _ := netrule.Parse("max_allow", granted)
	everywhere, _ := netrule.Parse("allow", request.team.Allow)
	return rules.Within(field, append(ceiling, everywhere...))
}

func checkHeaders(headers []api.Header) error {
	for _, header := range headers {
		if _, err := netrule.ParseBinding("header", []string{header.Host}); err != nil {
			return err
		}
	}
	return api.ValidateHeaders(headers)
}

func checkTeamRules(index int, team api.Team) error {
	_, allowErr := netrule.Parse(fmt.Sprintf("teams[%d].allow", index), team.Allow)
	_, ceilingErr := netrule.Parse(fmt.Sprintf("teams[%d].max_allow", index), team.MaxAllow)
	return cmp.Or(allowErr, ceilingErr)
}

// joined has each rule of the lists once, in their order.
func joined(lists ...[]string) (all []string) {
	for _, rule := range slices.Concat(lists...) {
		if !slices.Contains(all, rule) {
			all = append(all, rule)
		}
	}
	return all
}

// unconfinedRefusal is what a sandbox at isolation none cannot have, since nothing would hold it to it.
func unconfinedRefusal(spawn *api.Spawn) *api.Error {
	switch {
	case len(spawn.Allow)+len(spawn.Header) > 0:
		return api.FieldErrorf(api.CodeUnsupported, "allow", "at isolation none a sandbox has the host's whole network, so rules would mean nothing")
	case spawn.RepoSecret != "":
		return api.FieldErrorf(api.CodeUnsupported, "repo_secret", "at isolation none a secret cannot be hidden from the sandbox")
	}
	for _, entry := range spawn.Secret {
		if name, delivery := api.SplitSecret(entry); delivery != api.AsVariable {
			return api.FieldErrorf(api.CodeUnsupported, "secret", "at isolation none a secret cannot be hidden from the sandbox; %s:env hands it over", name)
		}
	}
	return nil
}

func (s *step) rulesRequested(request asked) (string, error) {
	var change api.ChangeRules
	if err := api.DecodeRequest(request.Event.Data, &change); err != nil {
		return "", err
	}
	sandbox, err := s.liveNamed(request, change.ID)
	if err = cmp.Or(err, checkRules(request, "allow", change.Allow), checkHeaders(change.Header)); err != nil {
		return "", err
	}
	view := sandbox.View
	for _, rule := range change.Remove {
		if rule != "*" && !slices.Contains(view.Allow, rule) {
			return "", api.FieldErrorf(api.CodeNotFound, "remove", "the sandbox has no rule %.80q of its own; `godel allow %s` lists them", rule, view.ID)
		}
	}
	kept := slices.DeleteFunc(slices.Clone(view.Allow), func(rule string) bool {
		return slices.Contains(change.Remove, rule) || slices.Contains(change.Remove, "*")
	})
	if view.Allow = joined(kept, change.Allow); change.Header != nil {
		view.Headers = change.Header
	}
	if _, err := netrule.Parse("allow", view.Allow); err != nil {
		return "", err
	}
	if fault := unconfinedRefusal(&api.Spawn{Allow: view.Allow, Header: view.Headers}); fault != nil && view.Isolation == api.IsolationNone {
		return "", fault
	}
	emit(s, events.SandboxReconfigured, about(view, request.cause), view)
	return view.ID, nil
}

func (s *State) reconfigure(view api.Sandbox) {
	switch sandbox := s.Sandboxes[view.ID]; {
	case sandbox == nil || sandbox.Request == nil:
	case !view.ExpiresAt.Equal(sandbox.View.ExpiresAt):
		s.moveExpiry(sandbox, view.ExpiresAt)
	default:
		// Snapshots share the old request.
		request := *sandbox.Request
		request.Allow, sandbox.View.Allow = view.Allow, view.Allow
		request.Header, sandbox.View.Headers = view.Headers, view.Headers
		sandbox.Request = &request
		s.outdate(sandbox)
	}
}

// configureTeam comes before the directory has the new settings.
func (s *State) configureTeam(team api.Team) {
	if old := s.Directory.Teams[team.Name]; slices.Equal(old.Allow, team.Allow) && slices.Equal(old.MaxAllow, team.MaxAllow) {
		return
	}
	for _, sandbox := range s.Sandboxes {
		if view := &sandbox.View; view.Team == team.Name && view.Node != "" && !view.State.Ended() {
			s.outdate(sandbox)
		}
	}
}

func (s *State) outdate(sandbox *Sandbox) {
	sandbox.PolicyChanged, s.Outdated[sandbox.View.ID] = true, true
}

// updatePolicy tells the node of one sandbox whose policy has changed.
func (s *step) updatePolicy() {
	var first string
	for id := range s.Outdated {
		if first == "" || id < first {
			first = id
		}
	}
	if sandbox := s.Sandboxes[first]; sandbox != nil {
		emit(s, control.PolicyCommand, events.Meta{Subject: first}, control.PolicyOrder{Ref: sandbox.ref(), Node: sandbox.View.Node, Policy: s.policy(sandbox)})
	}
}

// logSecret records what the gateway has done to the vault.
func logSecret[T any](fact events.Type[T]) func(*step, asked) (string, error) {
	return func(s *step, request asked) (string, error) {
		// The data is not read, so that no error could repeat a value that was sent by mistake.
		if request.Caller == nil {
			return "", api.Errorf(api.CodeForbidden, "secrets are changed only through the gateway, since a value must never be on the bus")
		}
		var reference T
		if err := api.DecodeRequest(request.Event.Data, &reference); err != nil {
			return "", err
		}
		emit(s, fact, events.Meta{Team: request.Team, Cause: request.cause}, reference)
		return "", nil
	}
}

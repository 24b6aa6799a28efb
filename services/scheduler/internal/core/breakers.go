package core

import (
	"cmp"
	"slices"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Each backend has a breaker for each team and one for all. That one opens only when the failures are
// of several teams, so whatever one team does to its own starts holds back no other.
const (
	breakerFailures = 5
	breakerRest     = time.Minute
	breakerTrials   = 3
)

func breakerKey(backend, team string) string { return backend + "/" + team }

func (s *State) countBreaker(count control.BreakerCount) {
	key := breakerKey(count.Backend, count.Team)
	if s.Breakers[key] = count; count.State == api.BreakerClosed && count.Failures == 0 {
		delete(s.Breakers, key)
	}
}

// breakersOf returns those that have seen a failure.
func (s *State) breakersOf(backend, team string) (counts []control.BreakerCount) {
	if len(s.Breakers) == 0 {
		return nil
	}
	for _, owner := range []string{"", team} {
		if count, found := s.Breakers[breakerKey(backend, owner)]; found {
			counts = append(counts, count)
		}
	}
	return counts
}

// admits reports whether a team may start a sandbox on a backend.
func (s *step) admits(backend, team string) bool {
	return !slices.ContainsFunc(s.breakersOf(backend, team), func(count control.BreakerCount) bool {
		return count.State != api.BreakerClosed && (count.Until.After(s.now) || count.Passed+len(s.openTrials(count)) >= breakerTrials)
	})
}

func (s *State) openTrials(count control.BreakerCount) []string {
	return slices.DeleteFunc(slices.Clone(count.Trials), func(id string) bool {
		trial := s.Sandboxes[id]
		return trial == nil || trial.View.State != api.Starting || trial.View.Backend != count.Backend
	})
}

func (s *step) setBreaker(count control.BreakerCount) {
	before := cmp.Or(s.Breakers[breakerKey(count.Backend, count.Team)].State, api.BreakerClosed)
	if emit(s, control.BreakerCounted, events.Meta{Subject: count.Backend}, count); count.State != before {
		emit(s, events.BreakerChanged, events.Meta{Subject: count.Backend, Team: cmp.Or(count.Team, api.DefaultTeam)}, count.Breaker)
	}
}

// beginTrial follows a placement.
func (s *step) beginTrial(view api.Sandbox) {
	for _, count := range s.breakersOf(view.Backend, view.Team) {
		if count.State != api.BreakerClosed {
			count.State, count.Until, count.Trials = api.BreakerHalfOpen, time.Time{}, append(s.openTrials(count), view.ID)
			s.setBreaker(count)
		}
	}
}

func (s *step) countSuccess(backend, team string) {
	for _, count := range s.breakersOf(backend, team) {
		switch count.Passed++; {
		case count.State == api.BreakerOpen:
		case count.State == api.BreakerHalfOpen && count.Passed < breakerTrials:
			s.setBreaker(count)
		default:
			s.setBreaker(control.BreakerCount{Breaker: api.Breaker{Backend: backend, Team: count.Team, State: api.BreakerClosed}})
		}
	}
}

// countFailure leaves out an error that names a part of the request, or that only asks for patience.
func (s *step) countFailure(backend, team string, fault *api.Error) {
	if fault.Field != "" || (fault.Code != api.CodeUnavailable && fault.Code != api.CodeTimeout) {
		return
	}
	s.countAgainst(backend, team, "", team)
}

func (s *step) countAgainst(backend, team string, owners ...string) {
	for _, owner := range owners {
		count, found := s.Breakers[breakerKey(backend, owner)]
		if !found {
			count = control.BreakerCount{Breaker: api.Breaker{Backend: backend, Team: owner, State: api.BreakerClosed}, Only: team}
		}
		if count.State == api.BreakerOpen {
			continue
		}
		if count.Failures++; count.Only != team {
			count.Only = ""
		}
		if count.State == api.BreakerHalfOpen || (count.Failures >= breakerFailures && count.Only == owner) {
			count.State, count.Until, count.Trials, count.Passed = api.BreakerOpen, s.now.Add(breakerRest), nil, 0
		}
		s.setBreaker(count)
	}
}

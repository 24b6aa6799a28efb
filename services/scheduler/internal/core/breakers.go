package core

import (
	"cmp"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Each backend has a breaker for each team and one for all. That one opens only when the failures are
// of several teams, so whatever one team does to its own starts holds back no other.
const (
	breakerFailures = 5
	breakerCooldown = time.Minute
)

func (s *step) setBreaker(count control.BreakerCount) {
	before, _ := s.Breakers.Get(count.Backend, count.Team)
	emit(s, control.BreakerCounted, events.Meta{Subject: count.Backend}, count)
	if count.State != cmp.Or(before.State, api.BreakerClosed) {
		emit(s, events.BreakerChanged, events.Meta{Subject: count.Backend, Team: cmp.Or(count.Team, api.DefaultTeam)}, count.Breaker)
	}
}

// beginTrial follows a placement.
func (s *step) beginTrial(view api.Sandbox) {
	for _, count := range s.Breakers.For(view.Backend, view.Team) {
		if count.State != api.BreakerClosed {
			count.State, count.Until, count.Trials = api.BreakerHalfOpen, time.Time{}, append(s.cluster.PendingTrials(count), view.ID)
			s.setBreaker(count)
		}
	}
}

func (s *step) countSuccess(backend, team string) {
	for _, count := range s.Breakers.For(backend, team) {
		switch count.Passed++; {
		case count.State == api.BreakerOpen:
		case count.State == api.BreakerHalfOpen && count.Passed < placement.BreakerTrials:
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
		count, found := s.Breakers.Get(backend, owner)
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
			count.State, count.Until, count.Trials, count.Passed = api.BreakerOpen, s.now.Add(breakerCooldown), nil, 0
		}
		s.setBreaker(count)
	}
}

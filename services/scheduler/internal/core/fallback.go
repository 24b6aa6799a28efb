package core

import (
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// retryDelays come between the rounds in which a sandbox tries each backend of its chain.
var retryDelays = []time.Duration{time.Second, 2 * time.Second, 4 * time.Second}

// announceFallbacks has an event for each backend that the sandbox passes on its way to a node. Those up to
// the one that has just refused it have had theirs.
func (s *step) announceFallbacks(sandbox *Sandbox, chosen *placement.NodeInfo) {
	feasible, previous := s.cluster.Feasible(s.cluster.Nodes, &sandbox.Workload), sandbox.View.Previous
	var passed []string
	for _, node := range feasible {
		if node.Backend == chosen.Backend {
			break
		}
		if len(sandbox.Attempts.Refused) > 0 && node.Backend == previous.Backend {
			passed = nil
		}
		passed = union(passed, []string{node.Backend})
	}
	for index, backend := range passed {
		hop := api.Hop{Sandbox: sandbox.View.ID, Generation: sandbox.View.Generation, From: backend, To: chosen.Backend, Reason: api.ReasonNoNode}
		if index+1 < len(passed) {
			hop.To = passed[index+1]
		}
		switch {
		case slices.Contains(sandbox.Attempts.Refused, backend):
			if hop.Reason = api.ReasonStartFailed; backend == previous.Backend {
				hop.Reason, hop.Error = previous.Reason, previous.Error
			}
		case s.cluster.BreakerIsOpen(backend, sandbox.View.Team):
			hop.Reason = api.ReasonBreakerOpen
		case slices.ContainsFunc(feasible, func(node *placement.NodeInfo) bool { return node.Backend == backend && !node.Silent }):
			hop.Reason = api.ReasonNoCapacity
		}
		emit(s, events.FallbackTaken, about(sandbox.View, sandbox.SpawnCause), hop)
	}
}

// nextTry returns the generation that follows one which did not start, or nil if it has had its chances.
// The next backend is tried at once. Only when each has refused does the sandbox wait.
func (s *step) nextTry(sandbox *Sandbox, reason api.Reason, fault *api.Error) *Sandbox {
	if !fault.Retryable {
		return nil
	}
	next := s.nextGeneration(sandbox)
	next.View.Previous, next.View.Reason = describeEnd(sandbox.View, reason, fault), api.ReasonRetrying
	next.Attempts = sandbox.Attempts
	next.Attempts.Refused = union(sandbox.Attempts.Refused, []string{sandbox.View.Backend})
	untried := slices.DeleteFunc(s.cluster.Candidates(s.cluster.Nodes, &next.Workload), func(node *placement.NodeInfo) bool {
		return node.Silent || slices.Contains(next.Attempts.Refused, node.Backend)
	})
	switch round := sandbox.Attempts.Round; {
	case s.cluster.Best(untried, &next.Workload) != nil:
	case len(untried) == 0 && (round >= len(retryDelays) || reason == api.ReasonStartTimeout):
		return nil
	default:
		next.Attempts.Refused, next.Attempts.Round = nil, round+1
		next.Attempts.NotBefore = s.now.Add(retryDelays[min(round, len(retryDelays)-1)])
	}
	return next
}

// whyNoFallback adds to the error of a start that was tried in vain.
func (s *step) whyNoFallback(sandbox *Sandbox, fault *api.Error) *api.Error {
	if !fault.Retryable {
		return fault
	}
	explained := *fault
	if tried := union(sandbox.Attempts.Refused, []string{sandbox.View.Backend}); sandbox.Attempts.Round > 0 {
		explained.Message += "; each retry failed too, on " + strings.Join(tried, " and ")
	}
	var weaker []string
	for _, node := range s.cluster.TooWeak(&sandbox.Workload) {
		weaker = union(weaker, []string{node.Backend})
	}
	if len(weaker) > 0 {
		explained.Message += "; there is no fallback to " + strings.Join(weaker, " or ") + ", below the isolation floor " + string(sandbox.Request.Isolation)
	}
	return &explained
}

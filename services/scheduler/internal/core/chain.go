package core

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// retryDelays come between the rounds in which a sandbox tries each backend of its chain.
var retryDelays = []time.Duration{time.Second, 2 * time.Second, 4 * time.Second}

// What is added to a backend's place in a chain.
const (
	// confinedRank puts a request for isolation none where it gets that.
	confinedRank = 1_000
	// emulatedRank is for VMs that are slower than a jail and no safer. They are a last resort.
	emulatedRank = 10_000
	refusedRank  = 100_000
)

func chainOf(team *api.Team) []string {
	if len(team.Backends) > 0 {
		return team.Backends
	}
	return api.DefaultChain
}

func placeIn(chain []string, backend string) int {
	if place := slices.Index(chain, backend); place >= 0 {
		return place
	}
	return len(chain)
}

// serves reports whether the node's backend is in the sandbox's chain, which begins at the team's default
// unless that is below the sandbox's floor.
func (s *State) serves(n *Node, sandbox *Sandbox, team *api.Team) bool {
	switch chain := chainOf(team); {
	case !team.MayUse(n.Backend):
		return false
	case sandbox.Request.Backend != "":
		return sandbox.Request.Backend == n.Backend
	case team.DefaultBackend == "" || n.Backend == sandbox.Attempts.Prefer:
		return true
	default:
		return placeIn(chain, n.Backend) >= placeIn(chain, team.DefaultBackend) || s.isBelow(team.DefaultBackend, sandbox.Request.Isolation)
	}
}

// rank orders the nodes that serve a sandbox, lowest first.
func (n *Node) rank(sandbox *Sandbox, team *api.Team) int {
	if n.Backend == cmp.Or(sandbox.Request.Backend, sandbox.Attempts.Prefer) {
		return -1
	}
	rank := placeIn(chainOf(team), n.Backend)
	if sandbox.Request.Isolation == api.IsolationNone && n.isolationFor(api.IsolationNone) != api.IsolationNone {
		rank += confinedRank
	}
	if n.Capabilities.Monitor != "" && n.isolationFor(api.IsolationVM) == "" && len(team.Backends) == 0 && team.DefaultBackend != n.Backend {
		rank += emulatedRank
	}
	return rank
}

// inOrder sorts nodes by rank, and leaves out the last resorts if another node is there to do the job.
func inOrder(nodes []*Node, sandbox *Sandbox, team *api.Team) []*Node {
	slices.SortStableFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.rank(sandbox, team), b.rank(sandbox, team)) })
	isLastResort := func(node *Node) bool { return node.rank(sandbox, team) >= emulatedRank }
	if slices.ContainsFunc(nodes, func(node *Node) bool { return !node.Silent && !isLastResort(node) }) {
		return slices.DeleteFunc(nodes, isLastResort)
	}
	return nodes
}

// announceHops has an event for each backend that the sandbox passes on its way to a node. Those up to
// the one that has just refused it have had theirs.
func (s *step) announceHops(sandbox *Sandbox, chosen *Node) {
	able, previous := s.able(s.sortedNodes(), sandbox), sandbox.View.Previous
	var passed []string
	for _, node := range able {
		if node.Backend == chosen.Backend {
			break
		}
		if len(sandbox.Attempts.Refused) > 0 && node.Backend == previous.Backend {
			passed = nil
		}
		passed = joined(passed, []string{node.Backend})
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
		case !s.admits(backend, sandbox.View.Team):
			hop.Reason = api.ReasonBreakerOpen
		case slices.ContainsFunc(able, func(node *Node) bool { return node.Backend == backend && !node.Silent }):
			hop.Reason = api.ReasonNoCapacity
		}
		emit(s, events.FallbackTaken, about(sandbox.View, sandbox.Spawned), hop)
	}
}

// retry returns the generation that follows one which did not start, or nil if it has had its chances.
// The next backend is tried at once. Only when each has refused does the sandbox wait.
func (s *step) retry(sandbox *Sandbox, reason api.Reason, fault *api.Error) *Sandbox {
	if !fault.Retryable {
		return nil
	}
	next := s.again(sandbox)
	next.View.Previous, next.View.Reason = ending(sandbox.View, reason, fault), api.ReasonRetrying
	next.Attempts = sandbox.Attempts
	next.Attempts.Refused = joined(sandbox.Attempts.Refused, []string{sandbox.View.Backend})
	untried := slices.DeleteFunc(s.candidates(s.sortedNodes(), next), func(node *Node) bool {
		return node.Silent || slices.Contains(next.Attempts.Refused, node.Backend)
	})
	switch round := sandbox.Attempts.Round; {
	case s.best(untried, next) != nil:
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
	team, explained := s.Directory.Teams[sandbox.View.Team], *fault
	if tried := joined(sandbox.Attempts.Refused, []string{sandbox.View.Backend}); sandbox.Attempts.Round > 0 {
		explained.Message += "; each retry failed too, on " + strings.Join(tried, " and ")
	}
	var weaker []string
	for _, node := range s.sortedNodes() {
		if s.serves(node, sandbox, &team) && node.isolationFor(sandbox.Request.Isolation) == "" {
			weaker = joined(weaker, []string{node.Backend})
		}
	}
	if len(weaker) > 0 {
		explained.Message += "; there is no fallback to " + strings.Join(weaker, " or ") + ", below the isolation floor " + string(sandbox.Request.Isolation)
	}
	return &explained
}

// isHeldBack reports whether a queued sandbox waits for its restart or its next round.
func (s *step) isHeldBack(sandbox *Sandbox) bool {
	return sandbox.View.Reason == api.ReasonAwaitsRestart || sandbox.Attempts.NotBefore.After(s.now)
}

// Package drivertest is the conformance suite that every backend must pass.
//
// It runs a whole stack around the backend, in a child process that it can kill, and uses it as a
// user would: through package client, and through NATS with a team's credentials.
//
//	func TestMain(m *testing.M) { drivertest.Main(m, mybackend.Open) }
//
//	func TestConformance(t *testing.T) {
//		drivertest.Run(t, drivertest.Options{Isolation: api.IsolationVM, KillGuest: kill, Sweep: sweep})
//	}
//
// A case that needs a capability is skipped if the node does not declare it. Every other exception
// has to be named in Options. Sandboxes need a POSIX shell, git and perl.
package drivertest

import (
	"cmp"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// Options are what the suite cannot know about a backend.
type Options struct {
	// Isolation is the level of every sandbox that does not ask for another.
	Isolation api.Isolation
	// KillGuest ends a sandbox's guest behind the driver's back.
	KillGuest func(t *T, sandboxID string)
	// KillReason is what such a sandbox fails with, if not api.ReasonLost.
	KillReason api.Reason
	// Sweep is called when every sandbox has been stopped and the stack has exited. It removes all
	// that the backend has left behind and describes each item, which fails the test.
	Sweep func(*Stack) []string
	// Emulated makes the crowds, floods and repetitions a quarter of their size.
	Emulated bool
	// ShortPass runs only the Short cases, unless the variable GODEL_TEST_TIER is "all". It is for
	// a backend on which the whole suite takes many minutes.
	ShortPass bool
	// Prepare, if set, may change the stack's command before each start.
	Prepare func(*exec.Cmd)
	// Except names the cases that do not apply, each with the reason.
	Except map[string]string
	// Extra are the backend's own cases, which share the suite's stack.
	Extra []Case
}

// Case is one behaviour.
type Case struct {
	Name string
	// Alone gives the case the stack to itself, to restart, break or measure it.
	Alone bool
	// Short puts the case in the short pass, which tries once each thing that a backend does itself.
	Short bool
	Run   func(*T)
}

// Run runs the suite, and then checks that nothing is left behind.
func Run(t *testing.T, options Options) {
	options.Extra = slices.Concat(outputCases, execCases, processCases, terminalCases, fileCases, entryCases, syncCases, jobCases, limitCases, gitCases, workCases,
		remoteCases, endCases, pullCases, workTreeCases, damageCases,
		pauseCases, snapshotCases, memoryCases, templateCases, dockerfileCases, userCases, machineCases, networkCases, viewerCases, stalledCases, lifeCases, upkeepCases, restartCases, cacheCases, requestCases, options.Extra)
	RunExtra(t, options)
}

// RunExtra runs only the backend's own cases, for a stack that is set up in a special way.
func RunExtra(t *testing.T, options Options) {
	for name := range options.Except {
		require.True(t, slices.ContainsFunc(options.Extra, func(c Case) bool { return c.Name == name }), "the exception %s names no case", name)
	}
	options.KillReason = cmp.Or(options.KillReason, api.ReasonLost)
	hosttest.RequireProgram(t, "git", "git")
	stack := newStack(t, options)
	capabilities := stack.Node.Capabilities
	_, offered := capabilities.Isolations[options.Isolation]
	hosttest.Require(t, offered, "isolation "+string(options.Isolation), capabilities.Missing[options.Isolation])
	for _, c := range options.Extra {
		t.Run(c.Name, func(t *testing.T) {
			if why, excepted := options.Except[c.Name]; excepted {
				t.Skip(why)
			}
			if options.ShortPass && !c.Short {
				hosttest.Slow(t, hosttest.All)
			}
			// Parallel cases begin only when all the others are over.
			if !c.Alone {
				t.Parallel()
			}
			c.Run(newT(t, stack))
		})
	}
}

package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestAQuotaHoldsWhileSchedulersAreKilled(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	needsConfinement(t)
	t.Parallel()
	const quota, rounds, perRound = 3, 4, 12
	s := newSplit(t, true)
	s.reloadNATS("--team", "red")
	s.godel("team", "set", "red", "--max-sandboxes", fmt.Sprint(quota))
	red := s.tenant("red")
	another := func() *process {
		scheduler := start(t, s.service("scheduler"))
		scheduler.says("serving")
		return scheduler
	}
	id := func(number int) string { return fmt.Sprint("job-", number) }

	// In every other round the standby is held still, so that it must catch up before it takes over.
	older := s.running["scheduler"]
	for round := range rounds {
		newer, first := another(), round*perRound
		if round%2 == 1 {
			newer.signal(syscall.SIGSTOP)
		}
		for number := first; number < first+perRound; number++ {
			if red.ask(id(number)); number == first+perRound/2 {
				red.answer(id(first), "sandbox.running")
				older.kill()
				newer.signal(syscall.SIGCONT)
			}
		}
		// A publisher that is unsure sends again.
		red.ask(id(first))
		red.answer(id(first), "request.repeated")
		older = newer
	}
	for number := range rounds * perRound {
		red.finished(id(number))
	}
	assert.Len(t, red.cli.lines("ls", "-aq"), rounds*perRound)

	holding, most, admitted := map[string]bool{}, 0, map[string]int{}
	for _, fact := range red.cli.events() {
		switch shortName(fact.Type) {
		case "sandbox.queued":
			admitted[fact.RequestID]++
		case "sandbox.starting":
			holding[fact.Subject] = true
			most = max(most, len(holding))
		case "sandbox.stopped":
			delete(holding, fact.Subject)
		case "sandbox.failed", "request.rejected":
			assert.Fail(t, "a job did not run", "%s", fact.Data)
		}
	}
	assert.Equal(t, quota, most, "the most sandboxes at once")
	assert.Empty(t, holding)
	require.Len(t, admitted, rounds*perRound)
	for request, times := range admitted {
		assert.Equal(t, 1, times, request)
	}
	// The whole quota is free again.
	for range quota {
		assert.Equal(t, api.Running, s.get(red.cli.spawn()).State)
	}
}

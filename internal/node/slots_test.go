package node

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
)

func TestATeamWithSlowTasksKeepsNoOtherWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := newSlots(4)
		ctx, giveUp := context.WithCancel(t.Context())
		running := map[string]chan func(){"red": make(chan func(), 10), "blue": make(chan func(), 10)}
		ask := func(team string, count int) {
			for range count {
				go func() {
					if release, err := pool.acquire(ctx, team); err == nil {
						running[team] <- release
					}
				}()
			}
		}
		expect := func(red, blue int, why string) {
			synctest.Wait()
			assert.Equal(t, []int{red, blue}, []int{len(running["red"]), len(running["blue"])}, why)
		}
		ask("red", 10)
		expect(4, 0, "a team alone has all")
		ask("blue", 10)
		expect(4, 2, "another gets its share at once")
		(<-running["red"])()
		(<-running["red"])()
		expect(2, 2, "the first gets no more until it is down to its own")
		(<-running["red"])()
		expect(2, 2, "and then keeps that")

		giveUp()
		synctest.Wait()
		for _, releases := range running {
			for len(releases) > 0 {
				(<-releases)()
			}
		}
		assert.Zero(t, pool.taken)
		assert.Empty(t, pool.teams)
	})
}

func TestASandboxStartsAndIsSavedWhileAnotherTeamHasEverySlot(t *testing.T) {
	onRig(t, func(r *rig) {
		for _, pool := range []*slots{r.node.backend.creating, r.node.storage.saving, r.node.storage.deriving} {
			for range pool.size {
				_, err := pool.acquire(r.ctx, "slow")
				require.NoError(r, err)
			}
		}
		r.spawnWithFiles()
		r.stop(withCapture)

		assert.Equal(r, 1, reported(r, control.ObservedEnd).Snapshot.Files)
		assert.Equal(r, fakeCommit, reported(r, control.ObservedEnd).Work.Commit)
	})
}

package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

// TestNeighbours has a hostile team and an operator's slips beside a quiet team, on one host with the default settings.
func TestNeighbours(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	// After a rebuild every service reads the whole log, so on one host each would take longer than the last.
	const mostOnAHost = 200
	for done := 0; done < *hostFaults && !t.Failed(); done += mostOnAHost {
		t.Run(fmt.Sprint("from", done), func(t *testing.T) {
			disturb(t, &tally{seed: *seed<<16 + uint64(done), wanted: min(mostOnAHost, *hostFaults-done), counts: map[string]int{}})
		})
	}
}

func disturb(t *testing.T, caused *tally) {
	h, began := startHost(t), time.Now()
	remembers := h.leaveMarks()
	h.workers.Go(h.workQuietly)
	h.workers.Go(func() {
		for ; !h.stopping.Load() && t.Context().Err() == nil; time.Sleep(50 * time.Millisecond) {
			h.noteMemory()
		}
	})
	lanes, ctx := errgroup.WithContext(t.Context())
	lanes.Go(func() error { return h.inflict(ctx, slips, 1, caused) })
	lanes.Go(func() error { return h.inflict(ctx, abuses, 3, caused) })
	assert.NoError(t, lanes.Wait())
	h.stop()

	assert.NoError(t, remembers())
	c := &checker{h.load, newHistory()}
	assert.NoError(t, eventually(func() error { return errors.Join(c.outcomes().err(), c.orphans().err()) }))
	assert.NoError(t, c.history.oneAuthor().err())
	assert.NoError(t, c.history.billedOnce(c.ledger()).err())
	assert.NoError(t, c.history.quietJobsRanOnce().err())
	assert.NoError(t, c.logIsKept().err())
	t.Logf("%d faults, %d jobs of the quiet team and %d log entries in %.0f s; godeld took at most %d MiB",
		caused.total, h.calls.Load(), c.history.last, time.Since(began).Seconds(), h.peak.Load())
	for _, name := range slices.Sorted(maps.Keys(caused.counts)) {
		t.Logf("%7d %s", caused.counts[name], name)
	}
}

// tally counts the faults of each kind.
type tally struct {
	seed   uint64
	wanted int

	mutex  sync.Mutex
	counts map[string]int
	total  int
}

// add refuses a fault once there have been enough, unless it is the first of its kind.
func (t *tally) add(name string) bool {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.total >= t.wanted && t.counts[name] > 0 {
		return false
	}
	t.counts[name]++
	t.total++
	return true
}

// inflict causes faults, so many at once, from shuffled decks that have each of the acts.
func (h *host) inflict(ctx context.Context, acts map[string]act, atOnce int, caused *tally) error {
	random, began := rand.New(rand.NewPCG(caused.seed, uint64(atOnce))), time.Now()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for deck := []string(nil); ctx.Err() == nil; deck = deck[1:] {
		if len(deck) == 0 {
			deck = slices.Sorted(maps.Keys(acts))
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		name, own := deck[0], rand.New(rand.NewPCG(random.Uint64(), 0))
		if !caused.add(name) {
			break
		}
		group.Go(func() error {
			bounded, cancel := context.WithTimeout(h.t.Context(), patience)
			defer cancel()
			start := time.Now()
			err := acts[name](h, bounded, own)
			if err == nil && atOnce == 1 {
				// Faults of the host that came back to back would leave no time in which a job could run.
				err = h.during(bounded)(nil)
			}
			h.t.Logf("%s, %5.1f s: %s for %.1f s", start.Format(time.TimeOnly), start.Sub(began).Seconds(), name, time.Since(start).Seconds())
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (h *host) workQuietly() {
	for ctx := h.t.Context(); !h.stopping.Load() && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		bounded, cancel := context.WithTimeout(ctx, patience)
		if err := h.quietJob(bounded, fmt.Sprint("r", h.serial.Add(1))); err != nil {
			h.t.Errorf("%s: %v", time.Now().Format(time.TimeOnly), err)
		}
		cancel()
	}
}

// quietJob changes a file of a repository, and must succeed with its output and its work. The
// job waits out a write that fails, since nobody can give it room while another program has every block.
func (h *host) quietJob(ctx context.Context, name string) error {
	h.calls.Add(1)
	quiet := h.teams[quietTeam].client
	script := `until echo "$NAME" >result; do sleep 0.1; done 2>/dev/null; cat result`
	job, err := submit(ctx, quiet, api.Spawn{Repo: h.repo, Env: map[string]string{"NAME": name}, Command: []string{"sh", "-c", script}})
	if err != nil {
		return fmt.Errorf("the quiet job %s was refused: %w", name, err)
	}
	id := job.ID
	if job, err = repeat(ctx, func() (api.Sandbox, error) { return quiet.Wait(ctx, id) }); err != nil {
		return fmt.Errorf("waiting for the quiet job %s: %w", id, err)
	}
	if job.State != api.Stopped || job.ExitCode != 0 || job.Stdout != name+"\n" {
		return fmt.Errorf("the quiet job %s is %s (%s, %s), with exit code %d and the output %q", id, job.State, job.Reason, fmt.Sprint(job.Error), job.ExitCode, job.Stdout)
	}
	diff, err := repeat(ctx, func() (string, error) {
		var diff bytes.Buffer
		err := quiet.Diff(ctx, id, &diff)
		return diff.String(), err
	})
	if err != nil || !strings.Contains(diff, "+"+name+"\n") {
		return errors.Join(fmt.Errorf("the work of the quiet job %s is %.200q", id, diff), err)
	}
	return nil
}

func (h *history) quietJobsRanOnce() (broken violations) {
	runs := map[string]int{}
	for _, event := range h.events {
		if event.Type == events.SandboxRunning.Name && event.Team == quietTeam {
			runs[event.Subject]++
			broken.unless(runs[event.Subject] == 1, "the job %s ran again", event.Subject)
		}
	}
	return broken
}

// leaveMarks revokes a token and names a snapshot. The function that it returns checks that both still hold.
func (h *host) leaveMarks() func() error {
	t, ctx, quiet := h.t, h.t.Context(), h.teams[quietTeam].client
	token, err := h.admin.CreateToken(ctx, api.NewToken{Team: quietTeam, User: "leaver"})
	require.NoError(t, err)
	_, err = h.admin.RevokeToken(ctx, token.Token)
	require.NoError(t, err)
	sandbox, err := quiet.Spawn(ctx, api.Spawn{}, client.SpawnOptions{})
	require.NoError(t, err)
	require.NoError(t, quiet.WriteFile(ctx, sandbox.ID, "note", 0o644, strings.NewReader("kept\n")))
	snapshot, err := quiet.CreateSnapshot(ctx, sandbox.ID, "kept")
	require.NoError(t, errors.Join(err, h.remove(ctx, sandbox.ID)))
	h.notes = map[string]string{snapshot.ID: "kept\n"}
	return func() error {
		broken := (&checker{load: h.load}).snapshotsRestore([]api.Snapshot{snapshot})
		_, err := client.New(h.admin.URL, token.Secret).Caller(ctx)
		broken.unless(api.HasCode(err, api.CodeUnauthenticated), "a revoked token gets %v", err)
		return broken.err()
	}
}

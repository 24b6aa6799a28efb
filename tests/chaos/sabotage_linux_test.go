package chaos

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

// showThatTheCheckerCanFail breaks the rules in a cluster that has just kept them all.
func showThatTheCheckerCanFail(sound *checker) {
	for _, sabotage := range []struct {
		name, complaint string
		commit          func(*checker) violations
	}{
		{"a ledger that has forgotten", "the ledger differs from its replay", (*checker).forgeCheckpoint},
		{"a quota that was passed", "team green had 5 sandboxes", (*checker).passQuota},
		{"a command in a superseded generation", "when 2 was running", (*checker).forgeCommand},
		{"a damaged snapshot", "does not restore", (*checker).damageSnapshots},
		{"an orphan", "is an orphan", (*checker).forgeEnd},
		{"a lost request", "was acknowledged, and decided 0 times", (*checker).loseRequest},
	} {
		sound.t.Run("the checker finds "+sabotage.name, func(t *testing.T) {
			own := sound.t
			sound.t = t
			defer func() { sound.t = own }()
			require.ErrorContains(t, sabotage.commit(sound).err(), sabotage.complaint)
		})
	}
}

// forgeCheckpoint has billing start from a ledger that skips all but the end of the log.
func (c *checker) forgeCheckpoint() violations {
	ctx := c.t.Context()
	c.end(syscall.SIGTERM, c.of("billing")...)
	c.readLog()
	forged, err := json.Marshal(map[string]any{"version": 1, "sequence": c.history.last})
	require.NoError(c.t, err)
	checkpoints, err := c.bus.JetStream().ObjectStore(ctx, checkpointBucket)
	require.NoError(c.t, err)
	_, err = checkpoints.PutBytes(ctx, "billing", forged)
	require.NoError(c.t, err)
	c.serve(c.of("billing")...)
	require.NoError(c.t, c.teams["red"].client.ReportSpend(ctx, spend, client.SpendOptions{}))
	return c.ledgerEqualsReplay()
}

func (c *checker) damageSnapshots() violations {
	require.NoError(c.t, filepath.WalkDir(filepath.Join(c.blobs.dir, "snapshots", "teams"), func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return os.Truncate(path, 1)
	}))
	return c.snapshotsRestore(slices.Collect(maps.Values(c.history.snapshots)))
}

// passQuota fills a quota that was raised behind the checker's back.
func (c *checker) passQuota() violations {
	_, err := c.admin.SetTeam(c.t.Context(), "green", client.Changes{"max_sandboxes": 2 * quota})
	require.NoError(c.t, err)
	for range quota + 1 {
		_, err := c.teams["green"].client.Spawn(c.t.Context(), longLived("resident"), client.SpawnOptions{})
		require.NoError(c.t, err)
	}
	c.readLog()
	return c.history.withinQuotas()
}

// forgeCommand restores a sandbox, and then reports a command of its first generation, as its node would.
func (c *checker) forgeCommand() violations {
	ctx, red := c.t.Context(), c.teams["red"].client
	sandbox, err := red.Spawn(ctx, longLived("resident"), client.SpawnOptions{})
	require.NoError(c.t, err)
	snapshot, err := red.CreateSnapshot(ctx, sandbox.ID, "")
	require.NoError(c.t, err)
	_, err = red.Restore(ctx, sandbox.ID, snapshot.ID)
	require.NoError(c.t, err)
	command := events.Execution{Sandbox: sandbox.ID, Process: "late", StartedAt: time.Now()}
	id := eventwire.DeriveID(events.ExecStarted.Name, control.Ref{ID: sandbox.ID, Generation: 1}, command.Process, command.StartedAt.UnixNano())
	_, err = c.bus.Append(ctx, eventlog.NodeFactSubject(api.DefaultCell, sandbox.Node), events.ExecStarted.New(events.Meta{ID: id, Subject: sandbox.ID}, command))
	require.NoError(c.t, err)
	c.readLog()
	return c.history.oneGenerationRouted()
}

// forgeEnd says in a node's name that a sandbox is gone which runs on.
func (c *checker) forgeEnd() violations {
	ctx := c.t.Context()
	sandbox, err := c.teams["blue"].client.Spawn(ctx, api.Spawn{}, client.SpawnOptions{})
	require.NoError(c.t, err)
	meta := events.Meta{ID: "forged", Source: control.NodeSource(sandbox.Node), Subject: sandbox.ID}
	ended := control.ObservedEnd.New(meta, control.EndReport{Ref: control.Ref{ID: sandbox.ID, Generation: 1}, Reason: api.ReasonRequested})
	_, err = c.bus.Append(ctx, eventlog.ObservationSubject(api.DefaultCell, sandbox.Node), ended)
	require.NoError(c.t, err)
	_, err = c.admin.Wait(ctx, sandbox.ID)
	require.NoError(c.t, err)
	return c.orphans()
}

// loseRequest takes a request from its stream before a scheduler has read it.
func (c *checker) loseRequest() violations {
	ctx, red := c.t.Context(), c.teams["red"]
	c.end(syscall.SIGKILL, c.of("scheduler")...)
	require.NoError(c.t, red.bus.PublishRequest(ctx, red.name, events.UsageRequest.New(events.Meta{ID: "lost", Source: upstreamSource}, spend)))
	c.acknowledge(request{red.name, upstreamSource, "lost"})
	stream, err := c.bus.JetStream().Stream(ctx, events.RequestStream(red.name))
	require.NoError(c.t, err)
	require.NoError(c.t, stream.Purge(ctx))
	c.serve(c.of("scheduler")...)
	// A team's requests are decided in order.
	require.NoError(c.t, red.client.ReportSpend(ctx, spend, client.SpendOptions{}))
	return c.outcomes()
}

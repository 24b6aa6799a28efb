package audit

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// rig is a service whose rounds the test makes itself.
type rig struct {
	*service
	t *testing.T
}

func newRig(t *testing.T, bus *eventlog.Bus, dir string) rig {
	s, err := open(Config{Bus: bus, Dir: dir, Home: t.TempDir(), Key: ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), Retention: time.Nanosecond})
	require.NoError(t, err)
	ready := make(chan struct{})
	var serving sync.WaitGroup
	serving.Go(func() { _ = bus.ServeArchive(t.Context(), s, func() { close(ready) }) })
	t.Cleanup(serving.Wait)
	<-ready
	return rig{s, t}
}

func freshRig(t *testing.T) rig { return newRig(t, bustest.Start(t).Services(), t.TempDir()) }

// blankBus has no streams at all.
func blankBus(t *testing.T) *eventlog.Bus {
	bus := bustest.Start(t).Services()
	for _, name := range []string{eventlog.LogStream, "OBJ_GODEL_CHECKPOINTS"} {
		require.NoError(t, bus.JetStream().DeleteStream(t.Context(), name))
	}
	return bus
}

func clusterBus(t *testing.T) *eventlog.Bus {
	var ports []int
	var routes, urls []string
	var held []net.Listener
	for range 3 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		held, ports, routes = append(held, listener), append(ports, listener.Addr().(*net.TCPAddr).Port), append(routes, "nats://"+listener.Addr().String())
	}
	var members []*server.Server
	for index, port := range ports {
		member, err := server.NewServer(&server.Options{
			ServerName: fmt.Sprint("n", index), Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: t.TempDir(), NoSigs: true, NoLog: true,
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port}, Routes: server.RoutesFromStr(strings.Join(routes, ",")),
		})
		require.NoError(t, err)
		require.NoError(t, held[index].Close())
		member.Start()
		t.Cleanup(member.Shutdown)
		require.True(t, member.ReadyForConnections(time.Minute))
		members, urls = append(members, member), append(urls, member.ClientURL())
	}
	require.Eventually(t, func() bool {
		return len(members[0].JetStreamClusterPeers())+len(members[1].JetStreamClusterPeers())+len(members[2].JetStreamClusterPeers()) == 3
	}, time.Minute, 10*time.Millisecond)
	bus, err := eventlog.Connect(strings.Join(urls, ","))
	require.NoError(t, err)
	t.Cleanup(bus.Close)
	require.NoError(t, bus.SetUp(t.Context()))
	return bus
}

func fact(text string) events.Event {
	return events.ExecStarted.New(events.Meta{ID: rand.Text(), Source: "/test", Team: "red"}, events.Execution{Command: []string{text}})
}

func (r rig) add(text string) uint64 {
	sequence, err := r.Bus.Append(r.t.Context(), eventlog.NodeFactSubject("main", "a"), fact(text))
	require.NoError(r.t, err)
	return sequence
}

func (r rig) read(subject string, after uint64) (entries []events.Entry) {
	_, err := r.Bus.Replay(r.t.Context(), subject, after, func(entry events.Entry) error {
		entries = append(entries, entry)
		return nil
	})
	require.NoError(r.t, err)
	return entries
}

func (r rig) seal() api.Seal {
	head, err := r.Seal(r.t.Context())
	require.NoError(r.t, err)
	return head
}

// trimTo trims until the stream begins there. A consumer that has just been given up may hold it at first.
func (r rig) trimTo(first uint64) {
	require.EventuallyWithT(r.t, func(t *assert.CollectT) {
		require.NoError(t, r.trim(r.t.Context()))
		stream, err := r.Bus.JetStream().Stream(r.t.Context(), eventlog.LogStream)
		require.NoError(t, err)
		require.Equal(t, first, stream.CachedInfo().State.FirstSeq)
	}, 2*time.Minute, 10*time.Millisecond)
}

func (r rig) verify() auditlog.Report {
	report, err := r.archive.Verify(r.t.Context(), r.head)
	require.NoError(r.t, err)
	require.Empty(r.t, report.Problems)
	return report
}

func TestATrimmedLogReadsAndTakesDecisionsAsBefore(t *testing.T) {
	for name, connect := range map[string]func(*testing.T) *eventlog.Bus{
		"one server": func(t *testing.T) *eventlog.Bus { return bustest.Start(t).Services() }, "cluster": clusterBus,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ctx := newRig(t, connect(t), t.TempDir()), t.Context()
			fences := map[string]uint64{}
			for _, cell := range []string{"main", "east"} {
				elected, err := r.Bus.Commit(ctx, cell, 0, []events.Event{control.SchedulerElected.New(events.Meta{ID: cell}, control.Election{Scheduler: cell})})
				require.NoError(t, err)
				fences[cell], err = r.Bus.Commit(ctx, cell, elected, []events.Event{fact("<decided>")})
				require.NoError(t, err)
			}
			between, last := time.Now(), uint64(0)
			// These fill more than a segment, and each a page.
			for range 6 {
				last = r.add(strings.Repeat("x", int(control.MaxEntrySize)-600))
			}
			before := r.read(eventlog.LogSubjects, 0)
			r.trimTo(last + 1)
			assert.GreaterOrEqual(t, r.verify().Segments, 2)

			r.add("later")
			after := r.read(eventlog.LogSubjects, 0)
			require.Len(t, after, len(before)+2)
			require.True(t, assert.ObjectsAreEqual(before, after[:len(before)]))
			assert.Equal(t, before[3:4], r.read(eventlog.DecisionSubjects("east"), 3))
			start, err := r.Bus.SequenceBefore(ctx, between)
			require.NoError(t, err)
			assert.Equal(t, fences["east"], start)

			for cell, fence := range fences {
				leader, err := r.Bus.Leader(ctx, cell)
				require.NoError(t, err)
				assert.Equal(t, cell, leader.Scheduler)
				_, err = r.Bus.Commit(ctx, cell, fence-1, []events.Event{fact("stale")})
				require.Error(t, err)
				_, err = r.Bus.Commit(ctx, cell, fence, []events.Event{fact("next")})
				require.NoError(t, err)
				_, err = r.Bus.Commit(ctx, cell, fence, []events.Event{fact("rival")})
				require.ErrorIs(t, err, eventlog.ErrFenced)
			}
		})
	}
}

func TestWhatIsStillNeededStaysInTheStream(t *testing.T) {
	t.Parallel()
	r, ctx := freshRig(t), t.Context()
	for range 6 {
		r.add("text")
		r.seal()
	}
	r.Retention = time.Hour
	r.trimTo(1)

	checkpoints, err := r.Bus.JetStream().ObjectStore(ctx, "GODEL_CHECKPOINTS")
	require.NoError(t, err)
	for name, sequence := range map[string]int{"ahead": 5, "behind": 2} {
		_, err = checkpoints.PutString(ctx, name, fmt.Sprintf(`{"version":1,"sequence":%d,"state":{}}`, sequence))
		require.NoError(t, err)
	}
	r.Retention = time.Nanosecond
	r.trimTo(3)

	require.NoError(t, checkpoints.Delete(ctx, "behind"))
	_, err = r.Bus.JetStream().CreateConsumer(ctx, eventlog.LogStream, jetstream.ConsumerConfig{
		Durable: "slow", DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 4,
	})
	require.NoError(t, err)
	r.trimTo(4)
	require.NoError(t, r.Bus.JetStream().DeleteConsumer(ctx, eventlog.LogStream, "slow"))
	r.trimTo(6)
}

func TestAnIdleLogIsNotTrimmedForEver(t *testing.T) {
	t.Parallel()
	r := freshRig(t)
	r.trimTo(0)
	r.add("text")
	for range 4 {
		r.trimTo(2)
	}
	assert.Equal(t, 2, r.verify().Records)
}

func TestASlowReaderMissesNothingOfATrim(t *testing.T) {
	t.Parallel()
	const count = 300
	r := freshRig(t)
	for range count {
		r.add("text")
	}
	var next uint64
	_, err := r.Bus.Replay(t.Context(), eventlog.NodeFactSubject("main", "a"), 0, func(entry events.Entry) error {
		if next++; entry.Sequence != next {
			return fmt.Errorf("entry %d in place of %d", entry.Sequence, next)
		}
		if next == 1 {
			return r.trim(t.Context())
		}
		return nil
	})
	require.NoError(t, err)
	assert.EqualValues(t, count, next)
}

func TestADamagedSegmentIsNotTrimmed(t *testing.T) {
	t.Parallel()
	r := freshRig(t)
	r.add("text")
	path := r.archive.Path(r.seal().Segment)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, bytes.Replace(content, []byte("text"), []byte("test"), 1), 0o600))
	require.ErrorContains(t, r.trim(t.Context()), "record 1 is not as it was sealed")
	assert.Len(t, r.read(eventlog.LogSubjects, 0), 1)

	r.Bus = blankBus(t)
	_, err = Rebuild(t.Context(), r.Config, 0)
	assert.ErrorContains(t, err, "record 1 is not as it was sealed")
}

func TestReplicasSealEachEntryOnce(t *testing.T) {
	t.Parallel()
	first := freshRig(t)
	replicas := []rig{first, newRig(t, first.Bus, first.Dir), newRig(t, first.Bus, first.Dir)}
	for range 15 {
		first.add("text")
		var working sync.WaitGroup
		for _, replica := range replicas {
			working.Go(func() { assert.NoError(t, replica.trim(t.Context())) })
		}
		working.Wait()
	}
	head, report := first.seal(), first.verify()
	assert.EqualValues(t, head.Last, report.Records)
	assert.Empty(t, report.Branches)
	assert.Len(t, first.read(eventlog.NodeFactSubject("main", "a"), 0), 15)

	_, err := newRig(t, first.Bus, t.TempDir()).Seal(t.Context())
	assert.ErrorContains(t, err, "give every audit service the same --blob-dir")
}

func texts(entries []events.Entry) (all []string) {
	for _, entry := range entries {
		var execution events.Execution
		_ = json.Unmarshal(entry.Events[0].Data, &execution)
		all = append(all, execution.Command...)
	}
	return all
}

func TestAnOlderBackupBranchesTheArchive(t *testing.T) {
	t.Parallel()
	r, ctx := freshRig(t), t.Context()
	r.trimTo(0)
	r.trimTo(r.add("trimmed") + 1)
	r.add("backed up")
	var backup bytes.Buffer
	_, err := r.Bus.BackUpLog(ctx, &backup)
	require.NoError(t, err)
	r.add("abandoned")
	abandoned := r.seal()

	restored := newRig(t, blankBus(t), r.Dir)
	_, err = restored.Bus.RestoreLog(ctx, &backup)
	require.NoError(t, err)
	require.NoError(t, restored.Bus.SetUp(ctx))
	restored.add("one")
	restored.trimTo(restored.add("two") + 1)
	assert.Equal(t, []uint64{abandoned.Segment + 1}, restored.verify().Branches)

	for segment, want := range map[uint64][]string{0: {"one", "two"}, abandoned.Segment: {"abandoned"}} {
		rebuilt := newRig(t, blankBus(t), r.Dir)
		_, err := Rebuild(ctx, rebuilt.Config, segment)
		require.NoError(t, err)
		assert.Equal(t, append([]string{"trimmed", "backed up"}, want...), texts(rebuilt.read(eventlog.LogSubjects, 0)))
		_, err = Rebuild(ctx, rebuilt.Config, segment)
		assert.ErrorContains(t, err, "has Godel's streams already")
	}
}

func TestALogThatWentBackByItselfDoesNotBranchTheArchive(t *testing.T) {
	t.Parallel()
	r, ctx := freshRig(t), t.Context()
	r.add("sealed")
	head := r.seal()
	require.NoError(t, Check(ctx, r.Bus, r.Dir, eventlog.Position{}))

	other := newRig(t, bustest.Start(t).Services(), r.Dir)
	for range 3 {
		require.ErrorIs(t, Check(ctx, other.Bus, r.Dir, eventlog.Position{}), eventlog.ErrDamaged)
		_, err := other.Seal(ctx)
		require.ErrorIs(t, err, eventlog.ErrDamaged)
		other.add("another log's")
	}
	trim, err := Salvage(ctx, other.Config)
	require.NoError(t, err)
	assert.Equal(t, head.Segment, trim.Segment, "nothing of that log is added")

	require.NoError(t, os.Truncate(r.archive.Path(head.Segment), 10))
	assert.ErrorIs(t, Check(ctx, other.Bus, r.Dir, eventlog.Position{}), ErrNoHead)
}

func TestSalvageSealsUpToTheFirstGap(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, blankBus(t), t.TempDir()), t.Context()
	// Unlike the real one, this log lets entries be deleted.
	stream, err := r.Bus.JetStream().CreateStream(ctx, jetstream.StreamConfig{Name: eventlog.LogStream, Subjects: []string{eventlog.LogSubjects}})
	require.NoError(t, err)
	r.add("first")
	early := r.add("sealed and lost")
	r.seal()
	sound, late := r.add("sound"), r.add("lost")
	r.add("beyond")
	require.NoError(t, errors.Join(stream.DeleteMsg(ctx, early), stream.DeleteMsg(ctx, late)))
	require.ErrorIs(t, Check(ctx, r.Bus, r.Dir, eventlog.Position{}), eventlog.ErrDamaged)

	trim, err := Salvage(ctx, r.Config)
	require.NoError(t, err)
	assert.Equal(t, sound, trim.Through)
	_, err = r.Seal(ctx)
	require.ErrorIs(t, err, eventlog.ErrDamaged, "a gap is never sealed over")
	rebuilt := newRig(t, blankBus(t), r.Dir)
	require.NoError(t, rebuilt.Bus.RebuildLog(ctx, trim))
	assert.Equal(t, []string{"first", "sealed and lost", "sound"}, texts(rebuilt.read(eventlog.LogSubjects, 0)))
}

func TestARestoreIsReportedInEachCell(t *testing.T) {
	t.Parallel()
	r, ctx := freshRig(t), t.Context()
	for _, cell := range []string{"main", "east"} {
		_, err := r.Bus.Commit(ctx, cell, 0, []events.Event{fact("decided")})
		require.NoError(t, err)
	}
	head := r.seal()
	var backup bytes.Buffer
	_, err := r.Bus.BackUpLog(ctx, &backup)
	require.NoError(t, err)
	restored, rebuilt := newRig(t, blankBus(t), r.Dir), newRig(t, blankBus(t), r.Dir)
	_, err = restored.Bus.RestoreLog(ctx, &backup)
	require.NoError(t, err)
	_, err = Rebuild(ctx, rebuilt.Config, 0)
	require.NoError(t, err)
	for _, copied := range []rig{restored, rebuilt} {
		for _, cell := range []string{"main", "east"} {
			marks := copied.read(eventlog.ObservationSubject(cell, "*"), 0)
			require.Len(t, marks, 1)
			report, err := control.ObservedRestore.Data(marks[0].Events[0])
			require.NoError(t, err)
			assert.Equal(t, head.Until, report.Until)
		}
	}
}

func TestTheProofOfACutTailIsKept(t *testing.T) {
	t.Parallel()
	r := freshRig(t)
	r.add("text")
	cut := r.seal()
	require.NoError(t, os.Remove(r.archive.Path(cut.Segment)))
	r.add("more")

	ctx, cancel := context.WithCancel(t.Context())
	r.Interval, r.Retention, r.Ready = time.Hour, 0, cancel
	require.ErrorIs(t, Run(ctx, r.Config), context.Canceled)
	kept, err := auditlog.ReadHead(r.headFile() + ".1")
	require.NoError(t, err)
	assert.Equal(t, cut, kept)
	head, err := auditlog.ReadHead(r.headFile())
	require.NoError(t, err)
	assert.EqualValues(t, 2, head.Last, "the stream still had both")
}

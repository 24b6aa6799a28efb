package eventlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/events"
)

// positionHeader holds a copied fact's place in the log, as "<sequence>.<index in the entry>".
const positionHeader = "Godel-Position"

type position struct {
	Sequence uint64 `json:"sequence"`
	Index    int    `json:"index"`
}

func (p position) after(other position) bool {
	return p.Sequence > other.Sequence || (p.Sequence == other.Sequence && p.Index > other.Index)
}

// Relay copies each team's facts from the log to the TeamStream in the team's account, in order and
// once each. It carries on from the last fact that each copy holds, or from its checkpoint if that
// is later and the copy has lost nothing since.
// A team whose account fails falls behind alone, and catches up when the account answers again.
type Relay struct {
	log *Bus
	// checkpoints have what each copy ended in when it had all that the log then held.
	checkpoints *Checkpoints[map[string]position]

	mutex sync.Mutex
	teams map[string]*teamCopy
	// passedOver has, for each team that is not in teams, the last entry with a fact of it that Run has read.
	passedOver map[string]uint64
	// rewind ends the present Run, so that the next starts from what the copies hold.
	rewind context.CancelCauseFunc
}

type teamCopy struct {
	bus          *Bus
	createdAfter uint64
	copied       position
	// stalled says that it gets no facts until the next rewind.
	stalled atomic.Bool
}

const stallCheckInterval = 500 * time.Millisecond

// NewRelay returns a relay of the log that bus reaches, for a cell's teams, of which it has none yet.
func NewRelay(log *Bus, cell string) *Relay {
	return &Relay{
		log: log, checkpoints: NewCheckpoints[map[string]position](log, "relay-"+cell, 1),
		teams: map[string]*teamCopy{}, passedOver: map[string]uint64{}, rewind: func(error) {},
	}
}

var errRewind = errors.New("a team joined or came back, or the bus restarted")

// Add creates a team's streams in its account, which the relay closes in the end. For a new team,
// createdAfter is the sequence just before its first fact, and for any other 0.
func (r *Relay) Add(ctx context.Context, name string, account *Bus, createdAfter uint64) error {
	if err := account.SetUpTeam(ctx); err != nil {
		account.Close()
		return err
	}
	team := &teamCopy{bus: account, createdAfter: createdAfter}
	copiedThrough, complete := createdAfter, createdAfter != 0
	// A rewind holds up every team's facts, so a new team gets the few that it has missed by itself.
	if complete && r.hasPassedOver(name) {
		var err error
		copiedThrough, err = r.log.Replay(ctx, LogSubjects, createdAfter, func(entry events.Entry) error { return team.copyOwn(ctx, name, entry) })
		complete = err == nil
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.teams[name] != nil {
		account.Close()
		return nil
	}
	r.teams[name] = team
	if !complete || r.passedOver[name] > copiedThrough {
		r.rewind(errRewind)
	}
	delete(r.passedOver, name)
	return nil
}

func (r *Relay) hasPassedOver(name string) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.passedOver[name] != 0
}

// copyOwn copies the facts of an entry that are the team's.
func (t *teamCopy) copyOwn(ctx context.Context, name string, entry events.Entry) error {
	for index, fact := range entry.Events {
		if fact.Team != name {
			continue
		}
		here := position{entry.Sequence, index}
		if err := t.bus.copyFact(ctx, fact, here); err != nil {
			return err
		}
		t.copied = here
	}
	return nil
}

// Close ends the connections to the teams' accounts.
func (r *Relay) Close() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, team := range r.teams {
		team.bus.Close()
	}
}

// Run copies until ctx ends or the log cannot be read, after which it can be run again.
func (r *Relay) Run(ctx context.Context) error {
	defer r.checkpoints.Wait()
	// A server that crashed may have lost the ends of the copies.
	reconnects := r.log.conn.NATS().StatusChanged(nats.CONNECTED)
	defer r.log.conn.NATS().RemoveStatusListener(reconnects)
	for {
		pass, rewind := context.WithCancelCause(ctx)
		r.mutex.Lock()
		r.rewind = rewind
		teams := maps.Clone(r.teams)
		r.mutex.Unlock()
		for _, team := range teams {
			team.stalled.Store(false)
		}
		var watching sync.WaitGroup
		watching.Go(func() {
			r.watch(pass, reconnects)
			rewind(errRewind)
		})
		err := r.copyFrom(pass, teams)
		rewind(err)
		if watching.Wait(); !errors.Is(context.Cause(pass), errRewind) {
			return err
		}
	}
}

// watch returns when the copies must be read anew, or ctx ends.
func (r *Relay) watch(ctx context.Context, reconnects <-chan nats.Status) {
	for {
		select {
		case <-reconnects:
			return
		case <-ctx.Done():
			return
		case <-time.After(stallCheckInterval):
		}
		for name, team := range r.joined() {
			if !team.stalled.Load() {
				continue
			}
			if _, err := team.bus.lastCopied(ctx, name); err == nil {
				return
			}
		}
	}
}

func (r *Relay) joined() map[string]*teamCopy {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return maps.Clone(r.teams)
}

func (r *Relay) copyFrom(ctx context.Context, teams map[string]*teamCopy) error {
	// A copy that is empty gets no more history than it would keep.
	horizon, err := r.log.SequenceBefore(ctx, time.Now().Add(-teamStreamAge))
	if err != nil {
		return err
	}
	complete, checked, err := r.checkpoints.Load(ctx)
	if err != nil {
		return err
	}
	starts := []uint64{}
	for name, team := range teams {
		team.copied, err = team.bus.lastCopied(ctx, name)
		if team.report(ctx, name, err); err != nil {
			continue
		}
		start := max(team.copied.Sequence, horizon+1, team.createdAfter+1) - 1
		if last, known := complete[name]; known && (!last.after(team.copied) || last.Sequence <= horizon) {
			start = max(start, checked)
		}
		starts = append(starts, start)
	}
	if horizon = max(horizon, checked); len(starts) > 0 {
		horizon = slices.Min(starts)
	}
	return r.log.Follow(ctx, LogSubjects, horizon, func(entry events.Entry) error {
		for index, fact := range entry.Events {
			team := r.destination(fact, entry.Sequence)
			if here := (position{entry.Sequence, index}); team != nil && !team.stalled.Load() && here.after(team.copied) {
				team.report(ctx, fact.Team, team.bus.copyFact(ctx, fact, here))
				team.copied = here
			}
		}
		if r.checkpoints.isDue(entry.Events) {
			r.checkpoints.save(ctx, r.complete(ctx), entry.Sequence)
		}
		return ctx.Err()
	})
}

// complete has the copies that lack no fact which the pass has read.
func (r *Relay) complete(pass context.Context) map[string]position {
	ends := map[string]position{}
	for name, team := range r.joined() {
		// A team that joins late ends the pass.
		if !team.stalled.Load() && pass.Err() == nil {
			ends[name] = team.copied
		}
	}
	return ends
}

// destination returns nil for a fact of a team that has not been added, and notes that it was passed over.
func (r *Relay) destination(fact events.Event, sequence uint64) *teamCopy {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	team := r.teams[fact.Team]
	if team == nil {
		r.passedOver[fact.Team] = max(r.passedOver[fact.Team], sequence)
	}
	return team
}

// report stalls the copy if a call to its account failed.
func (t *teamCopy) report(ctx context.Context, name string, err error) {
	if was := t.stalled.Swap(err != nil); !was && err != nil && ctx.Err() == nil {
		slog.Warn("a team's facts wait until its NATS account answers", "team", name, "error", err)
	}
}

func (b *Bus) lastCopied(ctx context.Context, team string) (position, error) {
	var last position
	if !b.conn.NATS().IsConnected() {
		return last, nats.ErrDisconnected
	}
	stream, err := b.setUpTeamStream(ctx)
	if err != nil {
		return last, err
	}
	message, err := b.conn.LastMessage(ctx, stream, events.FactSubjects(team))
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return last, nil
	}
	if err == nil {
		// After a message that is not the relay's, copying starts over rather than stop for every team.
		_, _ = fmt.Sscanf(message.Header.Get(positionHeader), "%d.%d", &last.Sequence, &last.Index)
	}
	return last, err
}

func (b *Bus) copyFact(ctx context.Context, fact events.Event, at position) error {
	message, err := natsbus.Structured(events.FactSubject(fact), control.Redact(fact))
	if err != nil {
		return err
	}
	message.Header.Set(positionHeader, fmt.Sprintf("%d.%d", at.Sequence, at.Index))
	// The id makes a second relay harmless.
	_, err = b.conn.Publish(ctx, message, jetstream.WithMsgID(fact.ID))
	return err
}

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
		teams: map[string]*teamCopy{}, rewind: func(error) {},
	}
}

var errRewind = errors.New("a team joined or came back, or the bus restarted")

// Add creates a team's streams in its account, which the relay closes in the end. The log has no
// facts of the team up to the sequence createdAfter, which spares a new team a search of all of it.
func (r *Relay) Add(ctx context.Context, team string, account *Bus, createdAfter uint64) error {
	if err := account.SetUpTeam(ctx); err != nil {
		account.Close()
		return err
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.teams[team] != nil {
		account.Close()
		return nil
	}
	r.teams[team] = &teamCopy{bus: account, createdAfter: createdAfter}
	r.rewind(errRewind)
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
			team := r.destination(fact)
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

func (r *Relay) destination(fact events.Event) *teamCopy {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.teams[fact.Team]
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
	message, err := natsbus.Structured(events.FactSubject(fact), fact)
	if err != nil {
		return err
	}
	message.Header.Set(positionHeader, fmt.Sprintf("%d.%d", at.Sequence, at.Index))
	// The id makes a second relay harmless.
	_, err = b.conn.Publish(ctx, message, jetstream.WithMsgID(fact.ID))
	return err
}

// Package rlm answers questions about inputs that no prompt could hold, by letting a model program
// its way through them in sandboxes, and hand parts to other agents like itself.
//
// It is a client of the platform. It learns of runs from the log and reports to the scheduler, which
// makes the facts and the ledger's entries. It reaches sandboxes through the gateway, as the member who
// asked. Ordering: a reply is in the run's journal before it is used or billed, and a report holds
// totals, so neither a repeat nor a restart pays twice. Replicas share the runs by claiming journals.
// Back-pressure: a team's runs beyond maxActive stay queued.
package rlm

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/rlm/internal/llm"
	"godel.dev/godel/services/rlm/internal/models"
	"godel.dev/godel/services/rlm/internal/source"
)

// Config is what the service needs.
type Config struct {
	Bus *eventlog.Bus
	// BlobDir and Keyring are the gateway's.
	BlobDir, Keyring string
	// Private are the host's paths that no team's grant reaches.
	Private []string
	// Gateway returns a client with the token of the run that has that id.
	Gateway func(run string) (*client.Client, error)
	// Ready is called once the log has been read.
	Ready func()
}

const (
	checkpointVersion = 1
	// maxActive is for each team, in each replica.
	maxActive = 32
	// claimInterval is how soon the run of a replica that has died is taken over.
	claimInterval = time.Second
)

// known is the service's checkpoint.
type known struct {
	Directory *tenancy.Directory `json:"directory"`
	RLM       *rlmruns.Registry  `json:"book"`
}

type service struct {
	Config
	fold    *eventlog.Fold[known]
	store   rlmstore.Store
	vault   *vault.Vault
	library *source.Library
	gates   models.Gates
	// wakeUp says that there may be a run to take up.
	wakeUp chan struct{}

	mutex sync.Mutex
	// active has the team of each run that this process carries out.
	active map[string]string
}

// Run serves until ctx ends. The runs that it then has are resumed by the next to start.
func Run(ctx context.Context, config Config) (err error) {
	if err := config.Bus.SetUp(ctx); err != nil {
		return err
	}
	s := &service{Config: config, store: rlmstore.In(config.BlobDir), wakeUp: make(chan struct{}, 1), active: map[string]string{}}
	s.library, s.gates.Complete = source.NewLibrary(s.store.IndexDir(), config.Private), llm.Complete
	if s.vault, err = vault.Open(blob.VaultDir(config.BlobDir), config.Keyring); err != nil {
		return err
	}
	if s.fold, err = eventlog.LoadFold(ctx, config.Bus, "rlm", checkpointVersion, func(stored *known) known {
		return *cmp.Or(stored, &known{tenancy.New(), &rlmruns.Registry{}})
	}, s.apply); err != nil {
		return err
	}
	defer telemetry.OfferLag("rlm", s.fold.Lag)()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.fold.Follow(ctx) })
	group.Go(func() error { return s.dispatch(ctx) })
	group.Go(func() error { return s.prune(ctx) })
	config.Ready()
	return group.Wait()
}

func (s *service) apply(k known, event events.Event) {
	if err := errors.Join(k.Directory.Apply(event), k.RLM.Apply(event)); err != nil {
		slog.Error("skipping an event that cannot be read", "error", err)
	}
	if event.Type == control.RLMAdmitted.Name || event.Type == events.RLMStopping.Name {
		s.wake()
	}
}

func (s *service) wake() {
	select {
	case s.wakeUp <- struct{}{}:
	default:
	}
}

func (s *service) find(id string) (run rlmruns.Run) {
	s.fold.Read(func(k known) { run = k.RLM.Runs[id] })
	return run
}

func (s *service) dispatch(ctx context.Context) error {
	var runs sync.WaitGroup
	defer runs.Wait()
	for {
		for _, id := range s.activateRuns() {
			runs.Go(func() {
				err := s.executeRun(ctx, id)
				if err != nil && ctx.Err() == nil && !errors.Is(err, rlmstore.ErrClaimed) {
					slog.Error("a run cannot go on; trying again", "run", id, "error", err)
				}
				s.mutex.Lock()
				delete(s.active, id)
				if s.mutex.Unlock(); err == nil {
					s.wake()
				}
			})
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-s.wakeUp:
		case <-time.After(claimInterval):
		}
	}
}

// activateRuns marks the oldest open runs that there is room for as active.
func (s *service) activateRuns() (ids []string) {
	var open []api.RLMRun
	s.fold.Read(func(k known) {
		for _, run := range k.RLM.Runs {
			if !run.View.State.Ended() {
				open = append(open, run.View)
			}
		}
	})
	slices.SortFunc(open, func(a, b api.RLMRun) int { return a.CreatedAt.Compare(b.CreatedAt) })
	s.mutex.Lock()
	defer s.mutex.Unlock()
	busy := map[string]int{}
	for _, team := range s.active {
		busy[team]++
	}
	for _, run := range open {
		if s.active[run.ID] == "" && (busy[run.Team] < maxActive || run.State == api.RLMStopping) && !s.store.IsClaimed(run.ID) {
			s.active[run.ID], ids = run.Team, append(ids, run.ID)
			busy[run.Team]++
		}
	}
	return ids
}

func (s *service) prune(ctx context.Context) error {
	for {
		if err := s.store.Prune(time.Now().Add(-api.Retention), func(id string) bool { return s.find(id).View.ID != "" }); err != nil {
			slog.Warn("old runs, indexes and replies were not all removed", "error", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Hour):
		}
	}
}

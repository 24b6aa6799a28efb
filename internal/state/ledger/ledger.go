// Package ledger folds the log's decisions into what everyone has spent. It has no I/O and no clock.
//
// Decisions must come in the log's order, and any of them may come again at any later time. The
// ledger keeps exact quantities and rounds only the cost of each line, down, so every grouping of a
// report has the same total. Nothing here blocks or locks: reads change nothing, and may run
// together, but not beside Apply.
package ledger

import (
	"errors"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Version is that of a Ledger's JSON and of the fold's meaning.
const Version = 1

// Ledger is the state of the fold. Its JSON is a checkpoint, which Restore makes usable.
type Ledger struct {
	// Directory has no tokens.
	Directory *tenancy.Directory `json:"directory"`
	// Now is the latest logged time. This and all other plain times are Unix milliseconds.
	Now      int64      `json:"now"`
	Accounts []*account `json:"accounts"`
	// Runs and Storage are what is not booked yet, by sandbox. A team's snapshots are kept as "/" and its name.
	Runs    map[string]run  `json:"runs"`
	Storage map[string]span `json:"kept"`
	// Outages has each node's latest.
	Outages map[string]outage `json:"outages"`
	// Budgets has the scopes that have one, by name.
	Budgets    map[string]budget     `json:"budgets"`
	Watermarks map[string]*watermark `json:"marks"`
	// Holders are the nodes that hold their sandboxes to allowances, each with the DownSince of its present run.
	Holders map[string]int64 `json:"holders,omitempty"`
	// Settled is when overruns were last taken off their runs.
	Settled int64 `json:"settled,omitempty"`

	accountByKey map[string]int
	booked       map[totalKey]api.Money
}

// Restore makes a Ledger from a checkpoint, which it takes over, or an empty one from nil.
func Restore(l *Ledger) *Ledger {
	if l == nil {
		l = &Ledger{
			Directory: tenancy.New(), Runs: map[string]run{}, Storage: map[string]span{},
			Outages: map[string]outage{}, Budgets: map[string]budget{}, Watermarks: map[string]*watermark{},
		}
	}
	l.accountByKey = map[string]int{}
	for index := range l.Accounts {
		l.index(index)
	}
	l.recount()
	return l
}

// folds leaves out sandbox.finished and request.repeated, which only say again what another fact has.
var folds = map[string]func(*Ledger, events.Event) error{
	// Only a later generation finds a run to end.
	events.SandboxQueued.Name:          decoded((*Ledger).endRun),
	events.StorageChanged.Name:         decoded((*Ledger).chargeTeamStorage),
	events.SandboxRunning.Name:         decoded((*Ledger).startRun),
	events.SandboxResumed.Name:         decoded((*Ledger).startRun),
	events.SandboxPaused.Name:          decoded((*Ledger).endRun),
	events.SandboxStopping.Name:        decoded((*Ledger).markStopping),
	events.SandboxStopped.Name:         decoded((*Ledger).endSandbox),
	events.SandboxFailed.Name:          decoded((*Ledger).endSandbox),
	events.SandboxSaved.Name:           decoded((*Ledger).chargeSandboxStorage),
	events.SandboxFinished.Name:        decoded((*Ledger).chargeSandboxStorage),
	events.SandboxPulled.Name:          decoded((*Ledger).chargeSandboxStorage),
	events.SandboxDiscarded.Name:       decoded((*Ledger).chargeSandboxStorage),
	events.VolumeConfigured.Name:       decoded((*Ledger).chargeVolume),
	events.VolumeRemoved.Name:          decoded((*Ledger).endVolume),
	events.UsageRecorded.Name:          decoded((*Ledger).record),
	events.UsageVoided.Name:            (*Ledger).applyVoid,
	control.SandboxHeld.Name:           decoded((*Ledger).skipHold),
	control.LogRestored.Name:           (*Ledger).skipRestore,
	control.NodeChanged.Name:           decoded((*Ledger).changeNode),
	control.NodeJoined.Name:            decoded((*Ledger).joinNode),
	events.OrganisationConfigured.Name: (*Ledger).configureScope,
	events.TeamConfigured.Name:         (*Ledger).configureScope,
	events.MemberConfigured.Name:       (*Ledger).configureScope,
	events.PriceSet.Name:               (*Ledger).configure,
	events.BudgetAlerted.Name:          (*Ledger).configure,
	events.BudgetExhausted.Name:        (*Ledger).configure,
}

func decoded[T any](fold func(l *Ledger, data T, at int64)) func(*Ledger, events.Event) error {
	return func(l *Ledger, event events.Event) error {
		return events.Type[T]{Name: event.Type}.With(event, func(data T) { fold(l, data, event.Time.UnixMilli()) })
	}
}

// Apply folds one decision. It does not decode those that have no bearing on money.
func (l *Ledger) Apply(event events.Event) error {
	fold := folds[event.Type]
	if fold == nil || l.isRepeat(event) {
		return nil
	}
	before := l.Now
	l.Now = max(before, event.Time.UnixMilli())
	if l.Now/hour != before/hour {
		l.bookExpired()
	}
	if l.Now-l.Settled >= settleInterval || event.Type == events.BudgetExhausted.Name {
		l.settle()
	}
	return fold(l, event)
}

func (l *Ledger) applyVoid(event events.Event) error {
	return errors.Join(decoded((*Ledger).void)(l, event), l.configure(event))
}

func (l *Ledger) configure(event events.Event) error { return l.Directory.Apply(event) }

// watermark is the latest time logged about a team or a node, with the ids of the events at that time.
type watermark struct {
	Time time.Time       `json:"time"`
	IDs  map[string]bool `json:"ids"`
}

// isRepeat needs little memory because logged time never runs backwards. That holds only within a
// cell, so each team and each node has a watermark of its own, for each cell that writes about it.
func (l *Ledger) isRepeat(event events.Event) bool {
	about := event.Team
	if about == "" {
		about = "/" + event.Subject
	}
	if cell := control.DecidedBy(event); cell != api.DefaultCell {
		about += " " + cell
	}
	last := l.Watermarks[about]
	switch {
	case last == nil || event.Time.After(last.Time):
		l.Watermarks[about] = &watermark{event.Time, map[string]bool{event.ID: true}}
	case event.Time.Before(last.Time) || last.IDs[event.ID]:
		return true
	default:
		last.IDs[event.ID] = true
	}
	return false
}

// readAt keeps a reader whose clock is behind the log's from seeing less than is booked.
func (l *Ledger) readAt(now time.Time) int64 { return max(now.UnixMilli(), l.Now) }

func utc(at int64) time.Time { return time.UnixMilli(at).UTC() }

package control

import (
	"strings"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// What the schedulers record about each other.
var (
	// SchedulerElected makes one of a cell's schedulers its leader. As any decision does, it moves the
	// fence, so that the one before can commit nothing more.
	SchedulerElected = define[Election](eventwire.KindInternal, "scheduler.elected")
	ConfigCopied     = define[CopiedConfig](eventwire.KindInternal, "config.copied")
)

// Election names a cell's leader.
type Election struct {
	// Scheduler is new each time that a process stands by.
	Scheduler string `json:"scheduler"`
	Host      string `json:"host"`
	Pid       int    `json:"pid"`
}

// CopiedConfig is what a cell has taken over from an entry of another's.
type CopiedConfig struct {
	Sequence uint64         `json:"sequence"`
	Events   []events.Event `json:"events"`
}

const schedulerSource = "/godel/scheduler"

// SchedulerSource is the source of a cell's decisions.
func SchedulerSource(cell string) string {
	if cell == api.DefaultCell {
		return schedulerSource
	}
	return schedulerSource + "/" + cell
}

// DecidedBy is the cell that a decision came from.
func DecidedBy(decision events.Event) string {
	if cell, named := strings.CutPrefix(decision.Source, schedulerSource+"/"); named {
		return cell
	}
	return api.DefaultCell
}

var sharedTypes = map[string]bool{
	events.OrganisationConfigured.Name: true, events.TeamConfigured.Name: true, events.MemberConfigured.Name: true, events.PriceSet.Name: true, TokenStored.Name: true,
	events.RolloutStarted.Name: true, events.RolloutChanged.Name: true, events.RolloutRemoved.Name: true, events.DrainChanged.Name: true,
	events.ModelConfigured.Name: true, events.ModelRemoved.Name: true, CapsLayered.Name: true,
}

// IsShared reports whether an event holds in every cell, whichever decided it.
func IsShared(event events.Event) bool { return sharedTypes[event.Type] }

package chaos

import (
	"fmt"
	"strings"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// violations are the ways in which a rule was broken.
type violations []string

func (v *violations) unless(holds bool, format string, args ...any) {
	if !holds {
		*v = append(*v, fmt.Sprintf(format, args...))
	}
}

func (v violations) err() error {
	if len(v) == 0 {
		return nil
	}
	return fmt.Errorf("%d violations:\n%s", len(v), strings.Join(v[:min(len(v), 20)], "\n"))
}

// isEffect reports whether an event is the one thing that its request does, which a repeat must not do again.
func (e logged) isEffect() bool {
	switch e.Type {
	case events.SandboxQueued.Name:
		return e.sandbox.Generation == 1 && e.sandbox.Parent == ""
	case events.SandboxMigrating.Name:
		return e.RequestID != ""
	case events.SnapshotRequested.Name:
		occasion := dataOf[api.Snapshot](e.Event).Occasion
		return occasion == api.ForRequest || occasion == api.ForFork || occasion == api.ForRestore
	}
	return e.Type == events.UsageRecorded.Name || e.Type == events.SnapshotRemoved.Name && dataOf[api.Snapshot](e.Event).Occasion == api.ForRequest
}

// oneOutcome: each acknowledged request was decided once, and what it began has ended once.
func (h *history) oneOutcome(acknowledged map[request]bool) (broken violations) {
	answered, effects, keys := map[request]bool{}, map[request]int{}, map[string]int{}
	ends := map[string]int{}
	for _, event := range h.events {
		asked := request{event.Team, event.RequestSource, event.RequestID}
		if answered[asked] = true; event.isEffect() {
			effects[asked]++
			broken.unless(effects[asked] == 1, "the request %v had its effect again, in %s", asked, event.Type)
		}
		switch event.Type {
		case control.KeyUsed.Name:
			keys[dataOf[control.KeyUse](event.Event).Key]++
		case events.SandboxStopped.Name, events.SandboxFailed.Name:
			ends[event.Subject]++
		case events.SandboxFinished.Name:
			ends["job "+event.Subject]++
		case events.SnapshotCreated.Name, events.SnapshotFailed.Name:
			ends[dataOf[api.Snapshot](event.Event).ID]++
		}
	}
	for asked := range acknowledged {
		decided := keys[eventwire.DeriveID(asked.team, asked.source, asked.id)]
		broken.unless(decided == 1 && answered[asked], "the request %v was acknowledged, and decided %d times", asked, decided)
	}
	for id, sandbox := range h.sandboxes {
		if sandbox.State.Ended() || sandbox.Labels["session"] != "resident" {
			broken.unless(sandbox.State.Ended() && ends[id] == 1, "%s of %s, with the labels %v, is %s (%s) on %s, and has ended %d times",
				id, sandbox.CreatedAt, sandbox.Labels, sandbox.State, sandbox.Reason, sandbox.Node, ends[id])
			broken.unless(!sandbox.IsJob() || ends["job "+id] == 1, "the job %s has finished %d times", id, ends["job "+id])
		}
	}
	for id, snapshot := range h.snapshots {
		broken.unless(ends[id] == 1, "%s of %s is %s, and has had %d outcomes", id, snapshot.Sandbox, snapshot.State, ends[id])
	}
	return broken
}

// noOrphans: each sandbox that the log has on a node has one guest, there, and there are no others.
func (h *history) noOrphans(guests []guest) (broken violations) {
	alive, spare := map[string]int{}, map[string]int{}
	for _, running := range guests {
		if running.ID == "" {
			spare[running.node]++
			broken.unless(running.node != "" && spare[running.node] <= warmPool, "the guest %d on the node %q is an orphan: it has no sandbox", running.pid, running.node)
			continue
		}
		alive[running.ID]++
		sandbox := h.sandboxes[running.ID]
		broken.unless(sandbox != nil && !sandbox.State.Ended() && sandbox.Node == running.node && sandbox.Generation == running.Generation,
			"generation %d of %s on %s is an orphan: the log does not have it there", running.Generation, running.ID, running.node)
	}
	for id, sandbox := range h.sandboxes {
		broken.unless(sandbox.State.Ended() || alive[id] == 1, "%s is %s, and alive %d times", id, sandbox.State, alive[id])
	}
	return broken
}

// oneGenerationRouted: no command began in a generation once a later one was running.
func (h *history) oneGenerationRouted() (broken violations) {
	began := map[control.Ref]time.Time{}
	for _, event := range h.events {
		if event.Type == events.SandboxRunning.Name {
			began[control.Ref{ID: event.Subject, Generation: event.sandbox.Generation}] = event.Time
		}
	}
	for _, event := range h.events {
		if event.Type != events.ExecStarted.Name {
			continue
		}
		// A node derives the fact's id from the generation, among others.
		command, ranIn := dataOf[events.Execution](event.Event), 0
		for generation := 1; generation <= h.sandboxes[event.Subject].Generation; generation++ {
			ref := control.Ref{ID: event.Subject, Generation: generation}
			if event.ID == eventwire.DeriveID(event.Type, ref, command.Process, command.StartedAt.UnixNano()) {
				ranIn = generation
			} else if running, ran := began[ref]; ran && ranIn != 0 {
				broken.unless(command.StartedAt.Before(running), "%s began in generation %d of %s when %d was running", command.Process, ranIn, ref.ID, generation)
			}
		}
		broken.unless(ranIn != 0, "%s ran in no generation of %s", command.Process, event.Subject)
	}
	return broken
}

// billedOnce: nobody pays for more time than passed while a sandbox was running, in whatever generation.
// The rows are by team and session.
func (h *history) billedOnce(rows []api.UsageRow) (broken violations) {
	since, ran, reported := map[string]time.Time{}, map[[2]string]float64{}, map[string]int64{}
	for _, event := range h.events {
		if event.Type == events.UsageRecorded.Name {
			reported[event.Team]++
		}
		if sandbox := event.sandbox; sandbox != nil {
			from, open := since[sandbox.ID]
			if runs := sandbox.State == api.Running || sandbox.State == api.Stopping; runs && !open {
				since[sandbox.ID] = event.Time
			} else if !runs && open {
				delete(since, sandbox.ID)
				ran[[2]string{sandbox.Team, sandbox.Labels["session"]}] += float64(event.Time.UnixMilli()-from.UnixMilli()) / 1000 * float64(sandbox.Resources.CPU) / float64(api.Core)
			}
		}
	}
	for _, row := range rows {
		const rounding = 1e-4
		most := ran[[2]string{row.Group["team"], row.Group["label:session"]}]
		broken.unless(row.CPUSeconds <= most+rounding, "%v is billed for %.3f CPU seconds and ran for %.3f", row.Group, row.CPUSeconds, most)
		reported[row.Group["team"]] -= row.Quantity
	}
	for team, missing := range reported {
		broken.unless(missing == 0, "the ledger lacks %d of the spends of team %s", missing, team)
	}
	return broken
}

// withinQuotas: no team ever had more than its quota on nodes, or any outside its cell.
func (h *history) withinQuotas() (broken violations) {
	holding := map[string]map[string]bool{}
	for _, event := range h.events {
		sandbox := event.sandbox
		if sandbox == nil {
			continue
		}
		if holding[sandbox.Team] == nil {
			holding[sandbox.Team] = map[string]bool{}
		}
		held := holding[sandbox.Team]
		if delete(held, sandbox.ID); sandbox.Node != "" && !sandbox.State.Ended() {
			held[sandbox.ID] = true
			broken.unless(len(held) <= quota, "team %s had %d sandboxes at %s", sandbox.Team, len(held), event.Time)
			isEast := organisations[sandbox.Team] == otherCell
			broken.unless(isEast == (event.cell == otherCell) && strings.HasPrefix(sandbox.Node, event.cell), "the cell %s put %s of team %s on %s", event.cell, sandbox.ID, sandbox.Team, sandbox.Node)
		}
	}
	return broken
}

// oneAuthor: a cell's decisions read each input once, which two schedulers that both commit would not.
func (h *history) oneAuthor() (broken violations) {
	read := map[string]uint64{}
	advance := func(input string, to uint64) {
		broken.unless(to > read[input], "%s were read up to %d after %d", input, to, read[input])
		read[input] = to
	}
	for _, event := range h.events {
		if event.Type != control.InputRead.Name {
			continue
		}
		cursors := dataOf[control.Cursors](event.Event)
		for team, sequence := range cursors.Requests {
			advance("the requests of "+team, sequence)
		}
		if cursors.Observations != 0 {
			advance("the observations of "+event.cell, cursors.Observations)
		}
	}
	return broken
}

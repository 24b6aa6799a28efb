package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
)

const (
	// endedInFleet bounds the ended sandboxes that the console is sent. It gets all that are live.
	endedInFleet = 1000
	// fleetPause gathers a burst of changes into one line, and fleetHeartbeat tells a quiet stream from a dead one.
	fleetPause     = 250 * time.Millisecond
	fleetHeartbeat = 10 * time.Second
)

// fleetRow is what the console's lists show of a sandbox. A whole one may hold a long prompt and its output.
type fleetRow struct {
	ID         string            `json:"id"`
	Name       string            `json:"name,omitempty"`
	Team       string            `json:"team"`
	Member     string            `json:"member"`
	State      api.State         `json:"state"`
	Reason     api.Reason        `json:"reason,omitempty"`
	Health     api.Condition     `json:"health,omitempty"`
	Backend    string            `json:"backend,omitempty"`
	Node       string            `json:"node,omitempty"`
	Generation int               `json:"generation"`
	Priority   int               `json:"priority,omitempty"`
	Queue      api.QueuePlace    `json:"queue,omitzero"`
	Command    string            `json:"command,omitempty"`
	Branch     string            `json:"branch,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	Parent     string            `json:"parent,omitempty"`
	Resources  api.Resources     `json:"resources"`
	CreatedAt  time.Time         `json:"created_at"`
	ExitCode   *int              `json:"exit_code,omitempty"`
	Failed     bool              `json:"failed,omitempty"`
	RetriedAs  string            `json:"retried_as,omitempty"`
}

func rowOf(s *api.Sandbox) fleetRow {
	row := fleetRow{
		ID: s.ID, Name: s.Name, Team: s.Team, Member: s.Member, State: s.State, Reason: s.Reason, Health: s.Health, Backend: s.Backend, Node: s.Node,
		Generation: s.Generation, Priority: s.Priority, Command: fmt.Sprintf("%.200s", strings.Join(s.Command, " ")), Branch: s.Branch,
		Labels: s.Labels, Parent: s.Parent, Resources: s.Resources, CreatedAt: s.CreatedAt, Failed: s.Failed, RetriedAs: s.RetriedAs,
	}
	if s.Queue != nil {
		row.Queue = *s.Queue
	}
	if s.JobResult != nil {
		row.ExitCode = &s.ExitCode
	}
	return row
}

// fleetChange is a line of the stream. The first has every row.
type fleetChange struct {
	Now     time.Time  `json:"now"`
	Changed []fleetRow `json:"changed,omitempty"`
	Removed []string   `json:"removed,omitempty"`
	// Older counts the ended sandboxes that are left out.
	Older int `json:"older"`
}

// fleetReader is what one console has been sent.
type fleetReader struct{ sent map[string]sentRow }

// sentRow tells a change without comparing sandboxes, since the view replaces each one that changes.
type sentRow struct {
	stored *api.Sandbox
	place  api.QueuePlace
}

func (f *fleetReader) next(v *view, caller api.Caller) fleetChange {
	var stored, ended []*api.Sandbox
	for _, sandbox := range v.selected(caller, api.Selector{All: true}) {
		if hasEnded(sandbox) {
			ended = append(ended, sandbox)
		} else {
			stored = append(stored, sandbox)
		}
	}
	slices.SortStableFunc(ended, func(a, b *api.Sandbox) int { return a.EndedAt.Compare(b.EndedAt) })
	change := fleetChange{Now: time.Now(), Older: max(0, len(ended)-endedInFleet)}
	stored = append(stored, ended[change.Older:]...)
	sent := make(map[string]sentRow, len(stored))
	for index, sandbox := range v.withQueuePlaces(slices.Clone(stored)...) {
		row := sentRow{stored: stored[index]}
		if sandbox.Queue != nil {
			row.place = *sandbox.Queue
		}
		if sent[sandbox.ID] = row; row != f.sent[sandbox.ID] {
			change.Changed = append(change.Changed, rowOf(sandbox))
		}
	}
	for id := range f.sent {
		if _, kept := sent[id]; !kept {
			change.Removed = append(change.Removed, id)
		}
	}
	f.sent = sent
	return change
}

// streamFleet sends the console the caller's sandboxes, and then what changes.
func (g *gateway) streamFleet(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/x-ndjson")
	var reader fleetReader
	var spoke time.Time
	for r.Context().Err() == nil {
		seen, stop := g.view.nextDecision(r.Context(), fleetHeartbeat)
		change := reader.next(g.view, callerOf(r))
		// However large the fleet, a console takes a tenth of a core at most.
		pause := max(fleetPause, 10*time.Since(change.Now))
		// Other teams' decisions wake this too, and must not show as lines.
		if len(change.Changed)+len(change.Removed) > 0 || time.Since(spoke) >= fleetHeartbeat {
			spoke = time.Now()
			err := json.NewEncoder(w).Encode(change)
			if err == nil {
				err = http.NewResponseController(w).Flush()
			}
			if err != nil {
				stop()
				return err
			}
		}
		select {
		case <-time.After(min(pause, fleetHeartbeat)):
		case <-r.Context().Done():
		}
		<-seen
		stop()
	}
	return r.Context().Err()
}

// nextDecision returns a channel that is closed at the first entry after the call, or after timeout, or when ctx ends.
func (v *view) nextDecision(ctx context.Context, timeout time.Duration) (seen <-chan struct{}, stop func()) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	watching := make(chan struct{})
	go func() {
		defer cancel()
		looks := 0
		_ = v.Await(ctx, func(known) bool {
			if looks++; looks == 1 {
				close(watching)
			}
			return looks > 1
		})
	}()
	<-watching
	return ctx.Done(), cancel
}

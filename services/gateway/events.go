package gateway

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// position is a place in the log: after the first events of an entry. Its text sorts in the log's
// order, as the CloudEvents extension "sequence" must.
type position struct{ entry, events uint64 }

func (p position) String() string { return fmt.Sprintf("%020d-%05d", p.entry, p.events) }

// sequenced is a fact with the position from which a reader that has it carries on.
type sequenced struct {
	api.Event
	Sequence string `json:"sequence"`
}

// streamEvents sends facts from the log, one CloudEvent a line.
func (g *gateway) streamEvents(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamFilter(r)
	if err != nil {
		return err
	}
	isOfKind, err := kindFilter(r.URL.Query()["type"])
	if err != nil {
		return err
	}
	start, err := g.startOfEvents(r)
	if err != nil {
		return err
	}
	sandbox, err := g.resolve(r, r.URL.Query().Get("sandbox"))
	if err != nil {
		return err
	}
	follow := httpapi.Flag(r, "follow")
	w.Header().Set("Content-Type", "application/x-ndjson")
	// A reader that is cut off before its first fact needs a place to carry on from too.
	w.Header().Set("Godel-After", start.String())
	send := func(entry events.Entry) error {
		for index, event := range entry.Events {
			here := position{entry.Sequence, uint64(index) + 1}
			selected := control.IsFact(event) && isOfKind(event.Type) && (team == "" || event.Team == team) && (sandbox == "" || event.Subject == sandbox)
			selected = selected && read(g.view, func(k known) bool { return k.showsFact(callerOf(r), event) })
			if !selected || (here.entry == start.entry && here.events <= start.events) {
				continue
			}
			line, err := api.Marshal(sequenced{shownTo(callerOf(r), g.factWithoutTail(r, event)), here.String()})
			if err != nil {
				return err
			}
			if _, err := w.Write(append(line, '\n')); err != nil {
				return err
			}
		}
		if !follow {
			return nil
		}
		return http.NewResponseController(w).Flush()
	}
	if !follow {
		_, err := g.readers.replay(r.Context(), callerOf(r), start.entry-1, send)
		return unreadable(err)
	}
	w.WriteHeader(http.StatusOK)
	if err := send(events.Entry{}); err != nil {
		return err
	}
	return g.readers.follow(r.Context(), callerOf(r), start.entry-1, send)
}

// shownTo returns a fact without what its reader may not see. A webhook's URL is often a secret itself.
func shownTo(caller api.Caller, fact events.Event) events.Event {
	fact = control.Redact(fact)
	if caller.Role == api.RoleAdmin || (fact.Type != events.TeamConfigured.Name && fact.Type != events.OrganisationConfigured.Name) {
		return fact
	}
	var settings map[string]json.RawMessage
	_ = json.Unmarshal(fact.Data, &settings)
	delete(settings, "webhook")
	fact.Data, _ = api.Marshal(settings)
	return fact
}

// startOfEvents reads the query parameter "after", or else "since".
func (g *gateway) startOfEvents(r *http.Request) (start position, err error) {
	if text := r.URL.Query().Get("after"); text != "" {
		if _, err := fmt.Sscanf(text, "%d-%d", &start.entry, &start.events); err != nil || start.entry == 0 {
			return start, api.Invalidf("after", "%.40q is not the sequence of a fact", text)
		}
		return start, nil
	}
	text := r.URL.Query().Get("since")
	if text == "" {
		return position{entry: 1}, nil
	}
	since, err := api.ParseMoment("since", text, time.Now())
	if err != nil {
		return start, err
	}
	before, err := g.Bus.SequenceBefore(r.Context(), since)
	return position{entry: before + 1}, unreadable(err)
}

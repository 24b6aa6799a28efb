package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// WatchedServices are those that the gateway asks whether they run. The log says which scheduler to ask,
// and drivers send heartbeats.
var WatchedServices = []string{"audit", "billing", "health", "rlm", "rollout", "snapshot"}

const (
	// presenceTimeout is for a process that hangs, and surveyTimeout for a bus that does.
	presenceTimeout, surveyTimeout = 2 * time.Second, 4 * time.Second
	// longestBacklog is when a caller gives up on its request.
	longestBacklog = answerTimeout
	// sealGrace is added to three of the audit service's intervals.
	sealGrace = time.Minute
)

// survey is how the installation's parts were at one moment.
type survey struct {
	// logErr says that the log cannot be read, and server is what an embedded NATS has answered.
	logErr   error
	server   eventlog.Presence
	services []serviceState

	backlogErr    error
	requests      uint64
	oldestRequest time.Duration

	archiveErr error
	// sealed is the time of the archive's last entry, and unsealed the age of the first that it lacks.
	sealed   time.Time
	unsealed time.Duration
}

type serviceState struct {
	name, cell string
	presence   eventlog.Presence
	err        error
}

// surveys lets callers share one, so that asking often costs the bus no more than asking once a second.
type surveys struct {
	mutex sync.Mutex
	last  survey
	ended time.Time
}

func (g *gateway) survey(ctx context.Context) survey {
	g.surveys.mutex.Lock()
	defer g.surveys.mutex.Unlock()
	if time.Since(g.surveys.ended) > time.Second {
		g.surveys.last = g.takeSurvey(context.WithoutCancel(ctx))
		g.surveys.ended = time.Now()
	}
	return g.surveys.last
}

func (g *gateway) takeSurvey(ctx context.Context) (found survey) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	cells := map[string]bool{api.DefaultCell: true}
	g.view.Read(func(k known) {
		for _, organisation := range k.Directory.Organisations {
			cells[organisation.InCell()] = true
		}
	})
	for _, cell := range slices.Sorted(maps.Keys(cells)) {
		found.services = append(found.services, serviceState{name: "scheduler", cell: cell})
	}
	for _, name := range WatchedServices {
		found.services = append(found.services, serviceState{name: name})
	}
	var asking sync.WaitGroup
	for index := range found.services {
		asking.Go(func() { g.askService(ctx, &found.services[index]) })
	}
	asking.Go(func() {
		found.server, _ = g.Bus.AskPresence(ctx, eventlog.ServiceSubject(eventlog.EmbeddedServer), presenceTimeout)
		_, found.logErr = g.Bus.End(ctx)
	})
	asking.Go(func() {
		var oldest time.Time
		found.requests, oldest, found.backlogErr = g.Bus.Backlog(ctx)
		found.oldestRequest = ageOf(oldest)
	})
	asking.Go(func() { found.sealed, found.unsealed, found.archiveErr = g.archiveLag(ctx) })
	asking.Wait()
	return found
}

func (g *gateway) askService(ctx context.Context, service *serviceState) {
	if service.cell == "" {
		service.presence, service.err = g.Bus.AskPresence(ctx, eventlog.ServiceSubject(service.name), presenceTimeout)
		return
	}
	leader, err := g.Bus.Leader(ctx, service.cell)
	if service.err = err; err == nil && !g.Bus.PingScheduler(ctx, leader.Scheduler, presenceTimeout) {
		service.err = eventlog.ErrAbsent
	}
}

func (g *gateway) archiveLag(ctx context.Context) (sealed time.Time, unsealed time.Duration, err error) {
	head, err := auditlog.Peek(auditlog.Dir(g.BlobDir))
	if err != nil {
		return sealed, 0, err
	}
	next, err := g.Bus.StoredAt(ctx, head.Last+1)
	return head.Until, ageOf(next), err
}

func ageOf(moment time.Time) time.Duration {
	if moment.IsZero() {
		return 0
	}
	return max(time.Since(moment), 0)
}

// checks judges a survey. Only an operator is told the errors, which name the hosts' paths.
func (s survey) checks(isOperator bool) (checks []api.Check) {
	add := func(name string, err error, ok bool, detail string) {
		if err != nil {
			if ok, detail = false, "it cannot be read"; isOperator {
				detail += ": " + err.Error()
			}
		}
		checks = append(checks, api.Check{Name: name, OK: ok, Detail: detail})
	}
	if s.server.Failed {
		add("log", nil, false, "it takes no writes until its disk has room")
	} else {
		add("log", s.logErr, true, "open")
	}
	if s.server.OnReserve {
		add("disk", nil, false, "the log's disk is nearly full, and its reserve is in use")
	}
	sealsWithin := sealGrace
	for _, service := range s.services {
		name, command := service.name, "godeld "+service.name
		if service.cell != "" && service.cell != api.DefaultCell {
			name, command = name+" "+service.cell, command+" --cell "+service.cell
		}
		switch {
		case service.err == nil:
			add(name, nil, true, "running")
		case errors.Is(service.err, eventlog.ErrAbsent):
			add(name, nil, false, fmt.Sprintf("none answers; start `%s`", command))
		default:
			add(name, nil, false, "none answers in time")
		}
		if service.name == "audit" {
			sealsWithin += 3 * time.Duration(service.presence.Interval)
		}
	}
	backlog := "none waits"
	if s.requests > 0 {
		backlog = fmt.Sprintf("%d in their streams, the oldest for %s", s.requests, s.oldestRequest.Round(time.Second))
	}
	add("requests", s.backlogErr, s.oldestRequest < longestBacklog, backlog)
	archive := "nothing is sealed yet"
	if !s.sealed.IsZero() {
		archive = fmt.Sprintf("sealed up to %s ago", ageOf(s.sealed).Round(time.Second))
	}
	if s.unsealed >= sealsWithin {
		archive += fmt.Sprintf(", and entries have waited for %s; see the audit service's log", s.unsealed.Round(time.Second))
	}
	add("archive", s.archiveErr, s.unsealed < sealsWithin, archive)
	return checks
}

func (g *gateway) status(w http.ResponseWriter, r *http.Request) error {
	return httpapi.WriteJSON(w, http.StatusOK, api.Status{Checks: g.survey(r.Context()).checks(callerOf(r).IsOperator())})
}

func (g *gateway) reportStatus(ctx context.Context, report telemetry.Report) {
	found, up := g.survey(ctx), map[bool]float64{true: 1}
	report(telemetry.LogUp, up[found.logErr == nil && !found.server.Failed && !found.server.OnReserve])
	for _, service := range found.services {
		report(telemetry.ServiceUp, up[service.err == nil], service.name, service.cell)
	}
	if found.backlogErr == nil {
		report(telemetry.Requests, float64(found.requests))
		report(telemetry.RequestAge, found.oldestRequest.Seconds())
	}
	if found.archiveErr == nil {
		report(telemetry.SealAge, ageOf(found.sealed).Seconds())
		report(telemetry.UnsealedAge, found.unsealed.Seconds())
	}
}

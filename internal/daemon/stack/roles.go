package stack

import (
	"slices"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/gateway"
)

// Role is what a process runs: a service, by the name of its command, or one of these.
type Role string

// The roles that are not one service's name.
const (
	DriverRole Role = "driver"
	everything Role = "everything"
)

func (r Role) usesSnapshots() bool {
	return slices.Contains([]Role{everything, DriverRole, "gateway", "snapshot"}, r)
}

// usesBlobs is true of the snapshot service too, which compares the log with the archive.
func (r Role) usesBlobs() bool {
	return r.usesSnapshots() || r == "audit" || r == "rlm"
}

// answerPresence tells the gateways that this process's services are there.
func (s *Stack) answerPresence(bus *eventlog.Bus) (stop func(), err error) {
	var subjects []string
	for _, service := range gateway.WatchedServices {
		if s.role == everything || s.role == Role(service) {
			subjects = append(subjects, eventlog.ServiceSubject(service))
		}
	}
	server := eventlog.ServiceSubject(eventlog.EmbeddedServer)
	if s.embedded != nil {
		subjects = append(subjects, server)
	}
	return bus.AnswerPresence(func(subject string) eventlog.Presence {
		presence := eventlog.Presence{Place: s.place(), Interval: api.Duration(s.AuditInterval)}
		if subject == server {
			presence.Failed, presence.OnReserve = s.embedded.failed.Load(), s.embedded.onReserve.Load()
		}
		return presence
	}, subjects...)
}

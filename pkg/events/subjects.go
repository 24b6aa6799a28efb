package events

import (
	"godel.dev/godel/internal/wire/natsbus"
)

// The streams of a team's account.
const (
	// TeamStream is the team's bounded copy of its facts.
	TeamStream = "GODEL_EVENTS"
	// DeadLetterStream is GODEL_DEAD_LETTERS, which holds the messages that Consume gave up on.
	DeadLetterStream = natsbus.DeadLetterStream
)

// RequestStream holds one team's unread requests. A stream each keeps one team's flood, or its
// Nats-Msg-Id, from displacing another's request.
func RequestStream(team string) string { return "GODEL_REQUESTS_" + team }

// RequestSubject is where a team publishes a request. The verb ">" matches all of them.
func RequestSubject(team, verb string) string { return "godel.request." + team + "." + verb }

// FactSubject is where a team reads one fact: godel.event.<team>.<noun>.<what happened>.
func FactSubject(fact Event) string { return "godel.event." + fact.Team + "." + ShortName(fact.Type) }

// FactSubjects matches all of a team's facts.
func FactSubjects(team string) string { return "godel.event." + team + ".>" }

// DeadLetterSubject is where a consumer's dead letters go. The name ">" matches all of them.
func DeadLetterSubject(consumer string) string { return natsbus.DeadLetterPrefix + consumer }

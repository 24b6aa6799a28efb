package control

import (
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Request is a message from a team's request stream.
type Request struct {
	// Team and Verb come from the NATS subject.
	Team, Verb string
	// Sequence is the request's place in the team's stream.
	Sequence uint64
	// Time is when the bus took it.
	Time  time.Time
	Event events.Event
	// Caller is who the gateway found it to come from. It is nil for a team's own systems.
	Caller *api.Caller
	// Fault is why the message is not a request that Godel knows.
	Fault *api.Error
	// Intake is given the data once that is found valid.
	Intake *Intake
}

package control

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// PolicyCommand changes what a running sandbox may reach.
var PolicyCommand = define[PolicyOrder](eventwire.KindCommand, "command.policy")

// Policy is all that decides what a sandbox may reach.
type Policy struct {
	// Own has the sandbox's rules and its template's.
	Own  []string `json:"own"`
	Team []string `json:"team"`
	// Limited says that only what Ceiling or Team allows may be reached.
	Limited bool         `json:"limited"`
	Ceiling []string     `json:"ceiling"`
	Headers []api.Header `json:"headers,omitempty"`
}

// PolicyOrder tells a node a sandbox's new policy.
type PolicyOrder struct {
	Ref
	Node   string `json:"node"`
	Policy Policy `json:"policy"`
}

package natsd

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/events"
)

// User is a NATS login.
type User struct{ Name, Password string }

// Accounts are the services' account and one for each team. Subject permissions could not keep one
// team off another's consumers.
type Accounts struct {
	Services User
	// Logins, if there are any, take the place of Services. Each name is ServicePrefix and a service's.
	Logins []User
	Teams  map[string]Team
}

// ServicePrefix starts the name of a service's own login.
const ServicePrefix = "service-"

// serviceUsers lets only the scheduler's own login publish decisions.
func (a Accounts) serviceUsers() string {
	if len(a.Logins) == 0 {
		return fmt.Sprintf("{user: %q, password: %q}", a.Services.Name, a.Services.Password)
	}
	var users strings.Builder
	for _, login := range a.Logins {
		fmt.Fprintf(&users, "\n      {user: %q, password: %q", login.Name, login.Password)
		if login.Name != ServicePrefix+"scheduler" {
			fmt.Fprintf(&users, ", permissions: {publish: {deny: [%q]}}", eventlog.DecisionSubjects("*"))
		}
		users.WriteString("}")
	}
	return users.String() + "\n    "
}

// Team has the two logins of a team's account: the team's own, and the one that copies facts in.
type Team struct{ Member, Relay User }

// What one team may hold of the server.
const (
	maxConnections   = 1024
	maxSubscriptions = 1024 // on each connection
	maxConsumers     = 1024 // on each stream
)

const servicesAccount, teamAccountPrefix = "GODEL", "GODEL_TEAM_"

// Config is the part of a NATS server's configuration that Godel needs.
func (a Accounts) Config() string {
	var exports, teams strings.Builder
	for _, name := range slices.Sorted(maps.Keys(a.Teams)) {
		team, account, requests := a.Teams[name], teamAccountPrefix+name, events.RequestSubject(name, ">")
		fmt.Fprintf(&exports, "      {service: %q, accounts: [%q]}\n", requests, account)
		fmt.Fprintf(&teams, teamAccount, account, maxConsumers, maxConnections, maxSubscriptions,
			team.Relay.Name, team.Relay.Password, team.Member.Name, team.Member.Password,
			requests, events.DeadLetterSubject(">"), servicesAccount)
	}
	return fmt.Sprintf(serverConfig, servicesAccount, a.serviceUsers(), exports.String(), teams.String())
}

// A payload limit above Godel's own lets an oversized request reach the scheduler and be answered.
const serverConfig = `max_payload: 8MB
jetstream {
  sync_interval: always
}
accounts {
  %s {
    jetstream: enabled
    users: [%s]
    exports: [
%s    ]
  }
%s}
`

const teamAccount = `  %s {
    jetstream: {max_consumers: %d}
    limits: {max_connections: %d, max_subscriptions: %d}
    users: [
      {user: %q, password: %q}
      {user: %q, password: %q, permissions: {publish: [
        %[9]q, %[10]q,
        "$JS.ACK.>", "$JS.FC.>", "$JS.API.INFO", "$JS.API.CONSUMER.>",
        "$JS.API.STREAM.NAMES", "$JS.API.STREAM.LIST", "$JS.API.STREAM.INFO.*", "$JS.API.STREAM.MSG.GET.*"
      ]}}
    ]
    imports: [{service: {account: %[11]s, subject: %[9]q}}]
  }
`

// Package bustest gives a test a real NATS server with Godel's accounts, and checks events against
// their schemas.
package bustest

import (
	"encoding/json"
	"sync"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/daemon/natsd"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Server is a NATS server on loopback that ends with the test.
type Server struct {
	t        *testing.T
	dir      string
	address  string
	accounts natsd.Accounts
	running  *natsd.Server
}

// Start starts a server with an account for each team.
func Start(t *testing.T, teams ...string) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir(), address: "127.0.0.1:0"}
	s.accounts = natsd.Accounts{Services: user("services"), Teams: map[string]natsd.Team{}}
	for _, team := range teams {
		s.accounts.Teams[team] = natsd.Team{Member: user("member-" + team), Relay: user("relay-" + team)}
	}
	s.start()
	t.Cleanup(func() { s.running.Stop() })
	return s
}

func user(name string) natsd.User { return natsd.User{Name: name, Password: "password-of-" + name} }

func (s *Server) start() {
	var err error
	s.running, err = natsd.Start(s.address, s.dir, s.accounts)
	require.NoError(s.t, err)
	s.address = s.running.Addr().String()
}

// Restart stops the server and starts it again on the same port and storage.
func (s *Server) Restart() {
	s.running.Stop()
	s.start()
}

func (s *Server) connect(login natsd.User) *eventlog.Bus {
	s.t.Helper()
	bus, err := eventlog.Connect("nats://" + login.Name + ":" + login.Password + "@" + s.address)
	require.NoError(s.t, err)
	s.t.Cleanup(bus.Close)
	return bus
}

// Services connects to the services' account, which is set up.
func (s *Server) Services() *eventlog.Bus {
	s.t.Helper()
	bus := s.connect(s.accounts.Services)
	require.NoError(s.t, bus.SetUp(s.t.Context()))
	return bus
}

// Member connects as a team's own systems do.
func (s *Server) Member(team string) *eventlog.Bus { return s.connect(s.accounts.Teams[team].Member) }

// ConnectTeam connects to a team's account, to copy facts there.
func (s *Server) ConnectTeam(team api.Team) (*eventlog.Bus, error) {
	login := s.accounts.Teams[team.Name].Relay
	return eventlog.Connect("nats://" + login.Name + ":" + login.Password + "@" + s.address)
}

var resolvedSchemas sync.Map

// RequireValid checks an event against the published schema of its type.
func RequireValid(t require.TestingT, event events.Event) {
	resolved, cached := resolvedSchemas.Load(event.Type)
	if !cached {
		stored, known := control.Schema(event.Type)
		require.True(t, known, "%s has no schema", event.Type)
		var schema jsonschema.Schema
		require.NoError(t, json.Unmarshal(stored, &schema))
		var err error
		resolved, err = schema.Resolve(nil)
		require.NoError(t, err)
		resolvedSchemas.Store(event.Type, resolved)
	}
	encoded, err := json.Marshal(event)
	require.NoError(t, err)
	var generic any
	require.NoError(t, json.Unmarshal(encoded, &generic))
	require.NoError(t, resolved.(*jsonschema.Resolved).Validate(generic), "%s", encoded)
}

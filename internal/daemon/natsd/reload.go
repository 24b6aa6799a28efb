package natsd

import (
	"crypto/subtle"
	"fmt"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"godel.dev/godel/pkg/events"
)

// logins lets users into the embedded server, in place of a list that only NATS's own reload changes.
type logins struct {
	mutex  sync.RWMutex
	server *server.Server
	users  map[string]*server.User
	teams  map[string]Team
}

// relayRoom is how many of an account's connections the team's own login cannot take.
const relayRoom = 8

// Check implements server.Authentication.
func (l *logins) Check(client server.ClientAuthentication) bool {
	l.mutex.RLock()
	defer l.mutex.RUnlock()
	given := client.GetOpts()
	user := l.users[given.Username]
	if user == nil || subtle.ConstantTimeCompare([]byte(given.Password), []byte(user.Password)) != 1 {
		return false
	}
	account, err := l.server.LookupAccount(user.Account.Name)
	if isMember := user.Permissions != nil; err != nil || (isMember && account.NumLocalConnections() >= maxConnections-relayRoom) {
		return false
	}
	client.RegisterUser(&server.User{Username: user.Username, Permissions: user.Permissions, Account: account})
	return true
}

func (l *logins) learn(users []*server.User) {
	for _, user := range users {
		l.users[user.Username] = user
	}
}

// Reload adds the teams that the server lacks, and disconnects members whose password has changed.
// NATS's own reload would take every account's imports away for a moment, in which the services'
// JetStream calls fail and other teams' requests are dropped.
func (s *Server) Reload(accounts Accounts) error {
	s.logins.mutex.Lock()
	defer s.logins.mutex.Unlock()
	for name, team := range accounts.Teams {
		if s.logins.teams[name] == team {
			continue
		}
		if err := s.setTeam(accounts.Services, name, team); err != nil {
			return fmt.Errorf("the NATS account of team %s: %w", name, err)
		}
		s.logins.teams[name] = team
	}
	return nil
}

func (s *Server) setTeam(services User, name string, team Team) error {
	options, err := Accounts{Services: services, Teams: map[string]Team{name: team}}.options()
	if err != nil {
		return err
	}
	old, known := s.logins.teams[name]
	if known {
		err = s.disconnect(old.Member)
	} else {
		err = s.addAccount(name)
	}
	if err == nil {
		s.logins.learn(options.Users)
	}
	return err
}

// addAccount does to a running server what teamAccount does to one that starts.
func (s *Server) addAccount(team string) error {
	services, err := s.LookupAccount(servicesAccount)
	if err != nil {
		return err
	}
	// Each step can be repeated after a later one has failed.
	account, _ := s.LookupOrRegisterAccount(teamAccountPrefix + team)
	if !account.JetStreamEnabled() {
		const unlimited = -1
		if err := account.EnableJetStream(map[string]server.JetStreamAccountLimits{"": {
			MaxConsumers: maxConsumers, MaxMemory: unlimited, MaxStore: unlimited, MaxStreams: unlimited,
			MaxAckPending: unlimited, MemoryMaxStreamBytes: unlimited, StoreMaxStreamBytes: unlimited,
		}}, nil); err != nil {
			return err
		}
	}
	requests := events.RequestSubject(team, ">")
	if err := services.AddServiceExport(requests, []*server.Account{account}); err != nil {
		return err
	}
	return account.AddServiceImport(services, requests, requests)
}

func (s *Server) disconnect(user User) error {
	open, err := s.Connz(&server.ConnzOptions{User: user.Name, Limit: s.NumClients() + 1})
	if err != nil {
		return err
	}
	for _, connection := range open.Conns {
		// It may have left by itself meanwhile.
		_ = s.DisconnectClientByID(connection.Cid)
	}
	return nil
}

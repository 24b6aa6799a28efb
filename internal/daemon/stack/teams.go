package stack

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
)

// roster has each team's api.Team.Credentials. The log is the authority, but it is inside NATS,
// which must know its accounts first.
type roster map[string]int

type rosterFile struct {
	Version int    `json:"version"`
	Teams   roster `json:"teams"`
}

const rosterName, rosterVersion = "teams.json", 1

func readRoster(state home.Home) (roster, error) {
	teams, path := roster{api.DefaultTeam: 0}, state.Path(rosterName)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return teams, nil
	} else if err != nil {
		return nil, err
	}
	var file rosterFile
	err = json.Unmarshal(content, &file)
	if file.Version > rosterVersion {
		return nil, fmt.Errorf("%s has version %d and this Godel reads version %d; upgrade Godel", path, file.Version, rosterVersion)
	}
	sound := err == nil && file.Version == rosterVersion
	for name := range file.Teams {
		sound = sound && api.IsName(name)
	}
	if !sound {
		return nil, fmt.Errorf("%s is damaged; remove it, and the scheduler writes it anew when it starts", path)
	}
	maps.Copy(teams, file.Teams)
	return teams, nil
}

// editRoster returns the roster after the edit, and stores it if that changed it.
func editRoster(ctx context.Context, state home.Home, edit func(roster)) (roster, error) {
	unlock, err := state.Lock(ctx, "roster")
	if err != nil {
		return nil, err
	}
	defer unlock()
	before, err := readRoster(state)
	if err != nil {
		return nil, err
	}
	teams := maps.Clone(before)
	if edit(teams); maps.Equal(before, teams) {
		return teams, nil
	}
	content, err := json.Marshal(rosterFile{Version: rosterVersion, Teams: teams})
	if err != nil {
		return nil, err
	}
	return teams, durable.WriteFile(state.Path(rosterName), content)
}

// The reload that adds an account leaves its imports idle, and the next one starts them.
const reloadAdvice = "give the NATS server a new `godeld nats-config` and reload it twice"

// connectTeam sees to it that the team has its account, and connects as its relay.
func (s *Stack) connectTeam(ctx context.Context, team api.Team) (*eventlog.Bus, error) {
	if err := s.enrol(ctx, team); err != nil {
		return nil, err
	}
	bus, err := s.connectAs(s.secret.relay(team.Name))
	if errors.Is(err, nats.ErrAuthorization) && s.NATSAccounts && s.embedded == nil {
		return nil, fmt.Errorf("team %s has no NATS account yet; %s: %w", team.Name, reloadAdvice, err)
	}
	return bus, err
}

func (s *Stack) enrol(ctx context.Context, team api.Team) error {
	// An older roster must not reach the server after a newer one.
	s.enrolling.Lock()
	defer s.enrolling.Unlock()
	teams, err := editRoster(ctx, s.Home, func(teams roster) {
		if old, known := teams[team.Name]; known && old != team.Credentials && s.NATSAccounts && s.embedded == nil {
			slog.Warn("the team's old NATS password works until you "+reloadAdvice, "team", team.Name)
		}
		teams[team.Name] = team.Credentials
	})
	if err != nil || s.embedded == nil {
		return err
	}
	return s.embedded.reload(s.secret.accounts(teams))
}

func (s *Stack) teamAccess(team api.Team) api.BusAccess {
	access := api.BusAccess{Team: team.Name, Token: s.secret.serviceToken(team.Name, team.Credentials)}
	// Without accounts the one login can read and write everything.
	if s.NATSAccounts || team.Name == api.DefaultTeam {
		access.NATSURL = s.natsURL(s.secret.member(team.Name, team.Credentials))
	}
	return access
}

// NATSConfig is what an external NATS server must be configured with for --nats-accounts. The teams
// that are named ahead of their creation stay in later configurations too. logins are the files of
// the services' own logins, if they have them.
func NATSConfig(ctx context.Context, config Config, ahead, logins []string) (string, error) {
	for _, name := range ahead {
		if !api.IsName(name) {
			return "", fmt.Errorf("--team: %q must be at most 63 lower-case letters, digits and dashes", name)
		}
	}
	shared, err := loadSecret(ctx, config.Home, true)
	if err != nil {
		return "", err
	}
	teams, err := editRoster(ctx, config.Home, func(teams roster) {
		for _, name := range ahead {
			if _, known := teams[name]; !known {
				teams[name] = 0
			}
		}
	})
	if err != nil {
		return "", err
	}
	accounts := shared.accounts(teams)
	for _, path := range logins {
		login, err := readLogin("--login", path)
		if err != nil {
			return "", err
		}
		accounts.Logins = append(accounts.Logins, login)
	}
	return accounts.Config(), nil
}

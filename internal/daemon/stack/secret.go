package stack

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/daemon/natsd"
	"godel.dev/godel/pkg/api"
)

// secret is the one value that a stack's processes share. Every credential is derived from it.
type secret string

const secretPrefix = "godel-secret-v1-"

// loadSecret makes a secret only if asked to: one that a process made up for itself would match no other's.
func loadSecret(ctx context.Context, state home.Home, mayCreate bool) (secret, error) {
	if err := state.Create(); err != nil {
		return "", err
	}
	unlock, err := state.Lock(ctx, "secret")
	if err != nil {
		return "", err
	}
	defer unlock()
	path := state.Path("secret")
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && !mayCreate {
		return "", fmt.Errorf("%s is missing, and every process of an installation needs the same; copy it from another's GODEL_HOME, or for a new installation make it with `godeld nats-config`", path)
	} else if errors.Is(err, fs.ErrNotExist) {
		content = []byte(secretPrefix + rand.Text() + rand.Text() + "\n")
		err = durable.WriteFile(path, content)
	}
	value := strings.TrimSpace(string(content))
	if err == nil && (!strings.HasPrefix(value, secretPrefix) || len(value) < len(secretPrefix)+32) {
		err = fmt.Errorf("%s is damaged; restore it, or remove it to get new credentials", path)
	}
	return secret(value), err
}

func (s secret) sum(purpose string) []byte {
	mac := hmac.New(sha256.New, []byte(s))
	mac.Write([]byte(purpose))
	return mac.Sum(nil)
}

func (s secret) derive(purpose string) string { return hex.EncodeToString(s.sum(purpose)[:20]) }

func (s secret) adminToken() string { return "godel_" + s.derive("token/admin") }
func (s secret) nodeToken() string  { return s.derive("token/node") }

func (s secret) serviceToken(team string, credentials int) string {
	return "godel_" + team + "_" + s.derive(fmt.Sprintf("token/team/%s/%d", team, credentials))
}

func (s secret) runToken(run string) string { return "godel_" + run + "_" + s.derive("token/run/"+run) }

func (s secret) webhookSecret(scope api.Scope) string {
	return "whsec_" + base64.StdEncoding.EncodeToString(s.sum("webhook/"+scope.String()))
}

func (s secret) user(name string) natsd.User {
	return natsd.User{Name: name, Password: s.derive("nats/" + name)}
}

func (s secret) services() natsd.User         { return s.user("godel") }
func (s secret) relay(team string) natsd.User { return s.user("relay-" + team) }

func (s secret) member(team string, credentials int) natsd.User {
	member := s.user("team-" + team)
	if credentials != 0 {
		member.Password = s.derive(fmt.Sprintf("nats/%s/%d", member.Name, credentials))
	}
	return member
}

func (s secret) accounts(teams roster) natsd.Accounts {
	accounts := natsd.Accounts{Services: s.services(), Teams: map[string]natsd.Team{}}
	for name, credentials := range teams {
		accounts.Teams[name] = natsd.Team{Member: s.member(name, credentials), Relay: s.relay(name)}
	}
	return accounts
}

package stack

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"godel.dev/godel/internal/daemon/natsd"
	"godel.dev/godel/pkg/api"
)

const leastPassword = 16

// readLogin reads a service's own NATS login, which the shared secret does not yield.
func readLogin(flag, path string) (natsd.User, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return natsd.User{}, fmt.Errorf("%s: %w", flag, err)
	}
	name, password, _ := strings.Cut(strings.TrimSpace(string(content)), ":")
	isOdd := func(letter rune) bool { return letter <= ' ' || letter > '~' }
	if !api.IsName(name) || len(password) < leastPassword || strings.ContainsFunc(password, isOdd) {
		return natsd.User{}, fmt.Errorf("%s: %s must hold SERVICE:PASSWORD, with a password of %d or more ASCII characters and no spaces", flag, path, leastPassword)
	}
	return natsd.User{Name: natsd.ServicePrefix + name, Password: password}, nil
}

func (s *Stack) login() (natsd.User, error) {
	switch {
	case s.NATSLogin == "":
		return s.secret.services(), nil
	case !s.NATSAccounts || s.embedded != nil:
		return natsd.User{}, errors.New("--nats-login is for an external NATS; give --nats-url and --nats-accounts too")
	}
	return readLogin("--nats-login", s.NATSLogin)
}

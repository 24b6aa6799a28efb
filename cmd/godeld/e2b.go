package main

import (
	"godel.dev/godel/internal/daemon/stack"
	e2b "godel.dev/godel/services/e2b-driver"
)

// e2bAccount is the E2B driver's settings.
type e2bAccount struct{ e2b.Config }

func (a *e2bAccount) driver() stack.Service { return stack.SuffixedDriver("-e2b", a.Open) }

// drivers has the whole stack's E2B driver, if it was given a key.
func (a *e2bAccount) drivers() []stack.Service {
	if a.APIKey == "" {
		return nil
	}
	return []stack.Service{a.driver()}
}

package stack

import (
	"context"

	"godel.dev/godel/services/health"
	"godel.dev/godel/services/rollout"
)

// Health is the health service.
func Health(ctx context.Context, s *Stack, ready func()) error {
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	return health.Run(ctx, health.Config{Bus: bus, NodeTimeout: s.NodeTimeout, Ready: ready})
}

// Rollout is the rollout service.
func Rollout(ctx context.Context, s *Stack, ready func()) error {
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	return rollout.Run(ctx, rollout.Config{Bus: bus, Ready: ready})
}

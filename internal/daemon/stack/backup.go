package stack

import (
	"context"
	"os"

	"godel.dev/godel/internal/service/eventlog"
)

// WithBus runs work in the services' account. Without --nats-url that is on the home's embedded server,
// which is started for the purpose unless the stack is up.
func WithBus(ctx context.Context, config Config, work func(context.Context, *eventlog.Bus) error) error {
	services := []Service{func(ctx context.Context, s *Stack, _ func()) error {
		bus, err := s.connect()
		if err != nil {
			return err
		}
		defer bus.Close()
		return work(ctx, bus)
	}}
	if config.NATSURL == "" {
		address, err := os.ReadFile(config.Home.Path("run", "bus"+listeningSuffix))
		if _, running := config.Home.Stack(); running && err == nil {
			config.NATSURL, config.NATSAccounts = string(address), true
		} else {
			services = append([]Service{embeddedNATS}, services...)
		}
	}
	if err := run(ctx, &Stack{Config: config}, services); err != nil {
		return err
	}
	// Work that was interrupted is not done.
	return ctx.Err()
}

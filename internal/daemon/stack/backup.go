package stack

import (
	"cmp"
	"context"
	"net"
	"os"

	"godel.dev/godel/internal/service/eventlog"
)

// WithBus runs work in the services' account. Without --nats-url that is on the home's embedded server,
// which is started for the purpose unless the stack is up.
func WithBus(ctx context.Context, config Config, work func(context.Context, *eventlog.Bus) error) error {
	return withStack(ctx, config, func(ctx context.Context, _ *Stack, bus *eventlog.Bus) error { return work(ctx, bus) })
}

func withStack(ctx context.Context, config Config, work func(context.Context, *Stack, *eventlog.Bus) error) error {
	services := []Service{func(ctx context.Context, s *Stack, _ func()) error {
		bus, err := s.connect()
		if err != nil {
			return err
		}
		defer bus.Close()
		return work(ctx, s, bus)
	}}
	if config.NATSURL == "" {
		address, err := os.ReadFile(config.Home.Path("run", "bus"+listeningSuffix))
		if _, running := config.Home.Stack(); running && err == nil {
			config.NATSURL, config.NATSAccounts = string(address), true
			// Off loopback the server has a certificate, which names a host.
			if host, _, err := net.SplitHostPort(config.NATSListen); err == nil && host != "localhost" && !net.ParseIP(host).IsLoopback() {
				_, port, _ := net.SplitHostPort(string(address))
				config.NATSURL = "tls://" + net.JoinHostPort(cmp.Or(config.Advertise, host), port)
			}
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

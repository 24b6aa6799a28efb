package stack

import (
	"context"
	"crypto/ed25519"
	"fmt"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/audit"
)

// Audit is the audit service.
func Audit(ctx context.Context, s *Stack, ready func()) error {
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	config := s.auditConfig(bus, s.secret)
	config.Ready = ready
	return audit.Run(ctx, config)
}

func (c *Config) auditConfig(bus *eventlog.Bus, shared secret) audit.Config {
	return audit.Config{
		Bus: bus, Dir: auditlog.Dir(c.BlobDir), Home: string(c.Home), Key: ed25519.NewKeyFromSeed(shared.sum("audit/v1")),
		Interval: c.AuditInterval, Retention: c.LogRetention,
	}
}

// RebuildLog is audit.Rebuild.
func RebuildLog(ctx context.Context, config Config, segment uint64) (end api.Seal, err error) {
	err = withStack(ctx, config, func(ctx context.Context, s *Stack, bus *eventlog.Bus) (err error) {
		end, err = audit.Rebuild(ctx, config.auditConfig(bus, s.secret), segment)
		return err
	})
	return end, err
}

// days is a flag's duration, which may be written as 30d.
type days api.Duration

func (d *days) Type() string   { return "duration" }
func (d *days) String() string { return api.Duration(*d).String() }

func (d *days) Set(text string) error {
	parsed, err := api.ParseDuration(text)
	*d = days(parsed)
	return err
}

// claimSpool finds a spool that no other gateway of this home is using, and so takes over one that
// a gateway has left.
func (s *Stack) claimSpool(ctx context.Context) (path string, release func(), err error) {
	const mostGateways = 100
	now, cancel := context.WithCancel(ctx)
	cancel()
	for number := range mostGateways {
		name := fmt.Sprint("gateway-facts-", number)
		if release, err = s.Home.Lock(now, name); err == nil {
			return s.Home.Path(name + ".jsonl"), release, nil
		}
	}
	return "", nil, err
}

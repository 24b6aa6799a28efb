package node

import (
	"context"
	"crypto/rand"
	"maps"
	"net"
	"slices"
	"time"

	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (s *sandbox) isConfined() bool { return s.order.Request.Isolation != api.IsolationNone }

func egressPolicy(stored *record) egress.Policy {
	ordered := stored.policy()
	policy := egress.Policy{Allow: slices.Concat(ordered.Team, ordered.Own), Limited: ordered.Limited, Ceiling: slices.Concat(ordered.Ceiling, ordered.Team), Headers: ordered.Headers}
	for _, secret := range stored.Secrets {
		if secret.Delivery == api.AsPlaceholder {
			if policy.Secrets == nil {
				policy.Secrets = map[string]api.SecretBinding{}
			}
			policy.Secrets[secret.Name] = secret.SecretBinding
		}
	}
	return policy
}

func (r *record) policy() control.Policy {
	if r.Policy != nil {
		return *r.Policy
	}
	return r.Order.Policy
}

// openEgress gives a confined sandbox its way out. Only its own goroutine uses s.egress.
func (s *sandbox) openEgress(stored *record) (err error) {
	if s.isConfined() {
		var collector func() net.Conn
		if telemetry.IsTracing() {
			collector = telemetry.NewRelay(s.order.ID, s.order.Team).Dial
		}
		s.egress, err = s.host.proxy.Sandbox(egressPolicy(stored), egress.Hooks{
			Collector: collector,
			Report:    s.logDecisions, Secret: s.boundValue, Link: s.dialLink,
			TeamSecret: func(name string) (api.Secret, []byte, error) {
				return s.host.vault.Get(s.order.Team, name, vault.Latest)
			},
		})
		s.traffic.Store(s.egress)
	}
	return err
}

func (s *sandbox) closeEgress() {
	if s.egress != nil {
		s.egress.Close()
		s.egress = nil
	}
}

// equip adds what a new guest needs to reach the proxy and to trust it.
func (s *sandbox) equip(ctx context.Context, guest *guestclient.Client, stored *record, identity *guestclient.Identity) error {
	if s.egress == nil {
		return nil
	}
	identity.Egress = s.egress
	if maps.Copy(identity.Env, egress.Environment()); telemetry.IsTracing() {
		maps.Copy(identity.Env, egress.CollectorEnvironment())
	}
	// Rules may come later, and the variables cannot.
	policy := egressPolicy(stored)
	if policy.Allow = []string{netrule.Internet}; !s.host.proxy.NeedsTrust(policy) {
		return nil
	}
	maps.Copy(identity.Env, egress.TrustEnvironment())
	files, err := s.host.proxy.TrustFiles()
	for name, content := range files {
		if err == nil {
			_, err = guest.WritePrivate(ctx, name, content)
		}
	}
	return err
}

// carryEgress has a connection to the guest carry the sandbox's network.
func (s *sandbox) carryEgress(ctx context.Context, guest *guestclient.Client) error {
	if s.egress == nil || guest == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, guestPatience)
	defer cancel()
	return guest.ServeEgress(ctx, s.egress)
}

func (s *sandbox) applyPolicy(ctx context.Context, guest *guestclient.Client, policy control.Policy) {
	stored := s.snapshot()
	if stored.Policy = &policy; s.egress != nil {
		if err := s.egress.SetPolicy(egressPolicy(&stored)); err != nil {
			s.logger().Error("a sandbox's new rules cannot be read, so it has none", "error", err)
			_ = s.egress.SetPolicy(egress.Policy{})
		}
		// A connection that fails here is dialled again, and then carries it.
		_ = s.carryEgress(ctx, guest)
	}
	s.noteOrWarn(record{Policy: &policy})
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.announceChange()
}

// awaitPolicy answers once the sandbox's own rules are those whose digest the query has.
func (r request) awaitPolicy() error {
	return r.awaitThat(func(s *sandbox) bool {
		return eventwire.DeriveID(s.record.policy().Own, s.record.policy().Headers) == r.URL.Query().Get("digest")
	})
}

func (s *sandbox) logDecisions(decisions []api.NetworkDecision) {
	for index := range decisions {
		names := s.masked([]string{decisions[index].Host, decisions[index].Rule})
		decisions[index].Host, decisions[index].Rule = names[0], names[1]
	}
	s.host.executions.Add(events.NetworkDecided.New(s.factMeta(), api.NetworkDecisions{Decisions: decisions}))
}

func (s *sandbox) factMeta() events.Meta {
	return events.Meta{ID: rand.Text(), Source: control.NodeSource(s.host.Node), Subject: s.order.ID, Team: s.order.Team, Time: time.Now(), Cause: s.cause}
}

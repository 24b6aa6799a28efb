package node

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync/atomic"

	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/node/gitcache/gitauth"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// network is a confined sandbox's way out, through the node's proxy. Only the sandbox's goroutine calls it.
type network struct {
	spec     *spec
	proxy    *egress.Proxy
	journal  journal
	record   *recordFile
	secrets  *secrets
	source   *sourceServer
	dialLink func(context.Context, netrule.Link, uint16) (net.Conn, error)

	// egress is nil at isolation none, and once it is closed.
	egress *egress.Sandbox
	// opened is egress for other goroutines, which read its counts of traffic.
	opened atomic.Pointer[egress.Sandbox]
}

func egressPolicy(stored *record) egress.Policy {
	ordered := stored.policy()
	policy := egress.Policy{Allow: slices.Concat(ordered.Team, ordered.Own), Limited: ordered.Limited, Ceiling: slices.Concat(ordered.Ceiling, ordered.Team), Headers: ordered.Headers}
	policy.HostPorts = stored.RemotePorts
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

// openPolicy is egressPolicy with the headers' values.
func (n *network) openPolicy(stored *record) (policy egress.Policy, err error) {
	policy = egressPolicy(stored)
	policy.Headers, err = n.spec.opener.Headers(policy.Headers)
	return policy, err
}

func (n *network) open(stored *record) (err error) {
	if !n.spec.isConfined() {
		return nil
	}
	hooks := egress.Hooks{Report: n.logDecisions, Secret: n.secrets.boundValue, TeamSecret: n.secrets.latest, Link: n.dialLink}
	hooks.Services = []egress.Service{n.source.service()}
	if telemetry.IsTracing() {
		hooks.Services = append(hooks.Services, egress.Collector(telemetry.NewRelay(n.spec.ID, n.spec.Team).Dial))
	}
	policy, err := n.openPolicy(stored)
	if err != nil {
		return err
	}
	n.egress, err = n.proxy.Sandbox(policy, hooks)
	n.opened.Store(n.egress)
	return err
}

// noteRemotes has a fetch from a remote on the host's loopback say which rule it needs.
func (n *network) noteRemotes(stored *record, servers []gitauth.Server) error {
	for _, server := range servers {
		if target, err := netrule.ParseTarget(server.Host, server.Port); err == nil && target.Address.IsLoopback() {
			stored.RemotePorts = append(stored.RemotePorts, server.Port)
		}
	}
	if n.egress == nil || len(stored.RemotePorts) == 0 {
		return nil
	}
	policy, err := n.openPolicy(stored)
	if err != nil {
		return err
	}
	return n.egress.SetPolicy(policy)
}

func (n *network) close() {
	if n.egress != nil {
		n.egress.Close()
		n.egress = nil
	}
}

// configureGuest adds what a new guest needs to reach the proxy and to trust it.
func (n *network) configureGuest(ctx context.Context, guest *guestclient.Client, stored *record, identity *guestclient.Identity) error {
	if n.egress == nil {
		return nil
	}
	identity.Egress = n.egress
	maps.Copy(identity.Env, egress.Environment())
	if telemetry.IsTracing() {
		maps.Copy(identity.Env, egress.CollectorEnvironment())
	}
	// Rules may come later, and the variables cannot.
	policy := egressPolicy(stored)
	policy.Allow = []string{netrule.Internet}
	if !n.proxy.NeedsTrust(policy) {
		return nil
	}
	maps.Copy(identity.Env, egress.TrustEnvironment())
	files, err := n.proxy.TrustFiles()
	if err != nil {
		return err
	}
	for name, content := range files {
		if _, err := guest.WritePrivate(ctx, name, content); err != nil {
			return err
		}
	}
	return nil
}

// attach has a connection to the guest carry the sandbox's traffic.
func (n *network) attach(ctx context.Context, guest *guestclient.Client) error {
	if n.egress == nil || guest == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	return guest.ServeEgress(ctx, n.egress)
}

// setPolicy puts new rules in force, and then records them. guest may be nil.
func (n *network) setPolicy(ctx context.Context, guest *guestclient.Client, policy control.Policy) {
	if n.egress != nil {
		stored := n.record.get()
		stored.Policy = &policy
		opened, err := n.openPolicy(&stored)
		if err = errors.Join(err, n.egress.SetPolicy(opened)); err != nil {
			n.spec.logger().Error("a sandbox's new rules cannot be read, so it has none", "error", err)
			_ = n.egress.SetPolicy(egress.Policy{})
		}
		// A connection that fails here is dialled again, and attached then.
		_ = n.attach(ctx, guest)
	}
	n.record.updateOrWarn(record{Policy: &policy})
}

func (n *network) logDecisions(decisions []api.NetworkDecision) {
	for index, decision := range decisions {
		decisions[index].Host, decisions[index].Rule = n.secrets.redact(decision.Host), n.secrets.redact(decision.Rule)
	}
	n.journal.addFact(events.NetworkDecided.New(n.spec.factMeta(), api.NetworkDecisions{Decisions: decisions}))
}

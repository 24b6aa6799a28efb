package egress

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"time"

	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

const (
	// resolvedLife spares a connection the lookup that its program has just made.
	resolvedLife          = 10 * time.Second
	maxResolved           = 128
	optionalLookupTimeout = time.Second
	// maxAddresses is how many of a name's addresses are tried, each attemptDelay after the last.
	maxAddresses = 8
	attemptDelay = 250 * time.Millisecond
)

// route is an allowed way to a target.
type route struct {
	target netrule.Target
	on     node
	// addresses is empty for a link, and for a name that only the upstream proxy can resolve.
	addresses   []netip.Addr
	viaUpstream bool
	service     *Service
}

func (r *route) evaluate(by *policy, on node) *refusal {
	if r.service != nil {
		return nil
	}
	_, refused := by.evaluate(r.target, on)
	for _, address := range r.addresses {
		if refused == nil {
			refused = by.evaluateAddress(r.target, address, on)
		}
	}
	return refused
}

// permit judges a target without using the network, and records a refusal.
func (s *Sandbox) permit(target netrule.Target) (rule string, err error) {
	on, err := s.proxy.node()
	if err != nil {
		return "", err
	}
	rule, refused := s.policy.Load().evaluate(target, on)
	if refused != nil {
		return "", s.refuse(target, refused)
	}
	return rule, nil
}

func (s *Sandbox) refuse(target netrule.Target, refused *refusal) error {
	s.decisions.add(api.NetworkDecision{Host: target.Host(), Port: target.Port, Rule: refused.rule, Refusal: refused.why})
	return refused
}

// plan makes and records the decision about a target.
func (s *Sandbox) plan(ctx context.Context, target netrule.Target, permitted func()) (*route, error) {
	if service := s.service(target); service != nil {
		permitted()
		return &route{target: target, service: service}, nil
	}
	rule, err := s.permit(target)
	if err != nil {
		return nil, err
	}
	permitted()
	planned := &route{target: target}
	if planned.on, err = s.proxy.node(); err != nil {
		return nil, err
	}
	if _, isLink := target.Link(); !isLink {
		planned.viaUpstream = s.proxy.upstream.serves(target)
		if err := s.findAddresses(ctx, planned); err != nil {
			return nil, err
		}
	}
	s.decisions.add(api.NetworkDecision{Allowed: true, Host: target.Host(), Port: target.Port, Rule: rule})
	return planned, nil
}

func (s *Sandbox) findAddresses(ctx context.Context, planned *route) error {
	target := planned.target
	if target.Name == "" {
		planned.addresses = []netip.Addr{target.Address}
		return nil
	}
	found, err := s.resolve(ctx, target.Name, planned.viaUpstream)
	if err != nil && (!planned.viaUpstream || !api.HasCode(err, api.CodeNotFound)) {
		return err
	}
	var first *refusal
	for _, address := range found {
		if refused := s.policy.Load().evaluateAddress(target, address, planned.on); refused == nil {
			planned.addresses = append(planned.addresses, address.Unmap().WithZone(""))
		} else if first == nil {
			first = refused
		}
	}
	// The upstream proxy may pick any of the addresses.
	if first != nil && (len(planned.addresses) == 0 || planned.viaUpstream) {
		return s.refuse(target, first)
	}
	return nil
}

// resolved remembers a sandbox's recent lookups.
type resolved struct {
	lock    sync.Mutex
	entries map[string]lookup
}

type lookup struct {
	addresses []netip.Addr
	err       error
	at        time.Time
}

// resolve soon gives up on an optional lookup, since a node behind a proxy may have no name server.
func (s *Sandbox) resolve(ctx context.Context, name string, optional bool) ([]netip.Addr, error) {
	cache := &s.resolved
	cache.lock.Lock()
	found := cache.entries[name]
	cache.lock.Unlock()
	if time.Since(found.at) < resolvedLife {
		return found.addresses, found.err
	}
	timeout := dialTimeout
	if optional {
		timeout = optionalLookupTimeout
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	addresses, err := s.proxy.config.Resolve(limited, name)
	found = lookup{addresses: addresses, at: time.Now()}
	if failure, isDNS := errors.AsType[*net.DNSError](err); (isDNS && failure.IsNotFound) || (err == nil && len(addresses) == 0) {
		found.err = api.Errorf(api.CodeNotFound, "there is no host named %s", name)
	} else if err != nil && (!optional || ctx.Err() != nil) {
		// The cause would show the sandbox the node's name servers.
		return nil, api.Errorf(api.CodeTimeout, "the name %s could not be resolved", name)
	}
	cache.lock.Lock()
	defer cache.lock.Unlock()
	if cache.entries == nil || len(cache.entries) >= maxResolved {
		cache.entries = map[string]lookup{}
	}
	cache.entries[name] = found
	return found.addresses, found.err
}

// reach is plan and then follow.
func (s *Sandbox) reach(ctx context.Context, target netrule.Target, permitted func()) (*heldConn, error) {
	planned, err := s.plan(ctx, target, permitted)
	if err != nil {
		return nil, err
	}
	return s.follow(ctx, *planned)
}

func (s *Sandbox) follow(ctx context.Context, taken route) (*heldConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	var conn net.Conn
	var err error
	switch link, isLink := taken.target.Link(); {
	case taken.service != nil:
		conn = taken.service.Dial()
	case isLink && s.hooks.Link == nil:
		err = api.Errorf(api.CodeUnsupported, "this node does not link sandboxes")
	case isLink:
		conn, err = s.hooks.Link(ctx, link, taken.target.Port)
	case taken.viaUpstream:
		conn, err = s.proxy.upstream.connect(ctx, taken.target, s.proxy.upstreamTLS)
	default:
		var address netip.Addr
		conn, address, err = s.proxy.dialAny(ctx, taken.addresses, taken.target.Port)
		taken.addresses = []netip.Addr{address}
	}
	if err != nil {
		return nil, unreachable(taken.target, err)
	}
	return s.hold(conn, &taken)
}

func unreachable(target netrule.Target, cause error) error {
	code := api.AsError(cause).Code
	if errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, os.ErrDeadlineExceeded) {
		code = api.CodeTimeout
	} else if code == api.CodeInternal {
		code = api.CodeUnavailable
	}
	if failure, isOp := cause.(*net.OpError); isOp { //nolint:errorlint // A wrapped error has context worth keeping.
		cause = failure.Err
	}
	return api.Errorf(code, "%s is allowed, but cannot be reached: %v", target, cause)
}

// dialAny does not let an address that is silent, as IPv6 often is, hold up the next.
func (p *Proxy) dialAny(ctx context.Context, addresses []netip.Addr, port uint16) (net.Conn, netip.Addr, error) {
	if len(addresses) == 1 {
		conn, err := p.config.Dial(ctx, netip.AddrPortFrom(addresses[0], port))
		return conn, addresses[0], err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type attempt struct {
		conn    net.Conn
		address netip.Addr
		err     error
	}
	attempts := make(chan attempt)
	var first error
	waiting := alternateFamilies(addresses)
	for running := 0; running+len(waiting) > 0; {
		if len(waiting) > 0 {
			go func(address netip.Addr) {
				conn, err := p.config.Dial(ctx, netip.AddrPortFrom(address, port))
				select {
				case attempts <- attempt{conn, address, err}:
				case <-ctx.Done():
					if err == nil {
						_ = conn.Close()
					}
				}
			}(waiting[0])
			waiting, running = waiting[1:], running+1
		}
		select {
		case ended := <-attempts:
			if ended.err == nil {
				return ended.conn, ended.address, nil
			}
			if running--; first == nil {
				first = ended.err
			}
		case <-time.After(attemptDelay):
		case <-ctx.Done():
			return nil, netip.Addr{}, ctx.Err()
		}
	}
	return nil, netip.Addr{}, first
}

func alternateFamilies(addresses []netip.Addr) (mixed []netip.Addr) {
	families := map[bool][]netip.Addr{}
	for _, address := range addresses {
		families[address.Is4()] = append(families[address.Is4()], address)
	}
	for is4 := addresses[0].Is4(); len(mixed) < min(len(addresses), maxAddresses); is4 = !is4 {
		if family := families[is4]; len(family) > 0 {
			mixed, families[is4] = append(mixed, family[0]), family[1:]
		}
	}
	return mixed
}

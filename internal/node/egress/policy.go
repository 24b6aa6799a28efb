package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

// Policy is what one sandbox may do. Its zero value allows nothing.
type Policy struct {
	// Allow has the rules of the team, the template and the sandbox together.
	Allow []string
	// If Limited is set, Ceiling must allow a connection too. It is checked here as well as when a
	// rule is accepted, because only the node knows its own addresses, and ceilings get lowered.
	Limited bool
	Ceiling []string
	// Secrets has a binding for each secret whose placeholder is replaced. A binding allows nothing.
	Secrets map[string]api.SecretBinding
	Headers []api.Header
	// HostPorts are ports of the node's loopback that programs are known to mean, such as a git remote's.
	// They allow nothing, but a connection to one is refused with the rule that it needs.
	HostPorts []uint16
}

// policy is a Policy that has been read. It never changes.
type policy struct {
	allow, ceiling netrule.Rules
	limited        bool
	secrets        []binding
	headers        []headerRule
	hostPorts      []uint16
}

type binding struct {
	name      string
	hosts     netrule.Rules
	plainHTTP bool
}

func (p Policy) parse() (*policy, error) {
	parsed := &policy{limited: p.Limited, hostPorts: p.HostPorts}
	var errs []error
	// The lists of several owners together may be longer than one of them may be.
	for part := range slices.Chunk(p.Allow, api.MaxRules) {
		rules, err := netrule.Parse("allow", part)
		parsed.allow, errs = append(parsed.allow, rules...), append(errs, err)
	}
	var err error
	parsed.ceiling, err = netrule.Parse("ceiling", p.Ceiling)
	errs = append(errs, err)
	for name, bound := range p.Secrets {
		hosts, err := netrule.ParseBinding("secret "+name, bound.Hosts)
		parsed.secrets, errs = append(parsed.secrets, binding{name, hosts, bound.PlainHTTP}), append(errs, err)
	}
	for _, header := range p.Headers {
		hosts, err := netrule.ParseBinding("header", []string{header.Host})
		parsed.headers, errs = append(parsed.headers, headerRule{header, hosts}), append(errs, err)
	}
	return parsed, errors.Join(errs...)
}

// bound returns the secrets that are bound to target.
func (p *policy) bound(target netrule.Target) (bound []binding) {
	for _, secret := range p.secrets {
		if _, matches := secret.hosts.Match(target); matches {
			bound = append(bound, secret)
		}
	}
	return bound
}

// meansHost reports whether a loopback address on which nothing listens in the sandbox is the node's.
func (p *policy) meansHost(target netrule.Target) bool {
	_, named := p.allow.Match(target)
	return named || slices.Contains(p.hostPorts, target.Port)
}

// node is what the address guard knows of the machine that it runs on.
type node struct {
	own       []netip.Addr
	listeners []netip.AddrPort
}

func (n node) listensOn(address netip.Addr, port uint16) bool {
	return slices.ContainsFunc(n.listeners, func(listener netip.AddrPort) bool {
		at := listener.Addr().Unmap().WithZone("")
		return listener.Port() == port && (at == address || (at.IsLoopback() && address.IsLoopback()) ||
			(at.IsUnspecified() && (address.IsLoopback() || slices.Contains(n.own, address))))
	})
}

// refusal is an error that is also a decision.
type refusal struct {
	why api.Refusal
	// rule is the one that is missing, if one would help.
	rule    string
	message string
}

func refusef(why api.Refusal, rule, format string, args ...any) *refusal {
	return &refusal{why, rule, fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.message }

// Unwrap gives the refusal its code.
func (r *refusal) Unwrap() error {
	if r.why == api.RefusedTooMany {
		return api.Errorf(api.CodeExhausted, "%s", r.message)
	}
	return api.Errorf(api.CodeForbidden, "%s", r.message)
}

// evaluate decides about what a program asked for, and returns the rule that allows it. A name still
// has to pass evaluateAddress, and must not even be resolved before it has passed this.
func (p *policy) evaluate(target netrule.Target, on node) (rule string, refused *refusal) {
	if target.Name == "" {
		if refused := p.evaluateAddress(target, target.Address, on); refused != nil {
			return "", refused
		}
	}
	return p.require(target, api.RefusedNoRule, target.String()+" is not allowed", netrule.Rules.Match)
}

// evaluateAddress is the guard on an address to which an allowed target leads.
func (p *policy) evaluateAddress(target netrule.Target, address netip.Addr, on node) (refused *refusal) {
	address = address.Unmap().WithZone("")
	reached := netrule.Target{Address: address, Port: target.Port}
	subject := target.String() + " is "
	if target != reached {
		subject = fmt.Sprintf("%s leads to %s, which is ", target, address)
	}
	for _, rules := range []netrule.Rules{p.allow, p.ceiling} {
		if exception, excepted := rules.Excepts(target, address); excepted {
			return refusef(api.RefusedNoRule, target.Rule(), "%sleft out by the rule %s", subject, exception.Text)
		}
	}
	switch what := netrule.Guarded(address); {
	case address.IsUnspecified():
		return refusef(api.RefusedUnreachable, "", "%sno host's address", subject)
	case on.listensOn(address, target.Port):
		return refusef(api.RefusedUnreachable, "", "%sone of Godel's own servers, and no rule opens those", subject)
	case slices.Contains(on.own, address) && !address.IsLoopback():
		_, refused = p.require(reached, api.RefusedGuardedAddress, subject+"the sandbox's host",
			func(rules netrule.Rules, _ netrule.Target) (netrule.Rule, bool) {
				return rules.MatchExactly(address, target.Port)
			})
	case what != "":
		_, refused = p.require(reached, api.RefusedGuardedAddress, subject+what, netrule.Rules.Match)
	}
	if inner, translated := netrule.Embedded(address); translated && refused == nil {
		return p.evaluateAddress(target, inner, on)
	}
	return refused
}

type matcher func(netrule.Rules, netrule.Target) (netrule.Rule, bool)

func (p *policy) require(target netrule.Target, why api.Refusal, fact string, match matcher) (string, *refusal) {
	if _, within := match(p.ceiling, target); p.limited && !within {
		return "", refusef(api.RefusedAboveCeiling, target.Rule(),
			"%s; the sandbox needs --allow %s, and first an administrator must add that to the team's ceiling", fact, target.Rule())
	}
	rule, allowed := match(p.allow, target)
	if !allowed {
		return "", refusef(why, target.Rule(), "%s; the sandbox needs --allow %s", fact, target.Rule())
	}
	return rule.Text, nil
}

package netrule

import (
	"net/netip"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
)

// Match returns the first rule that allows the target. For a name that says nothing about the
// addresses behind it.
func (rules Rules) Match(target Target) (Rule, bool) {
	place := Rule{kind: kindName, name: target.Name}
	if target.Name == "" {
		place = place.at(single(target.Address))
	}
	return rules.find(place, target.Port)
}

// MatchExactly is Match among the rules that name one address.
func (rules Rules) MatchExactly(address netip.Addr, port uint16) (Rule, bool) {
	for _, rule := range rules {
		if rule.kind == kindPrefix && rule.prefix == single(address) && rule.hasPort(port) {
			return rule, true
		}
	}
	return Rule{}, false
}

// NameLoopback reports whether a rule opens any of the node's loopback.
func (rules Rules) NameLoopback() bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool { return rule.kind == kindPrefix && rule.prefix.Addr().IsLoopback() })
}

// Overlaps reports whether some place and port is in both lists.
func (rules Rules) Overlaps(others Rules) bool {
	return slices.ContainsFunc(rules, func(rule Rule) bool {
		return slices.ContainsFunc(others, func(other Rule) bool {
			return rule.low <= other.high && other.low <= rule.high && (rule.holdsPlace(other) || other.holdsPlace(rule))
		})
	})
}

// Within returns an api.CodeForbidden error about field for the first rule that allows more than
// the ceiling.
func (rules Rules) Within(field string, ceiling Rules) error {
	for _, rule := range rules {
		if rule.kind == kindException || ceiling.cover(rule) {
			continue
		}
		var texts []string
		for _, above := range ceiling {
			texts = append(texts, above.Text)
		}
		limit := "no network"
		if len(texts) > 0 {
			limit = strings.Join(slices.Compact(texts), ", ")
		}
		return api.FieldErrorf(api.CodeForbidden, field, "%q is beyond the team's ceiling, which an administrator can raise; it allows %.1000s", rule.Text, limit)
	}
	return nil
}

// cover lets several rules share the ports of one.
func (rules Rules) cover(rule Rule) bool {
	for port := rule.low; ; {
		covering, found := rules.find(rule, port)
		if !found || covering.high >= rule.high {
			return found
		}
		port = covering.high + 1
	}
}

func (rules Rules) find(place Rule, port uint16) (Rule, bool) {
	for _, rule := range rules {
		if rule.hasPort(port) && rule.holdsPlace(place) {
			return rule, true
		}
	}
	return Rule{}, false
}

func (r Rule) hasPort(port uint16) bool { return port == 0 || (r.low <= port && port <= r.high) }

func (r Rule) holdsPlace(inner Rule) bool {
	switch inner.kind {
	case kindInternet:
		return r.kind == kindInternet
	case kindPrefix:
		if r.kind != kindInternet && (r.kind != kindPrefix || !holds(r.prefix, inner.prefix)) {
			return false
		}
		guard, guarded := guardOf(inner.prefix)
		return !guarded || (r.kind == kindPrefix && holds(guard.prefix, r.prefix))
	}
	// Only a link opens a link, though *.internal has it in its shape.
	if isInternal(r.name) != isInternal(inner.name) {
		return false
	}
	return r.kind == kindInternet || (r.kind == inner.kind && r.name == inner.name) || (r.kind == kindBelow && isBelow(inner.name, r.name))
}

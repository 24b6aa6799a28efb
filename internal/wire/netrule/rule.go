// Package netrule reads the rules that say what a sandbox may reach, and judges by them. It does no I/O.
//
// A rule is a place and, after a colon, a port or a range of ports. Without one it covers all ports.
//
//	example.com  *.example.com:443  203.0.113.7  10.1.0.0/16:5000-5999  [fd00::1]:80  localhost:8080
//	internet  npm  sandbox:ID:5432  label:role=db:5432  sandbox:*  !203.0.113.0/24
package netrule

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strconv"
	"strings"

	"godel.dev/godel/pkg/api"
)

// Internet is the rule for every public address and every name that leads to one.
const Internet = "internet"

type kind int

const (
	kindInternet kind = iota
	kindName
	// kindBelow covers the names below one, and not that one.
	kindBelow
	kindPrefix
	// kindException allows nothing.
	kindException
)

// Rule is one place with its ports.
type Rule struct {
	// Text is what the rule was written as, which for a part of a preset is the preset.
	Text string

	kind kind
	// name is also how a link is kept: as the name under which a sandbox dials it.
	name      string
	prefix    netip.Prefix
	low, high uint16
}

// Rules allow what any of them allows.
type Rules []Rule

// Parse reads a list of rules. Its error is an *api.Error about field.
func Parse(field string, texts []string) (Rules, error) {
	if len(texts) > api.MaxRules {
		return nil, api.Invalidf(field, "has %d rules, and the limit is %d", len(texts), api.MaxRules)
	}
	var rules Rules
	for _, text := range texts {
		parsed, err := parse(text)
		if err != nil {
			return nil, api.Invalidf(field, "%.300q %v", text, err)
		}
		for _, rule := range parsed {
			rule.Text = text
			rules = append(rules, rule)
		}
	}
	return rules, nil
}

// ParseBinding reads the hosts that a secret may be sent to.
func ParseBinding(field string, texts []string) (Rules, error) {
	rules, err := Parse(field, texts)
	for _, rule := range rules {
		if rule.kind == kindInternet || rule.kind == kindException || isInternal(rule.name) || (rule.kind == kindBelow && !strings.Contains(rule.name, ".")) ||
			(rule.kind == kindPrefix && !rule.prefix.IsSingleIP()) {
			return nil, api.Invalidf(field, "%q would let a sandbox choose who gets the secret: name hosts, as in api.example.com or *.example.com", rule.Text)
		}
	}
	return rules, err
}

func parse(text string) (Rules, error) {
	if rest, isException := strings.CutPrefix(text, "!"); isException && !strings.HasPrefix(rest, "!") {
		return parseException(rest)
	}
	if strings.HasPrefix(text, "sandbox:") || strings.HasPrefix(text, "label:") {
		rule, err := parseLink(text)
		return Rules{rule}, err
	}
	text = lowerASCII(text)
	if members, found := presets[text]; found {
		return Parse("", members)
	}
	switch {
	case text == "":
		return nil, errors.New("is empty")
	case strings.Contains(text, "://"):
		return nil, errors.New("is a URL: name only the host, and the port if it matters, as in example.com:443")
	case strings.ContainsAny(text, ", \t\r\n"):
		return nil, errors.New("has a space or a comma: give each rule by itself")
	}
	place, ports, hasPorts := splitPorts(text)
	rule := Rule{low: 1, high: math.MaxUint16}
	if hasPorts {
		if err := rule.setPorts(ports); err != nil {
			return nil, err
		}
	}
	switch {
	case place == Internet || place == "*":
		return Rules{rule}, nil
	case isHostLoopback(strings.TrimSuffix(place, ".")):
		return Rules{rule.at(netip.PrefixFrom(loopback4, 32)), rule.at(netip.PrefixFrom(netip.IPv6Loopback(), 128))}, nil
	case strings.ContainsAny(place, ":/") || strings.Trim(place, "0123456789.") == "":
		prefix, err := parsePrefix(place)
		return Rules{rule.at(prefix)}, err
	case presets[place] != nil:
		return nil, errors.New("is a preset, which has its own ports; a host of that name is written with a final dot")
	case !hasPorts && !strings.Contains(place, "."):
		return nil, fmt.Errorf("is none of the presets (%s); a host of that name is written with a final dot", strings.Join(Presets(), ", "))
	}
	err := rule.setName(place)
	return Rules{rule}, err
}

func (r Rule) at(prefix netip.Prefix) Rule {
	r.kind, r.prefix = kindPrefix, prefix
	return r
}

// splitPorts leaves alone the colons of an IPv6 address that has no brackets.
func splitPorts(text string) (place, ports string, found bool) {
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		if place, ports, found = strings.Cut(inner, "]:"); found {
			return place, ports, true
		}
		if place, closed := strings.CutSuffix(inner, "]"); closed {
			return place, "", false
		}
	}
	last := strings.LastIndexByte(text, ':')
	if last < 0 || (strings.Count(text, ":") > 1 && !strings.Contains(text[:last], "/")) {
		return text, "", false
	}
	return text[:last], text[last+1:], true
}

func (r *Rule) setPorts(text string) error {
	if text == "*" {
		r.low, r.high = 1, math.MaxUint16
		return nil
	}
	first, last, isRange := strings.Cut(text, "-")
	if !isRange {
		last = first
	}
	low, lowErr := strconv.ParseUint(first, 10, 16)
	high, highErr := strconv.ParseUint(last, 10, 16)
	if lowErr != nil || highErr != nil || low == 0 || low > high {
		return errors.New("needs a port from 1 to 65535 after its colon, or a rising range such as 8000-8999")
	}
	r.low, r.high = uint16(low), uint16(high)
	return nil
}

func (r *Rule) setName(place string) error {
	r.kind = kindName
	if parent, wild := strings.CutPrefix(place, "*."); wild {
		r.kind, place = kindBelow, parent
	}
	r.name = strings.TrimSuffix(place, ".")
	switch {
	case strings.Contains(place, "*"):
		return errors.New("has a * that is not its whole first part, as in *.example.com")
	case !isHostName(r.name):
		return errors.New("is not a host's name: use letters, digits, dashes and dots, and the xn-- form of other letters")
	case isInternal(r.name):
		return errors.New("is one of Godel's own names: link to a sandbox with sandbox:ID:PORT or label:KEY=VALUE:PORT")
	}
	return nil
}

func parsePrefix(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if address, addressErr := netip.ParseAddr(text); addressErr == nil && address.Zone() == "" {
		prefix, err = netip.PrefixFrom(address, address.BitLen()), nil
	}
	switch {
	case err != nil:
		return prefix, errors.New("is not a host, an address or a range such as 10.1.0.0/16; a rule has no path")
	case prefix.Addr().Is4In6():
		return prefix, fmt.Errorf("is an IPv4 address in IPv6 form: write %s", prefix.Addr().Unmap())
	case prefix != prefix.Masked():
		return prefix, fmt.Errorf("has bits beyond its length: write %s or %s", prefix.Masked(), prefix.Addr())
	}
	return prefix, nil
}

// isHostName refuses a name that ends in a number, which some resolvers read as an address.
func isHostName(name string) bool {
	var last string
	for last = range strings.SplitSeq(name, ".") {
		if !isLabel(last) {
			return false
		}
	}
	return len(name) <= 253 && strings.Trim(last, "0123456789") != "" && !strings.HasPrefix(last, "0x")
}

func isLabel(text string) bool {
	return text != "" && len(text) <= 63 && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-_") == ""
}

// lowerASCII leaves alone the letters that Unicode would fold into ASCII, such as the Kelvin sign.
func lowerASCII(text string) string {
	return strings.Map(func(letter rune) rune {
		if 'A' <= letter && letter <= 'Z' {
			return letter + 'a' - 'A'
		}
		return letter
	}, text)
}

package netrule

import (
	"errors"
	"strings"

	"godel.dev/godel/pkg/api"
)

// The names that exist only inside sandboxes.
const (
	internalDomain = "godel.internal"
	// HostLoopback names the loopback of the node, as opposed to the sandbox's own.
	HostLoopback  = "host." + internalDomain
	sandboxDomain = "sandbox." + internalDomain
	labelDomain   = "label." + internalDomain
)

// Link is another sandbox of the same team. One of its fields is set.
type Link struct {
	ID string
	// Label is KEY=VALUE.
	Label string
}

// Host is the name under which a sandbox reaches the link.
func (l Link) Host() string {
	if key, value, found := strings.Cut(l.Label, "="); found {
		return value + "." + key + "." + labelDomain
	}
	return l.ID + "." + sandboxDomain
}

// String is the link's rule without a port.
func (l Link) String() string {
	if l.Label != "" {
		return "label:" + l.Label
	}
	return "sandbox:" + l.ID
}

func linkOf(name string) (Link, bool) {
	if id, found := strings.CutSuffix(name, "."+sandboxDomain); found {
		return Link{ID: id}, api.IsName(id)
	}
	pair, found := strings.CutSuffix(name, "."+labelDomain)
	value, key, _ := strings.Cut(pair, ".")
	return Link{Label: key + "=" + value}, found && isLabel(value) && isLabel(key)
}

func parseLink(text string) (Rule, error) {
	by, rest, _ := strings.Cut(text, ":")
	peer, ports, hasPorts := strings.Cut(rest, ":")
	key, value, _ := strings.Cut(peer, "=")
	rule := Rule{kind: kindName}
	switch {
	case by == "sandbox" && peer == "*":
		rule.kind, rule.name = kindBelow, internalDomain
		if !hasPorts {
			ports = "*"
		}
	case by == "sandbox" && api.IsName(peer) && hasPorts:
		rule.name = Link{ID: peer}.Host()
	case by == "label" && isLabel(key) && isLabel(value) && hasPorts:
		rule.name = Link{Label: peer}.Host()
	default:
		return rule, errors.New("is not a link: write sandbox:ID:PORT or label:KEY=VALUE:PORT, with lower-case letters, digits, dashes and underscores")
	}
	err := rule.setPorts(ports)
	return rule, err
}

func isInternal(name string) bool { return name == internalDomain || isBelow(name, internalDomain) }

func isHostLoopback(name string) bool { return name == "localhost" || name == HostLoopback }

func isBelow(name, parent string) bool {
	rest, found := strings.CutSuffix(name, parent)
	return found && strings.HasSuffix(rest, ".")
}

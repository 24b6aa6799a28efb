package netrule

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Target is what a program asks for. One of Name and Address is set.
type Target struct {
	Name    string
	Address netip.Addr
	// Port 0 stands for any, as when a name is looked up.
	Port uint16
}

// ParseTarget reads a host as a program gave it. The names of the node's loopback become its address.
func ParseTarget(host string, port uint16) (Target, error) {
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		return Target{Address: address.Unmap(), Port: port}, nil
	}
	name := strings.TrimSuffix(lowerASCII(host), ".")
	_, isLink := linkOf(name)
	switch {
	case isHostLoopback(name):
		return Target{Address: loopback4, Port: port}, nil
	case !isHostName(name) || (isInternal(name) && !isLink):
		return Target{}, fmt.Errorf("%.300q is not a host's name or address", host)
	}
	return Target{Name: name, Port: port}, nil
}

// Link returns the sandbox that the target names, if it names one.
func (t Target) Link() (Link, bool) { return linkOf(t.Name) }

// Host is the name or the address.
func (t Target) Host() string {
	if t.Name != "" {
		return t.Name
	}
	return t.Address.String()
}

func (t Target) String() string {
	switch {
	case t.Port == 0:
		return t.Host()
	case t.Name == "":
		return netip.AddrPortFrom(t.Address, t.Port).String()
	}
	return t.Name + ":" + strconv.Itoa(int(t.Port))
}

// Rule is the narrowest rule for the target.
func (t Target) Rule() string {
	link, isLink := t.Link()
	switch {
	case isLink && t.Port == 0:
		return link.String() + ":PORT"
	case isLink:
		return link.String() + ":" + strconv.Itoa(int(t.Port))
	case t.Name != "" && !strings.Contains(t.Name, "."):
		t.Name += "."
	}
	return t.String()
}
